"""Sources with the same flags share a run of the driver, which changes no module."""

import pytest

from es.compilers.clang.extraction import batches
from tests.corpus.support import names, skips

FILES = ["a.c", "sub/a.c", "b.c", "c.cpp", "d.cpp"]


@pytest.fixture
def asked(monkeypatch):
    """The arguments of each run of the driver."""
    runs, real = [], batches.cc1_jobs

    def noted(driver, arguments, directory):
        runs.append(arguments)
        return real(driver, arguments, directory)

    monkeypatch.setattr(batches, "cc1_jobs", noted)
    return runs


@pytest.mark.parametrize(
    "flags", [[], ["-g", "-gsplit-dwarf", "-MD"], ["-flto=thin", "--coverage"], ["-x", "c++"]]
)
def test_a_batch_gives_the_files_that_single_runs_give(tree, asked, monkeypatch, flags):
    def extracted(folder):
        tree.output = tree.output.with_name(folder)
        tree.extract([tree.entry(file, *flags) for file in FILES])
        return [(tree.output / f"{f}.{kind}").read_bytes() for f in FILES for kind in ("bc", "cmd")]

    for file in FILES:
        tree.write(file)
    together = extracted("together")
    assert len(asked) == 2
    monkeypatch.setattr(batches.DriverBatch, "MOST_SOURCES", 1)
    assert extracted("alone") == together
    assert len(asked) == 2 + len(FILES)


def test_a_source_with_other_flags_keeps_them(tree):
    entries = [tree.entry("a.c"), tree.entry("b.c", "-fno-builtin"), tree.entry("c.c")]
    for entry in entries:
        tree.write(entry["file"])
    modules = tree.extract(entries).modules
    assert ["-fno-builtin" in module.flags for module in modules] == [False, True, False]


def test_a_batch_that_the_driver_refuses_gives_each_source_its_own_reason(tree):
    entries = [tree.entry("a.c", "-fno-such"), tree.entry("b.c", "-fno-such"), tree.entry("c.c")]
    for entry in entries:
        tree.write(entry["file"])
    corpus = tree.extract(entries)
    assert names(corpus) == ["c.c"]
    assert ["-fno-such" in skips(corpus)[name] for name in ("a.c", "b.c")] == [True, True]
