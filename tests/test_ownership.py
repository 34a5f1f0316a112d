"""No command replaces a file in its output folder that it did not write."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from es.errors import InputError
from es.files import close_private_cache
from es.runs.directory import Checkpoint, RunDirectory
from es.ship.ownership import require_own_ship
from es.workflows.shrink.folder import ShrinkFolder
from tests.recording.support import tree, write
from tests.support import run

RELEASES = Path(__file__).parent / "fixtures" / "releases"
CORPUS = RELEASES / "ec4ab7b" / "corpus"
SHRUNK = RELEASES / "ec4ab7b" / "project" / "shrunk"
VARY = "BlackboxLearnerConfig.step_size=[0.1, 0.2]"


def is_private(path):
    return not stat.S_IMODE(path.stat().st_mode) & 0o077


@pytest.mark.parametrize("name", ["report.html", "metrics.jsonl", "config.gin", "steps/1.json"])
@pytest.mark.parametrize("has_lock", [False, True])
def test_a_run_refuses_a_file_of_the_users(tmp_path, name, has_lock):
    write(tmp_path, {name: '{"loss": 1}', **({".lock": ""} if has_lock else {})})
    before = tree(tmp_path)
    directory = RunDirectory(tmp_path, {}, writes=["config.gin", "steps/*.json"])
    with pytest.raises(InputError, match=f"{name} would be replaced"), directory:
        pass
    assert tree(tmp_path) == before


def test_a_run_removes_only_its_own_leftovers(tmp_path):
    write(tmp_path, {".draft.tmp": "mine", ".policy.json.0123abcd.tmp": "half"})
    with RunDirectory(tmp_path, {}) as directory:
        directory.record({"step": 0, "compiles": 1})
    with RunDirectory(tmp_path, {}) as directory:
        assert directory.resume() is None
    assert sorted(os.listdir(tmp_path)) == [".draft.tmp", ".lock"]


@pytest.mark.parametrize(
    "name",
    ["checkpoint.npz", "corpus_path.txt", "ship/ship.mk", "ship/bin/clang", ".recording/files/a"],
)
def test_es_shrink_refuses_before_it_builds(tmp_path, name):
    write(tmp_path, {name: "/mine"})
    before = tree(tmp_path)
    with pytest.raises(InputError), ShrinkFolder(tmp_path).held():
        pass
    assert tree(tmp_path) == before


def test_es_shrink_keeps_out_of_a_sweep(tmp_path):
    with RunDirectory(tmp_path, {"kind of run": "sweep"}) as directory:
        directory.save(Checkpoint({}))
    with pytest.raises(InputError, match="or a sweep"), ShrinkFolder(tmp_path).held():
        pass


def test_a_folder_of_an_earlier_release_is_taken_and_made_private(tmp_path):
    out = shutil.copytree(SHRUNK, tmp_path / "out")
    write(out, {"failures/a.c/reproduce.sh": "", "failures/mine/notes": "", "ship/bin/flash": "x"})
    with ShrinkFolder(out).held(), RunDirectory(out, {}):
        require_own_ship(out / "ship")
    folders = [".recording", "failures/a.c", "failures/mine"]
    assert [is_private(out / name) for name in folders] == [True, True, False]


def test_a_cache_that_exists_is_made_private(tmp_path, monkeypatch):
    write(tmp_path, {"results/a": "", "generated/b/c.c": "", "clang-22/clang": ""})
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    close_private_cache()
    assert {path.name for path in tmp_path.iterdir() if is_private(path)} == {
        "results",
        "generated",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("corpus_path.txt", ["es_tune", "--corpus", CORPUS, "--max_builds", 1]),
        ("config.gin", ["es_trainer", "--train_corpora", CORPUS, "--max_compiles", 99]),
        ("best.gin", ["es_sweep", "--train_corpora", CORPUS, "--vary", VARY]),
        ("policy.json", ["es_clone", "--train_corpora", CORPUS]),
        ("plugin.so", ["es_export", "--policy", "pretrained", "--format", "plugin"]),
        ("model.tflite", ["es_export", "--policy", "pretrained", "--format", "mlgo"]),
        ("cc", ["es_export", "--policy", SHRUNK, "--corpus", CORPUS, "--format", "ship"]),
        ("a.c.bc", ["es_corpus", "--compile_commands", "."]),
        ("corpus_index.json", ["es_corpus", "--compile_commands", "."]),
        ("page.html", ["es_eval", "--policy", "pretrained", "--corpora", CORPUS]),
    ],
)
def test_each_command_refuses(toolchain, tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    entry = f'"directory": "{tmp_path}", "file": "a.c", "command": "{toolchain.clang} -Oz -c a.c"'
    write(tmp_path, {"a.c": "int a;", "compile_commands.json": f"[{{{entry}}}]"})
    write(tmp_path / "out", {name: "mine"})
    output = ["--report", f"out/{name}"] if words[0] == "es_eval" else ["--output_path", "out"]
    assert name in run(*words, *output, expect=2).stderr
    assert (tmp_path / "out" / name).read_text() == "mine\n"
