"""Steps of the build that are repeated leave the user's tree alone."""

import pytest

from es.processes.sandbox import why_unavailable
from es.recording import step_sandbox
from tests.recording.support import need_private_view, proven, relinked, shell, tree, write

BUILD = "clang -Oz -c main.c lib/answer.c lib/base.c; clang main.o answer.o base.o -o app.elf"
needs_landlock = pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))


@pytest.mark.slow
def test_a_script_that_goes_through_the_tree_works_on_a_copy(project, pool, tmp_path):
    need_private_view()
    # If its failure went unnoticed, it would pack the plain build's file every time.
    stage = f'"{project}/stage"'
    write(project, {"pack.sh": f'cat "$1" > {stage}; {{ cat {stage}; echo end; }} > "$2"'})
    proof = proven(pool, f"{BUILD}; sh pack.sh app.elf app.bin", "app.bin")
    shell("clang -Oz -DBASE=50 -c lib/base.c -o ../base.o")
    before, other = tree(project), {"lib/base.c": (tmp_path / "base.o").read_bytes()}
    assert shell(f"'{relinked(proof, other, tmp_path / 'new')}'") == "52\n"
    assert (tmp_path / "new").read_bytes().endswith(b"end\n")
    assert tree(project) == before


@needs_landlock
def test_a_script_with_temporary_files_is_repeated(project, pool):
    write(project, {"pack.sh": 't=$(mktemp); cat "$1" > $t; echo end >> $t; cat $t > "$2"; rm $t'})
    proof = proven(pool, f"{BUILD}; sh pack.sh app.elf app.bin", "app.bin")
    before = tree(project)
    assert proof.link.finished(b"other ") == b"other end\n"
    assert tree(project) == before


def test_without_a_sandbox_only_known_tools_are_repeated(project, pool, monkeypatch):
    monkeypatch.setattr(step_sandbox, "why_unavailable", lambda: "the kernel is old")
    write(project, {"pack.sh": '{ cat "$1"; echo end; } > "$2"'})
    steps = f"{BUILD}; llvm-strip app.elf -o app; sh pack.sh app app.bin"
    assert "pack.sh is not run again" in proven(pool, steps, "app.bin").caveats[0]
    assert not proven(pool, steps, "app").caveats
