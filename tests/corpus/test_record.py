import subprocess
import sys

import pytest

from es.corpus.database import read_database
from es.corpus.record import record_compile
from es.errors import InputError
from tests.corpus.support import names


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
        "cc a.o -o app",
        "cc -E a.c",
        "cc -MM a.c",
        "cc --version",
        "cc -c conftest.c",
        "cc -x c -c - -include a.h",
        "cc -c a.c -o /dev/null",
        "cc @gone.rsp",
    ],
)
def test_only_compiles_are_recorded(tmp_path, command):
    record_compile(str(tmp_path), command.split())
    record_compile(str(tmp_path), ["cc", "-c", "/kept.c"])
    assert [entry.file for entry in read_database(tmp_path)] == ["/kept.c"]


def test_a_relative_folder_is_refused_under_recursive_make(monkeypatch):
    monkeypatch.setenv("MAKELEVEL", "2")
    with pytest.raises(InputError, match=r"--record \$PWD/commands"):
        record_compile("commands", ["cc", "-c", "a.c"])


def test_recording_imports_nothing_heavy():
    code = "import sys, es.corpus.record; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "absl", "subprocess"}.intersection(loaded)
