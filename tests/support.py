"""Helpers shared by the tests."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from es.binaries.elf import Elf
from es.policy.arithmetic import split_layers
from es.policy.initial import RULE_ONLY, with_memory
from es.policy.names import FunctionKey
from es.policy.policy import Policy, RecurrentCell

SOURCES = sorted(
    path for path in (Path(__file__).parent / "sources").iterdir() if path.suffix != ".h"
)
C_SOURCES = sorted((Path(__file__).parents[1] / "demo" / "logger" / "src").glob("*.c"))
FIXTURES = Path(__file__).parent / "fixtures"
SIZE_FLAGS = ["-Oz", "-fno-exceptions", "-ffunction-sections", "-fdata-sections"]

OZ_RULE = Policy(RULE_ONLY)
INLINE_ALL = Policy(RULE_ONLY.with_weights([0, 10]))
INLINE_NONE = Policy(RULE_ONLY.with_weights([0, -10]))
# This compiles only if put() is inlined, since its port must be a constant.
NEEDS_INLINING = """
inline void put(int port) { __asm__ volatile("" : : "i"(port)); }
void start() { put(16); put(17); }
"""


def make_corpus(clang, directory, sources=SOURCES, flags=SIZE_FLAGS):
    """A corpus as ml-compiler-opt's extractor writes it, made without es_corpus."""
    directory.mkdir(parents=True, exist_ok=True)
    for source in sources:
        embed = ["-Xclang", "-fembed-bitcode=all"]
        command = [clang, *flags, *embed, "-c", source, "-o", "-"]
        elf = Elf(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        sections = {elf.section_name(section): elf.content(section) for section in elf.sections}
        (directory / f"{source.name}.bc").write_bytes(sections[".llvmbc"])
        (directory / f"{source.name}.cmd").write_bytes(sections[".llvmcmd"])
    description = {"modules": [source.name for source in sources], "has_thinlto": False}
    (directory / "corpus_description.json").write_text(json.dumps(description))
    return directory


def command(name, *arguments):
    """An installed es_* command, as a list for subprocess."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run(name, *arguments, expect=0, **options):
    done = subprocess.run(command(name, *arguments), capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def randomised(network, seed=0, scale=0.3):
    """A policy with noise on every weight, so that it differs from the -Oz rule."""
    noise = np.random.default_rng(seed).normal(0, scale, len(network.weights))
    return Policy(network.with_weights(np.array(network.weights) + noise))


def remembering(network, depth=0):
    """A noisy policy whose memory outweighs the question at hand."""
    recurrent = with_memory(network, RecurrentCell(6, depth), np.random.default_rng(0))
    weights = np.array(randomised(recurrent, scale=0.7).network.weights)
    split_layers(recurrent, weights)[depth + 1][0][-6:] *= 8
    return Policy(recurrent.with_weights(weights))


def option_policies(module):
    """A policy for each way in which options travel."""
    attributes = {
        FunctionKey(name): frozenset({"no-minsize"}) for name in module.contents.functions
    }
    return [
        Policy(options={"inline-threshold": "99", "level": "Os"}),
        Policy(options={"lto": "full"}),
        Policy(options={"frame-pointer": "non-leaf"}),
        Policy(attributes=attributes),
    ]
