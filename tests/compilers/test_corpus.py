import json
import pickle
import shutil
from dataclasses import replace

import pytest

from es.compilers.clang import corpus as corpus_module
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.errors import InputError
from tests.support import FIXTURES, OZ_RULE


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(FIXTURES / "corpus_v1", tmp_path / "corpus")


def describe(path, **changes):
    file = path / "corpus_description.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_format_1_opens_and_compiles(toolchain):
    corpus = Corpus(FIXTURES / "corpus_v1", toolchain)
    assert [module.source for module in corpus.modules] == ["main.c", "lib/step.c"]
    assert {(m.level, m.target, m.lto) for m in corpus.modules} == {
        ("Oz", "x86_64-pc-linux-gnu", None)
    }
    assert corpus.index["skipped"][0]["file"] == "start.S"
    results = [execute(module.job(OZ_RULE), toolchain) for module in corpus.modules]
    assert all(result.sizes.total for result in results)
    assert [result.decision_count for result in results] == [0, 2]


def test_the_index_is_optional(path, toolchain):
    (path / "corpus_index.json").unlink()
    assert Corpus(path, toolchain).modules[1].source == "lib/step.c"


@pytest.mark.parametrize("as_cc1", [False, True])
def test_a_global_override_replaces_each_command(path, toolchain, as_cc1):
    flags = ["--target=x86_64-pc-linux-gnu", "-Os", "-c"]
    describe(path, global_command_override=toolchain.cc1_arguments(flags) if as_cc1 else flags)
    (path / "main.c.cmd").unlink()
    module = Corpus(path, toolchain).modules[0]
    assert module.level == "Os"
    assert execute(module.job(), toolchain).sizes.total


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"global_command_override": ["<UNSPECIFIED>"]}, "not filled in"),
        ({"global_command_override": "-Oz"}, "not a list"),
        ({"global_command_override": ["-O\0"]}, "clang refuses"),
        ({"global_command_override": ["-fnonsense"]}, "clang refuses.*-fnonsense"),
        ({"modules": ["main.c", "a/../../b"]}, "not a path inside"),
        ({"modules": ["/etc/a"]}, "not a path inside"),
        ({"modules": ["\ud800"]}, "not a path inside"),
        ({"modules": [1]}, "not a path inside"),
        ({"modules": []}, "lists no"),
        ({"has_thinlto": "false"}, "without quotes"),
    ],
)
def test_a_faulty_description_is_named(path, toolchain, changes, message):
    describe(path, **changes)
    with pytest.raises(InputError, match=message) as refusal:
        Corpus(path, toolchain)
    assert "corpus_description.json" in str(refusal.value)


@pytest.mark.parametrize("flag", ["-MJ", "--serialize-diagnostics", "-o"])
def test_an_override_touches_no_file(path, toolchain, flag):
    describe(path, global_command_override=["-Oz", flag, str(path / "main.c.cmd")])
    before = (path / "main.c.cmd").read_bytes()
    assert execute(Corpus(path, toolchain).modules[0].job(), toolchain).sizes
    assert (path / "main.c.cmd").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lib/step.c.cmd", b"", "is empty"),
        ("lib/step.c.cmd", b"clang -Oz", "does not start with -cc1"),
        ("lib/step.c.bc", None, "No such file"),
        ("lib/step.c.bc", b"version https://git-lfs", "not LLVM bitcode"),
        ("corpus_index.json", b'{"format_version": 2}', "not an index"),
        ("corpus_index.json", b'{"format_version": 1, "modules": {"main.c": 1}}', "damaged"),
    ],
)
def test_a_faulty_file_is_named_with_the_fix(path, toolchain, name, content, message):
    (path / name).unlink() if content is None else (path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}.*Rebuild the corpus"):
        Corpus(path, toolchain).modules[1].job()


def test_too_many_modules_are_refused(path, toolchain, monkeypatch):
    monkeypatch.setattr(corpus_module, "MAX_MODULES", 1)
    with pytest.raises(InputError, match="over 1 modules"):
        Corpus(path, toolchain)


def test_bitcode_newer_than_the_compiler_gives_both_versions(path, toolchain):
    with pytest.raises(InputError, match=r"LLVM 19\.1\.\d+, which clang 18\.1\.0"):
        Corpus(path, replace(toolchain, version="18.1.0"))


def test_the_fingerprint_follows_content_and_not_place(path, toolchain):
    fingerprint = Corpus(FIXTURES / "corpus_v1", toolchain).fingerprint
    assert Corpus(path, toolchain).fingerprint == fingerprint
    file = path / "main.c.cmd"
    file.write_bytes(file.read_bytes().replace(b"-Oz", b"-Os"))
    assert Corpus(path, toolchain).fingerprint != fingerprint


def test_a_module_that_has_been_read_can_be_pickled(toolchain):
    module = Corpus(FIXTURES / "corpus_v1", toolchain).modules[0]
    text = module.facts.contents.text()
    assert b"define" in text
    assert pickle.loads(pickle.dumps(module)).contents.text() == text
