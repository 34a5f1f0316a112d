"""Helpers for the tests of es_cc, the exports and the recipes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from tests.support import SOURCES, command

PROGRAMS = Path(__file__).parent / "programs"
MEDIAN = next(source for source in SOURCES if source.name == "median.cpp")
PICK = "_ZL4picki"  # A static function of both median.cpp and spans.cpp.
ADD = "_ZN4ListIiE3addERKi"
RAM_CODE = """
volatile int port;
static int helper(int x) { return x + 1; }
__attribute__((section(".ramfunc"))) static void burn(int x) {
  for (int i = 0; i < x; ++i) port = port * helper(i) + port / 3;
}
void update(int x) { burn(x); port = 0; burn(x + 7); }
"""


def by_callee(*decisions, network=None):
    """Each decision is (name, inline) or (name, source, inline)."""
    return Policy(network, Decisions({FunctionKey(*key): inline for *key, inline in decisions}))


TUNED = by_callee((PICK, "median.cpp", True), (ADD, True), ("absent", False))
RETUNED = by_callee((PICK, "median.cpp", False), (ADD, False))


def saved(policy, path):
    write_policy(policy, Path(path))
    return path


def es_cc(policy_path, *words):
    return command("es_cc", "--policy", policy_path, *words)


def succeed(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def compiled(compiler, source=MEDIAN, flags=("-Oz",), **options):
    """The object, from a compile that printed nothing. `compiler` is a list of words."""
    output = Path("compiled.o").absolute()
    done = succeed(*compiler, *flags, "-c", source, "-o", output, **options)
    assert done.stdout + done.stderr == ""
    return output.read_bytes()


def need(*tools):
    for tool in tools:
        if shutil.which(tool) is None:
            pytest.skip(f"{tool} is not on PATH")


def recipe(containing):
    """The one example of docs/shipping.md that holds this text."""
    page = (Path(__file__).parents[3] / "docs/shipping.md").read_text(encoding="utf-8")
    (block,) = [b for b in re.findall(r"```\w*\n(.*?)```", page, re.DOTALL) if containing in b]
    return block


def copy_sources(folder):
    shutil.copytree(MEDIAN.parent, folder)
    return Path(folder)
