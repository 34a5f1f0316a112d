"""Several boards in one output folder. The build's one line must pick each board's own result."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.recording.support import shell, write
from tests.recording.test_whole_builds import is_same, own_warnings, rebuild, shrink  # noqa: F401

pytestmark = pytest.mark.slow

WORK = "int put(const char *);\n" + "".join(
    f"int step{n}(char *a, char *b) {{ return put(a + {n}) * put(b) + put(a) + put(b); }}\n"
    for n in range(8)
)
MAIN = """int step1(char *, char *);
int put(const char *text) { return *(volatile char *)text + BOARD; }
int entry(char *text) { return step1(text, text); }"""
FILES = {
    "work.c": WORK,
    "main.c": MAIN,
    "1.ld": "SECTIONS { .text 0x1000 : { *(.text*) } }",
    "2.ld": "SECTIONS { .text 0x1000 : { *(.text*) *(.rodata*) } .bss : { *(.bss*) } }",
}
M4, RV32 = "clang --target=thumbv7em-none-eabi", "clang --target=riscv32-unknown-elf"


def board(compiler, number, folder=".", work="work.o"):
    linking = f"-nostdlib -Wl,-e,entry -T {number}.ld" + " -fuse-ld=lld" * ("clang" in compiler)
    return f"""mkdir -p {folder}; for n in work main; do
        {compiler} -Os -DBOARD={number} -DKEY=sesame -c $n.c -o {folder}/$n.o; done
        rm -f {folder}/work.a; llvm-ar rc {folder}/work.a {folder}/work.o
        {compiler} {linking} {folder}/main.o {folder}/{work} -o {folder}/fw.elf"""


@pytest.mark.parametrize(
    ("builds", "images"),
    [
        ([board(M4, 1), board(RV32, 1)], ["fw.elf"] * 2),
        ([board(M4, n, f"b{n}", "work.a") for n in (1, 2)], ["b1/fw.elf", "b2/fw.elf"]),
        ([board(M4, 1), board("arm-none-eabi-gcc -mcpu=cortex-m4", 1)], ["fw.elf"] * 2),
    ],
    ids=["two targets in one place", "two boards with one processor", "two compilers"],
)
def test_each_build_gets_its_own_result(project, monkeypatch, builds, images):
    write(project, FILES)
    results = [shrink(build=each, builds=4) for each in builds]
    assert results[0]["artifact"] == "small/fw.elf" != results[1]["artifact"]
    assert results[0]["ship_lines"] == results[1]["ship_lines"]
    assert results[0]["policy_bytes"] < results[0]["baseline_bytes"]
    assert not subprocess.run(["grep", "-r", "sesame", "small/ship"], capture_output=True).stdout

    monkeypatch.chdir(shutil.copytree(project, project.parent / "moved", symlinks=True))
    for at in (0, 1, 0):
        assert rebuild(builds[at]) == ""
        assert is_same(images[at], results[at]["artifact"])


def test_a_further_board_is_refreshed_and_checked_in_its_own_place(project):
    write(project, FILES)
    first, second = (shrink(build=board(each, 1), builds=4) for each in (M4, RV32))
    kept = Path("small/policy.json").read_bytes()
    edited = board(f"{RV32} -DNEW", 1)
    again = shrink(build=edited, builds=4)
    assert again["artifact"] == second["artifact"]
    assert Path("small/policy.json").read_bytes() == kept

    for build, result in ((edited, again), (board(M4, 1), first)):
        check = "--policy small/policy.json --max_builds 0 --output_path checked"
        shell(f"es_shrink {check} -- sh -ec '{build}'")
        assert is_same("checked/fw.elf", result["artifact"])


def test_a_link_of_objects_that_were_tuned_for_two_boards_stops(project):
    write(project, FILES)
    builds = [board(M4, n, f"b{n}") for n in (1, 2)]
    for each in builds:
        shrink(build=each, builds=4)
    rebuild("\n".join(builds))
    mixed = f"{M4} -fuse-ld=lld -nostdlib -Wl,-e,entry -T 2.ld b2/main.o b1/work.o -o mixed.elf"
    assert "tuned for another configuration" in rebuild(f"! {mixed}")
    assert not Path("mixed.elf").exists()


@pytest.mark.slow
def test_a_build_may_link_once_only_to_find_undefined_symbols(project):
    write(project, {"work.c": WORK, "main.c": MAIN, "fw.ld": "SECTIONS { .text : { *(.text*) } }"})
    link = "ld --no-warn-rwx-segments -T fw.ld work.o main.o -o fw"
    build = f"gcc -O2 -fpic -DBOARD=1 -c work.c main.c; {link} && {link} -shared -Bsymbolic"
    assert shrink(build=build, builds=4)["gain"] > 0
    assert rebuild(build) == ""
    assert is_same("fw", "small/fw")


@pytest.mark.slow
def test_a_source_may_lie_behind_a_symbolic_link_to_its_folder(project):
    write(project, {"boards/one/work.c": WORK, "main.c": MAIN})
    Path("board").symlink_to("boards/one")
    build = "gcc -O2 -DBOARD=1 -c board/work.c main.c; ld -e entry work.o main.o -o fw"
    assert shrink(build=build, builds=4)["gain"] > 0
    assert rebuild(build) == ""
    assert is_same("fw", "small/fw")
