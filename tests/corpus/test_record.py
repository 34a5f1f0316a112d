import subprocess
import sys

import pytest

from es.corpus.database import read_database
from es.corpus.record import record_compile
from es.errors import InputError
from tests.corpus.support import names, skips


def test_a_recorded_build_becomes_a_corpus(tree, monkeypatch):
    monkeypatch.chdir(tree.path)
    recording = tree.output.with_name("commands")
    for name in ("a.c", "b.c", "c.c"):
        tree.write(name)
    response = tree.write("flags.rsp", "-Os -c a.c")
    record_compile(str(recording), [tree.clang, "-O2", "-c", "a.c"])
    record_compile(str(recording), ["ccache", tree.clang, "@flags.rsp"])
    record_compile(str(recording), [tree.clang, "-Oz", "c.c", "b.c", "a.o", "-lm", "-o", "app"])
    response.unlink()
    corpus = tree.extract(recording)
    assert names(corpus) == ["a.c", "b.c", "c.c"]
    assert [module.level for module in corpus.modules] == ["Os", "Oz", "Oz"]
    assert b"f_b" in tree.replay(corpus.modules[1])


@pytest.mark.parametrize(
    "command",
    [
        "cc conftest.o -o conftest",
        "cc -E a.c",
        "cc -MM a.c",
        "cc --version",
        "cc -c conftest.c",
        "cc -c a.c -o /dev/null",
        "cc @gone.rsp",
    ],
)
def test_only_compiles_are_recorded(tmp_path, command):
    record_compile(str(tmp_path), command.split())
    record_compile(str(tmp_path), ["cc", "-c", "/kept.c"])
    assert [entry.file for entry in read_database(tmp_path)] == ["/kept.c"]


def test_what_the_recording_lacks_is_listed(tree, monkeypatch):
    monkeypatch.chdir(tree.path)
    recording = tree.output.with_name("commands")
    tree.compile("a.c")
    tree.compile("up_to_date.c")
    tree.write("table.inc", "int table[3] = {1};")
    commands = [
        "-c a.c",
        "-x c -c table.inc",
        "-x c -c - -o piped.o",
        "-S up_to_date.c",
        "a.o table.o up_to_date.o -o app",
    ]
    for command in commands:
        record_compile(str(recording), [tree.clang, "-Oz", *command.split()])
    corpus = tree.extract(recording)
    reasons = skips(corpus)
    assert names(corpus) == ["a.c", "table.inc"]
    assert sorted(reasons) == ["-", "up_to_date.c", "up_to_date.o"]
    assert "standard input" in reasons["-"]
    assert "stops at assembly" in reasons["up_to_date.c"]
    assert "no compile of it is recorded" in reasons["up_to_date.o"]
    record_compile(str(recording), [tree.clang, "a.o", "-o", "app"])
    assert "up_to_date.o" not in skips(tree.extract(recording))


def test_a_relative_folder_is_refused_under_recursive_make(monkeypatch):
    monkeypatch.setenv("MAKELEVEL", "2")
    with pytest.raises(InputError, match=r"--record \$PWD/commands"):
        record_compile("commands", ["cc", "-c", "a.c"])


def test_recording_imports_nothing_heavy():
    code = "import sys, es.corpus.record; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "absl", "subprocess"}.intersection(loaded)
