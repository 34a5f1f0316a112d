import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from tests.support import FIXTURES, OZ_RULE, command, run


@pytest.mark.slow
def test_a_database_becomes_a_corpus_with_skips_and_warnings(tmp_path, toolchain):
    flags = {"a.c": ["-O0"], "b\udcff.c": ["-Os", "-flto=thin"], "gone\udcff.c": []}
    for name in list(flags)[:2]:
        (tmp_path / name).write_text("int f(void) { return 1; }")
    entries = [
        {"directory": ".", "file": name, "arguments": [str(toolchain.clang), *more, "-c", name]}
        for name, more in flags.items()
    ]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    arguments = ["es_corpus", "--compile_commands", tmp_path, "--output_path", tmp_path / "corpus"]
    said = run(*arguments, errors="surrogateescape").stdout
    assert re.search(r"gone(\udcff|\\udcff)\.c: it does not exist", said)
    assert "at -O0 (1 of 2 modules)" in said
    assert "--level Oz" in said
    assert "The build uses ThinLTO" in said
    facts = json.loads(run(*arguments, "--level=-Oz", "--json").stdout)
    assert (facts["made"], facts["levels"]) == (2, {"Oz": 2})


def test_accents_in_an_ascii_locale(tmp_path, toolchain):
    (tmp_path / "café.c").write_text("int f(void) { return 1; }")
    entry = {"directory": ".", "file": "café.c", "command": f"{toolchain.clang} -Oz -c café.c"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run("es_corpus", "--compile_commands=.", "--output_path=out", cwd=tmp_path, env=ascii_only)
    assert Corpus(tmp_path / "out", toolchain).modules[0].name == "café.c"


@pytest.mark.slow
def test_describe_and_trial(corpus, toolchain):
    arguments = ["es_corpus", "--describe", corpus.path, "--clang_path", toolchain.clang, "--trial"]
    said = run(*arguments, "--num_workers=1").stdout
    rows = dict(re.findall(r"^  (\S.*?)  (.*)", said, re.MULTILINE))
    asked = sum(execute(m.job(OZ_RULE), toolchain).decision_count for m in corpus.modules)
    assert rows["modules"].split()[0] == str(len(corpus.modules))
    assert rows["call sites"].split()[0] == f"{asked:,}"
    assert rows["level"].strip() == "-Oz"
    assert rows["-Oz"].split()[1] == "0.00%"
    assert int(rows["pretrained policy"].split()[0].replace(",", "")) > 0


def test_describe_names_a_missing_file(tmp_path, toolchain):
    corpus = shutil.copytree(FIXTURES / "corpus_v1", tmp_path / "corpus")
    (corpus / "lib/step.c.bc").unlink()
    said = run("es_corpus", "--describe", corpus, "--clang_path", toolchain.clang, expect=2).stderr
    assert "lib/step.c.bc: No such file or directory. Rebuild the corpus" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give one of"),
        ("--objects a", "--output_path must be given"),
        ("--objects a --output_path b --level Oz", "--level goes with --compile_commands"),
        ("--compile_commands a --output_path b --level O0", "not one of Oz"),
    ],
)
def test_flags_that_do_not_fit(tmp_path, arguments, message):
    assert message in run("es_corpus", *arguments.split(), expect=2, cwd=tmp_path).stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="this limit is Linux's")
def test_a_small_database_needs_little_address_space(tmp_path, toolchain):
    (tmp_path / "a.c").write_text("int f(void) { return 1; }")
    entry = {"directory": ".", "file": "a.c", "command": f"{toolchain.clang} -Oz -c a.c"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    es_corpus = command("es_corpus", "--compile_commands=.", "--output_path=corpus")
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *es_corpus]
    assert "Modules made: 1;" in subprocess.check_output(limited, cwd=tmp_path, text=True)
