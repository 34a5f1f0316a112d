"""Nothing that the build computes from the tuned code is handed over stale."""

import sys

import pytest

from es.errors import InputError
from tests.recording.support import proven, sources_of, write

FILES = {
    "work.c": "extern const long table[]; int main(void) { return !table[0]; }",
    "empty.c": "const long table[] = {1};",
    "included.c": '#include "made/table.h"',
    "blob.s": '.globl table\n.data\ntable: .incbin "first.bin"',
    "row.awk": '/ main$/ { print "const long table[] = {0x" $1 "};" }',
    "gen.py": "import sys, zlib\n"
    "number = zlib.crc32(open('first.elf', 'rb').read())\n"
    "open(sys.argv[1] + '.h', 'w').write('const long table[] = {%d};' % number)",
}
FIRST = (
    "mkdir made; clang -Oz -c work.c empty.c; ld.lld -e main work.o empty.o -Map=m -o first.elf\n"
)
SECOND = "\nld.lld -e main work.o table.o -o app"
COMPILE = "clang -Oz -c table.c"
ADDRESS = "0x$(llvm-nm first.elf | awk '/ main$/ { print $1 }')"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("steps", "stale"),
    [
        (f"llvm-nm first.elf | awk -f row.awk >table.c; {COMPILE}", "table.c"),
        slow(f"nm first.elf >s; rm first.elf; awk -f row.awk s >t; mv t table.c; {COMPILE}", ""),
        slow(f"awk -f row.awk <m >table.c; {COMPILE}", "table.c"),
        slow(f'echo "const long table[] = {{{ADDRESS}}};" >table.c; {COMPILE}', "table.c"),
        slow(f"clang -Oz -DFIRST={ADDRESS} -c empty.c -g -o table.o", "table.o"),
        slow(f"{sys.executable} -S gen.py made/table; clang -c included.c -o table.o", "table.h"),
        slow("llvm-nm first.elf | awk -f row.awk >table.c; gcc -c table.c -o table.o", "table.o"),
        slow("llvm-objcopy -O binary first.elf first.bin; clang -c blob.s -o table.o", "table.o"),
        slow(
            "llvm-objcopy -I binary -O elf64-x86-64 --add-symbol table=.data:0 first.elf table.o",
            "first.elf",
        ),
    ],
)
def test_a_build_that_feeds_a_first_link_back_is_refused(project, pool, steps, stale):
    write(project, FILES)
    with pytest.raises(InputError, match=rf"app takes \S*{stale}, which .*linked from") as refusal:
        proven(pool, FIRST + steps + SECOND, "app")
    assert "first." in str(refusal.value)


@pytest.mark.slow
def test_it_is_still_refused_when_the_build_is_up_to_date(project, pool):
    write(project, FILES)
    build = f"{FIRST} llvm-nm first.elf | awk -f row.awk >table.c; {COMPILE} {SECOND}"
    for script in (build, "true"):
        with pytest.raises(InputError, match=r"table\.c, which is computed from first\.elf"):
            proven(pool, script, "app")


@pytest.mark.slow
def test_reading_or_running_another_program_is_no_feedback(project, pool):
    write(project, {"tool.c": '#include <stdio.h>\nint main(void) { puts("int made = 1;"); }'})
    build = """clang -Oz -c main.c tool.c lib/answer.c lib/base.c
        clang tool.o base.o -o tool; size tool; nm tool | grep main; cp tool copy
        objcopy -O binary tool tool.bin; cp answer.o other.o
        echo 'int version = 1;' >version.c; ./tool >made.c
        clang -Oz version.c made.c main.o other.o base.o -o app"""
    proof = proven(pool, build, "app")
    assert sources_of(proof) == ["lib/answer.c", "lib/base.c", "made.c", "main.c", "version.c"]


@pytest.mark.slow
def test_a_source_is_left_alone_if_a_file_is_computed_from_its_object(project, pool):
    build = """clang -Oz -c main.c lib/answer.c lib/base.c
        llvm-nm -S base.o | awk '{ print "int bytes = 0x" $2 ";" }' >sizes.c
        clang -Oz sizes.c main.o answer.o base.o -o app"""
    proof = proven(pool, build, "app")
    assert sources_of(proof) == ["lib/answer.c", "main.c", "sizes.c"]
    assert proof.left_alone == {"lib/base.c": "the build computes sizes.c from its object"}


@pytest.mark.slow
def test_an_image_never_gets_the_checksum_of_the_plain_build(project, pool):
    proof = proven(pool, "make; cksum app >sum; objcopy --add-section .sum=sum app fw", "fw")
    assert "Another step computes a part of it from app" in proof.caveats[0]
    assert proof.link.finished_path.name == "app"


@pytest.mark.slow
def test_an_object_that_is_assembled_while_a_program_is_read_is_no_feedback(project, pool):
    wait = "while [ ! -e {} ]; do sleep 0.05; done"
    write(
        project,
        {"start.S": ".data\n.byte 1", "pack.sh": f'read x <"$1"; >began; {wait.format("done")}'},
    )
    build = f"""clang -Oz -c main.c lib/answer.c lib/base.c; clang main.o answer.o base.o -o test
        sh pack.sh test & {wait.format("began")}; clang -c start.S -o start.o; >done; wait
        clang main.o answer.o base.o start.o -o app"""
    assert not proven(pool, build, "app").left_alone
