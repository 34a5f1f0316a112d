import errno
import fcntl
import os
import shutil
import time

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.extraction.freshness import changed_source
from es.compilers.clang.extraction.store import CorpusPlan, Extracted, PlannedModule, write_corpus
from es.errors import InputError, MachineError
from tests.corpus.support import names
from tests.support import FIXTURES


@pytest.fixture
def entries(tree):
    tree.write("value.h", "#define VALUE 1\n")
    tree.write("a.c", '#include "value.h"\nint f(void) { return VALUE; }')
    tree.write("sub/b.c")
    entries = [tree.entry("a.c"), tree.entry("sub/b.c")]
    tree.extract(entries)
    return entries


def test_a_second_run_redoes_only_what_changed(tree, entries):
    tree.extract(entries)
    assert tree.written == (0, 2, 0)
    tree.write("value.h", "#define VALUE 1000\n")
    corpus = tree.extract(entries)
    assert tree.written == (1, 1, 0)
    assert tree.replay(corpus.modules[0]) == tree.compile("a.c").read_bytes()
    entries[1] = tree.entry("sub/b.c", "-DNEW")
    tree.extract(entries)
    assert tree.written == (1, 1, 0)
    (tree.output / "a.c.cmd").write_text("")
    tree.extract(entries)
    assert tree.written == (1, 1, 0)


@pytest.mark.parametrize("suffix", [".bc", ".cmd"])
def test_a_file_that_is_damaged_at_the_same_size_and_time_is_made_again(tree, entries, suffix):
    file = tree.output / f"a.c{suffix}"
    sound, status = file.read_bytes(), file.stat()
    file.write_bytes(sound[:100] + bytes([sound[100] ^ 1]) + sound[101:])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    tree.extract(entries)
    assert tree.written == (1, 1, 0)
    assert file.read_bytes() == sound


def test_a_changed_source_is_named(tree, entries):
    corpus, header = tree.extract(entries), tree.path / "value.h"
    assert changed_source(corpus) is None
    os.utime(header, (1, 1))
    assert changed_source(corpus) is None
    tree.write("value.h", "#define VALUE 2\n")
    assert changed_source(corpus) == str(header)
    corpus = tree.extract(entries)
    assert changed_source(corpus) is None
    (tree.path / "sub/b.c").unlink()
    assert changed_source(corpus) == str(tree.path / "sub/b.c")
    (tree.path / "a.c").unlink()
    assert changed_source(corpus) is None  # The sources are not at hand.


def test_a_corpus_that_records_no_sources_is_not_called_stale(corpus, toolchain):
    assert changed_source(corpus) is None
    assert changed_source(Corpus(FIXTURES / "corpus_v1", toolchain)) is None


def test_only_modules_that_left_the_build_are_removed(tree, entries):
    (tree.output / "mine.bc").write_text("kept")
    assert names(tree.extract([entries[0]])) == ["a.c"]
    assert tree.written == (0, 1, 1)
    assert not (tree.output / "sub").exists()
    assert (tree.output / "mine.bc").exists()


def test_a_run_that_imports_nothing_keeps_the_earlier_corpus(tree, entries):
    with pytest.raises(InputError, match=r"No module could be imported:\n  a\.c: .*error"):
        tree.extract([tree.entry("a.c", "-Df=1")])
    tree.extract(entries)
    assert tree.written == (0, 2, 0)


def test_a_moved_corpus_needs_no_source(tree, entries):
    expected = tree.compile("a.c").read_bytes()
    fingerprint = Corpus(tree.output, tree.toolchain).fingerprint
    moved = Corpus(tree.output.rename(tree.output.with_name("moved")), tree.toolchain)
    shutil.rmtree(tree.path)
    assert tree.replay(moved.modules[0]) == expected
    assert moved.fingerprint == fingerprint


def test_two_runs_do_not_write_at_once(tree, entries):
    with (tree.output / ".stamps/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="Another es_corpus"):
            tree.extract(entries)


def made_up(toolchain, extract, *sources):
    return CorpusPlan(
        toolchain, [PlannedModule(source, "", "recipe", extract) for source in sources]
    )


def test_another_tools_corpus_is_not_overwritten(tmp_path, toolchain):
    (tmp_path / "corpus_description.json").write_text("theirs")
    with pytest.raises(InputError, match="another tool's corpus"):
        write_corpus(tmp_path, made_up(toolchain, None, "a.c"), 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path, toolchain):
    def interrupt():
        raise KeyboardInterrupt

    plan = made_up(toolchain, lambda: Extracted(b"BC", ["-cc1"]), "a.c", "b" * 253 + ".c")
    with pytest.raises(KeyboardInterrupt):
        write_corpus(tmp_path, plan, 1, interrupt)
    assert not (tmp_path / "corpus_description.json").exists()
    written = write_corpus(tmp_path, plan, 1)
    assert written.unchanged >= 1
    assert written.made + written.unchanged == 2


def test_a_fault_of_the_machine_leaves_the_corpus_as_it_was(tmp_path, toolchain):
    def plan(recipe, second):
        first = PlannedModule("a.c", "", recipe, lambda: Extracted(recipe.encode(), ["-cc1"]))
        return CorpusPlan(toolchain, [first, PlannedModule("b.c", "", recipe, second)])

    def full():
        raise OSError(errno.ENOSPC, "No space left on device", "/scratch/module.bc")

    def sound():
        return Extracted(b"BC", ["-cc1"])

    write_corpus(tmp_path, plan("old", sound), 1)
    before = {file: file.read_bytes() for file in tmp_path.glob("[!.]*")}
    with pytest.raises(MachineError, match="Cannot work in /scratch: No space"):
        write_corpus(tmp_path, plan("new", full), 1)
    assert {file: file.read_bytes() for file in tmp_path.glob("[!.]*")} == before
    assert write_corpus(tmp_path, plan("new", sound), 1) == (1, 1, 0)
    assert (tmp_path / "a.c.bc").read_bytes() == b"new"


def test_an_edit_during_the_compile_is_not_missed(tmp_path, toolchain):
    source = tmp_path / "a.c"

    def extract():
        source.write_text("edited")
        os.utime(source, ns=(time.time_ns(),) * 2)
        return Extracted(b"BC", ["-cc1"], [str(source)])

    write_corpus(tmp_path / "corpus", made_up(toolchain, extract, "a.c"), 1)
    assert write_corpus(tmp_path / "corpus", made_up(toolchain, extract, "a.c"), 1).made == 1
