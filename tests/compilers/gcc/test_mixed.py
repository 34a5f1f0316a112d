"""Builds that compile some sources with gcc and others with clang."""

import json
from pathlib import Path

import pytest

from tests.compilers.gcc.test_shrink import logger, require_shipped, shrink
from tests.distributed.support import Daemon
from tests.recording.support import shell

BY_GCC, BY_CLANG = "flash.c shell.c calendar.c", "main.c channel.c frame.c text.c"
FLAGS = "-Wall -Werror -ffunction-sections"

pytestmark = pytest.mark.slow


def build(gcc="gcc", linker="clang", flags=""):
    compiles = f"{gcc} -Os {FLAGS} {flags} -c {BY_GCC}; clang -Oz {FLAGS} -c {BY_CLANG}"
    return f"{compiles}; {linker} -Wl,--gc-sections *.o -o app"


def objects(sources):
    return [Path(name).with_suffix(".o").read_bytes() for name in sources.split()]


@pytest.mark.parametrize(("gcc_name", "linker"), [("gcc", "clang"), ("cc", "gcc")])
def test_both_compilers_are_tuned(folder, gcc_name, linker):
    logger(folder)
    script = build(gcc_name, linker)
    shrink(builds=4, build=script)
    verdict = shrink(builds=14, build=script)
    assert json.loads(Path("small/policy.json").read_text())["compiler"] == "clang+gcc"
    plain = objects(BY_GCC), objects(BY_CLANG)
    require_shipped(verdict, f"({script})")
    assert objects(BY_GCC) != plain[0] and objects(BY_CLANG) != plain[1]
    assert shrink(builds=0, build=script)["policy_bytes"] == verdict["policy_bytes"]


def test_a_source_that_changes_its_compiler_is_built_plainly(folder):
    logger(folder)
    shrink(builds=4, build=build())
    compile_it = f"clang -Os {FLAGS} -c shell.c"
    shell(compile_it)
    plain = objects("shell.c")
    assert "plainly" in shell(f"small/ship/cc {compile_it} 2>&1")
    assert objects("shell.c") == plain


def test_an_earlier_result_keeps_its_one_compiler(folder):
    logger(folder)
    first = shrink("--clang_path=clang", builds=2, build=build())
    assert shrink(builds=0, build=build())["policy_bytes"] == first["policy_bytes"]
    assert "compiler" not in json.loads(Path("small/policy.json").read_text())


def test_workers_give_the_same_policy(gcc, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE_MB", "0")
    logger(folder)
    shrink(builds=4, build=build(), out="local")
    with (
        Daemon(tmp_path / "a", None, f"--gcc_path={gcc.path}", "--slots=1") as with_gcc,
        Daemon(tmp_path / "b", "clang", "--slots=1") as with_clang,
    ):
        workers = f"--workers={with_gcc.address},{with_clang.address}"
        shrink(workers, builds=4, build=build(), out="remote")
        said = shrink(f"--workers={with_clang.address}", builds=4, build=build(), expect=2)
    assert "es_worker --gcc_path" in said
    assert Path("remote/policy.json").read_text() == Path("local/policy.json").read_text()
