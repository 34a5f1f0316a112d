"""Nothing that the build computes from the tuned code is handed over stale."""

import shutil
import sys
import time
from types import SimpleNamespace

import pytest

from es.errors import InputError
from es.recording import reads
from tests.recording.support import (
    need_private_view,
    proven,
    recorded,
    relinked,
    shell,
    sources_of,
    tree,
    write,
)

FILES = {
    "work.c": "extern const long table[]; int main(void) { return !table[0]; }",
    "empty.c": "const long table[] = {1};",
    "included.c": '#include "made/table.h"',
    "blob.s": '.globl table\n.data\ntable: .incbin "first.bin"',
    "row.awk": '/ main$/ { print "const long table[] = {0x" $1 "};" }',
    "gen.sh": 'llvm-nm "$1" | awk -f row.awk >"$2"',
    "gen.py": "import sys, zlib\n"
    "number = zlib.crc32(open('first.elf', 'rb').read())\n"
    "open(sys.argv[1] + '.h', 'w').write('const long table[] = {%d};' % number)",
}
FIRST = """mkdir -p made; clang -Oz -c work.c empty.c
    ld.lld -e main work.o empty.o -Map=m -o first.elf
"""
SECOND = "\nld.lld -e main work.o table.o -o app"
COMPILE = "clang -Oz -c table.c"
ADDRESS = "0x$(llvm-nm first.elf | awk '/ main$/ { print $1 }')"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "steps",
    [
        slow(f"llvm-nm first.elf | awk -f row.awk >table.c; {COMPILE}"),
        slow(f"sh gen.sh first.elf table.c; {COMPILE}"),
        slow(f"nm first.elf >s; rm first.elf; awk -f row.awk s >t; mv t table.c; {COMPILE}"),
        slow(f"awk -f row.awk <m >table.c; {COMPILE}"),
        slow(f'echo "const long table[] = {{{ADDRESS}}};" >table.c; {COMPILE}'),
        slow(f"clang -Oz -DFIRST={ADDRESS} -c empty.c -g -o table.o"),
        slow(f"{sys.executable} -S gen.py made/table; clang -c included.c -o table.o"),
        slow("llvm-nm first.elf | awk -f row.awk >table.c; gcc -c table.c -o table.o"),
        slow("sh gen.sh first.elf t.tmp; gcc -Os -c -x c t.tmp -o table.o; rm t.tmp"),
        slow("llvm-objcopy -O binary first.elf first.bin; clang -c blob.s -o table.o"),
        slow(
            "llvm-objcopy -I binary -O elf64-x86-64 --add-symbol table=.data:0 first.elf table.o",
        ),
    ],
)
def test_what_is_computed_from_a_first_link_is_computed_again(project, pool, steps):
    need_private_view()
    write(project, FILES)
    proof = proven(pool, FIRST + steps + SECOND, "app")
    assert sources_of(proof) == ["work.c"]
    assert not proof.link.takes_options

    moved = "-fpatchable-function-entry=64,64"  # It puts bytes before main.
    shell(f"clang -Oz {moved} -c work.c -o ../work.o")
    before, other = tree(project), {"work.c": (project.parent / "work.o").read_bytes()}
    ours = relinked(proof, other, project.parent / "ours").read_bytes()
    assert tree(project) == before
    shell(FIRST.replace("ld.lld", "cp ../work.o .; ld.lld") + steps + SECOND)
    assert ours == (project / "app").read_bytes() != before[project / "app"][0]


@pytest.mark.slow
def test_a_file_may_be_newer_than_the_clock_at_its_readers_start(project, pool, monkeypatch):
    need_private_view()
    write(project, FILES)
    lagging = SimpleNamespace(**vars(time))
    lagging.clock_gettime_ns = lambda clock: time.clock_gettime_ns(clock) - 300_000_000
    monkeypatch.setattr(reads, "time", lagging)
    steps = "llvm-objcopy -O binary first.elf first.bin; clang -c blob.s -o table.o"
    assert not proven(pool, FIRST + steps + SECOND, "app").link.takes_options


TABLE = f"{FIRST} llvm-nm first.elf | awk -f row.awk >table.c; {COMPILE} {SECOND}"


@pytest.mark.slow
def test_a_build_that_does_not_make_it_again_is_refused(project, pool):
    write(project, FILES)
    recorded("sh", "-ec", TABLE)
    with pytest.raises(InputError, match=r"table\.c, which is computed from first\.elf"):
        proven(pool, "true", "app")


@pytest.mark.slow
def test_a_step_that_writes_elsewhere_is_refused_by_name(project, pool):
    need_private_view()
    (project.parent / "server").mkdir()
    write(project, {**FILES, "upload.sh": "echo sent >>../server/log"})
    with pytest.raises(InputError, match=r"sh upload\.sh writes outside the build's folders"):
        proven(pool, f"{TABLE}; sh upload.sh", "app")
    assert (project.parent / "server/log").read_text() == "sent\n"


