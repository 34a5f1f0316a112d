"""Any name that clang takes, for a file or a function, works from the corpus to the build."""

import json
import os
import sys
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.jobs import Output
from es.policy.file import read_policy
from tests.ship.launcher.support import by_callee, compiled, es_cc, saved, succeed
from tests.support import command, run

# -Oz keeps `pair`, though inlining it saves bytes.
SOURCE = """
int sink(int);
static int pair(int *p) { return sink(p[0]) + sink(p[1]) + sink(p[0] * p[1]); }
int NAME(int x) { int a[2] = {x, 0}, b[2] = {0, 0}; return pair(a) + pair(b); }
"""
HELPER = "int sink(int);\nstatic int step(int x) LABEL;\nstatic int step(int x) { return sink(x); }"
NAMES = ["全角\u3000空白.c", "no\xa0break.c", "back\\slash.c", "tab\tand\u2028line.c", "a,b'$c.c"]
if sys.platform == "linux":
    NAMES.append(os.fsdecode(b"caf\xe9.c"))


def built(*compiler):
    return [compiled(compiler, name) for name in NAMES]


@pytest.mark.slow
def test_sources_with_odd_names(clang, plugin, monkeypatch):
    Path(NAMES[-1]).mkdir()
    monkeypatch.chdir(NAMES[-1])
    for number, name in enumerate(NAMES):
        Path(name).write_text(SOURCE.replace("NAME", f"f{number}"))
    plain = built(clang)
    for number, name in enumerate(NAMES):
        succeed(*command("es_cc", "--record", "db", clang), "-Oz", "-c", name, "-o", f"{number}.o")
    made = run("es_corpus", "--compile_commands=db", "--output_path=corpus", "--json")
    assert json.loads(made.stdout)["made"] == len(NAMES)
    again = run("es_corpus", "--compile_commands=db", "--output_path=corpus", "--json")
    assert json.loads(again.stdout)["made"] == 0
    run("es_tune", "--corpus=corpus", "--output_path=tuned", "--max_compiles=90", errors="replace")
    policy = read_policy(Path("tuned/policy.json"))
    assert len({key.source for key in policy.decisions.callees}) == len(NAMES)

    shipped = built(*es_cc("tuned", clang))
    assert all(image_bytes(new) < image_bytes(old) for new, old in zip(shipped, plain, strict=True))
    assert built(clang, f"-fpass-plugin={plugin.with_policy(policy)}") == shipped
    run("es_export", "--policy=tuned", "--format=ship", "--output_path=ship", errors="replace")
    assert built("ship/cc", clang) == shipped


@pytest.mark.slow
@pytest.mark.parametrize("target", ["arm64-apple-macos", "i686-windows-msvc", "x86_64-linux-gnu"])
def test_a_function_with_an_assembler_label(toolchain, clang, target):
    label = HELPER.replace("LABEL", '__asm__("renamed")')
    Path("a.c").write_text(f"{label}\nint f(int x) {{ return step(x) + 1; }}\n")
    flags = ["-Oz", f"--target={target}"]
    policy = by_callee(("renamed", "a.c", False))
    shipped = compiled(es_cc(saved(policy, "policy.json"), clang), "a.c", flags)
    assert b"renamed" in shipped
    assert b"renamed" not in compiled([clang], "a.c", flags)

    entry = {"directory": ".", "file": "a.c", "arguments": [clang, *flags, "-c", "a.c"]}
    Path("compile_commands.json").write_text(json.dumps([entry]))
    run("es_corpus", "--compile_commands=.", "--output_path=corpus")
    (module,) = Corpus(Path("corpus"), toolchain).modules
    result = execute(module.job(policy, Output.OBJECT | Output.CALL_SITES), toolchain)
    assert [(site.callee, site.inlined) for site in result.call_sites] == [("renamed", False)]
    run(
        "es_export",
        "--policy=policy.json",
        "--corpus=corpus",
        "--format=ship",
        "--output_path=ship",
    )
    assert b"renamed" in compiled(["ship/cc", clang], "a.c", flags)


@pytest.mark.slow
def test_the_plugin_knows_an_assembler_label(clang, plugin):
    label = HELPER.replace("LABEL", '__asm__("renamed")')
    Path("a.c").write_text(f"{label}\nint f(int x) {{ return step(x) + 1; }}\n")
    library = plugin.with_policy(by_callee(("renamed", "a.c", False)))
    flags = ["-Oz", "--target=arm64-apple-macos", f"-fpass-plugin={library}"]
    assert b"renamed" in compiled([clang], "a.c", flags)
