"""Builds that compile some sources with gcc and others with clang."""

import json
from pathlib import Path

import pytest

from tests.compilers.gcc.test_shrink import logger, require_shipped, shrink
from tests.distributed.support import Daemon
from tests.recording.support import shell, write
from tests.recording.test_configurations import MAIN, WORK
from tests.support import run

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


@pytest.mark.parametrize(("reading", "calling"), [("gcc", "clang"), ("clang", "gcc")])
def test_a_frame_is_protected_from_a_reader_in_the_other_compiler(folder, reading, calling):
    hook = """void *site; static void record(int n) { site = __builtin_return_address(0); }
    void (*hook)(int) = record;"""
    main = """extern void *site, (*hook)(int); volatile int v;
    static void note(int n) { hook(n); v = v * 3 + n; v ^= 5; v += 7; v = v * 5; }
    int main(void) { note(1); void *first = site; note(2); note(3); return site != first; }"""
    write(folder, {"hook.c": hook, "main.c": main})
    script = f"{reading} -Os -c hook.c && {calling} -Os -c main.c && gcc hook.o main.o -o app"
    done = run("es_shrink", "--output_path=small", "--max_builds=1", "--", "sh", "-c", script)
    assert "note: in a frame that record depends on" in done.stderr


def test_another_target_gets_its_own_result(folder):
    write(folder, {"work.c": WORK, "main.c": MAIN})

    def board(gcc, target, out):
        compiles = f"{gcc} -Os -c work.c -o {out}/work.o"
        compiles += f"; clang --target={target} -Os -DBOARD=1 -c main.c -o {out}/main.o"
        link = f"ld.lld -e entry {out}/main.o {out}/work.o -o {out}/fw.elf"
        return shrink(builds=2, build=f"mkdir -p {out}; {compiles}; {link}")

    assert board("gcc -fno-pic", "x86_64-linux-gnu", "a")["artifact"] == "small/fw.elf"
    second = board("arm-none-eabi-gcc -mcpu=cortex-m4", "thumbv7em-none-eabi", "b")
    assert second["artifact"].startswith("small/configurations/")