@pytest.mark.slow
def test_a_source_that_each_link_compiles_for_itself_is_left_alone(project, pool):
    need_private_view()
    write(project, FILES)
    build = TABLE.replace("work.o empty.o", "work.o empty.o early.o").replace(
        "work.o table.o", "work.o table.o base.o"
    )
    twice = "clang -Oz -c lib/base.c; clang -Oz -DBASE=1 -c lib/base.c -o early.o"
    assert sources_of(proven(pool, f"{twice}; {build}", "app")) == ["work.c"]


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
    need_private_view()
    build = "make; cksum app >sum; cat app sum >fw"
    proof = proven(pool, build, "fw")
    shell("clang -Oz -DBASE=50 -c lib/base.c -o ../base.o")
    ours = relinked(
        proof, {"lib/base.c": (project.parent / "base.o").read_bytes()}, project / "new"
    )
    shell(f"cp ../base.o lib; {build}")
    assert ours.read_bytes() == (project / "fw").read_bytes()
    assert shell("./new") == "52\n"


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


SIZED = {
    "given.py": "import os, sys\nprint('const long table[] = {%d};' % os.stat(sys.argv[1])[6])",
    "own.py": "import os\nsize = os.path.getsize('first.elf')\n"
    "open('table.c', 'w').write('const long table[] = {%d};' % size)",
    "size.cmake": "file(SIZE ${CMAKE_CURRENT_LIST_DIR}/first.elf n)\n"
    'file(WRITE table.c "const long table[] = {${n}};")',
}


@pytest.mark.parametrize(
    "steps",
    [
        slow(f'echo "const long table[] = {{$(stat -c %s first.elf)}};" >table.c; {COMPILE}'),
        slow(
            'ls -l first.elf | awk \'{ print "const long table[] = {" $5 "};" }\' >table.c;'
            + COMPILE
        ),
        slow(f"{sys.executable} -S given.py first.elf >table.c; {COMPILE}"),
        slow(f"{sys.executable} -S own.py; {COMPILE}"),
        slow(f"cmake -P size.cmake; {COMPILE}"),
    ],
    ids=["stat", "ls", "named to a script", "named in a script", "cmake"],
)
def test_a_size_that_is_taken_without_reading_is_taken_again(project, pool, steps):
    if steps.startswith("cmake") and not shutil.which("cmake"):
        pytest.skip("It needs CMake.")
    write(project, SIZED)
    test_what_is_computed_from_a_first_link_is_computed_again(project, pool, steps)


@pytest.mark.slow
def test_naming_a_program_is_no_feedback(project, pool):
    build = """clang -Oz -c main.c lib/answer.c lib/base.c; clang main.o answer.o base.o -o test
        ls -l test; ln -s test alias; name=$(basename test; chmod 700 test; ls *.o; rm test)
        echo 'int version = 1;' >version.c; clang -Oz version.c main.o answer.o base.o -o app"""
    proof = proven(pool, build, "app")
    assert not (proof.left_alone or proof.rerun_links)


@pytest.mark.slow
def test_a_script_that_prints_the_size_of_its_result_is_no_feedback(project, pool):
    script = """import os
open("version.c", "w").write("int version = 1;")
os.system("clang -Oz version.c main.c lib/answer.c lib/base.c -o app.elf")
print(os.path.getsize("app.elf"))"""
    write(project, {"build.py": script})
    for _ in range(2):
        proof = proven(pool, f"{sys.executable} -S build.py", "app.elf")
        assert not (proof.left_alone or proof.rerun_links)


@pytest.mark.parametrize(
    "trailer",
    [
        slow("zlib.compress(open(f'{folder}/app', 'rb').read())"),
        slow("subprocess.check_output(['cksum', f'{folder}/app'])"),
    ],
    ids=["by itself", "through a program"],
)
def test_a_step_that_finds_the_linked_file_by_itself_gets_the_new_one(project, pool, trailer):
    need_private_view()
    script = f"""import subprocess, sys, zlib
given, written, folder = sys.argv[1:]
open(written, 'wb').write(open(given, 'rb').read() + {trailer})"""
    write(project, {"pack.py": script})
    build = f'make; llvm-objcopy -O binary app raw; {sys.executable} -S pack.py raw fw "$PWD"'
    proof = proven(pool, build, "fw")
    shell("clang -Oz -DBASE=50 -c lib/base.c -o ../base.o")
    other = {"lib/base.c": (project.parent / "base.o").read_bytes()}
    ours = relinked(proof, other, project.parent / "new").read_bytes()
    shell(f"cp ../base.o lib; {build}")
    assert ours == (project / "fw").read_bytes()


@pytest.mark.parametrize(
    "first",
    [
        slow("-Map=m -o /dev/null"),
        slow("-M -o first.elf | tee m"),
        slow("--print-map -o /dev/null | cat >m"),
    ],
)
def test_a_table_from_a_map_is_computed_again_wherever_the_link_writes(project, pool, first):
    need_private_view()
    write(project, FILES)
    build = f"""clang -Oz -c work.c empty.c; ld.lld -e main work.o empty.o {first}
        awk -f row.awk m >table.c; {COMPILE} {SECOND}"""
    proof = proven(pool, build, "app")
    assert sources_of(proof) == ["work.c"]
    assert proof.rerun_links
