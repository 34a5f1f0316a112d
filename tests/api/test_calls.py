"""The public functions that compile, against the commands that they stand for."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import es
from es.binaries.image_size import image_bytes
from es.compilers.clang.execute import execute
from es.corpus import datasets
from es.trajectories.transitions import LoggedEpisode, Transition, TransitionLog
from tests.distributed.support import Daemon
from tests.support import FIXTURES, INLINE_ALL, SIZE_FLAGS, SOURCES, make_corpus, run


@pytest.fixture(scope="module")
def cores(toolchain):
    with es.open_pool(num_workers=1, clang_path=toolchain.clang) as pool:
        yield pool


def table(path, name):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM {name}")]


@pytest.mark.slow
def test_evaluate_agrees_with_the_command(corpus, cores, tmp_path):
    es.save_policy(INLINE_ALL, tmp_path / "policy.json")
    assert es.load_policy(tmp_path / "policy.json") == INLINE_ALL
    verdict = es.evaluate(INLINE_ALL, corpus, pool=cores, thresholds=[])
    flags = ["--policy", tmp_path / "policy.json", "--corpora", corpus.path, "--thresholds="]
    said = json.loads(run("es_eval", *flags, "--json").stdout)
    assert verdict.policy_bytes == said["policy_bytes"] != said["baseline_bytes"]
    assert verdict.baseline_bytes == said["baseline_bytes"]


def test_decisions_have_names_and_features(corpus, cores):
    module = corpus.module("median.cpp")
    own, forced = (es.decisions(p, module, pool=cores) for p in ("compiler", INLINE_ALL))
    assert {call.inlined for call in own} == {False, True}
    assert all(call.inlined == (call.features["cost_estimate"] < 5) for call in own)
    assert all(call.inlined for call in forced)
    assert ("_Z6medianii", "_ZL4picki") in {(call.caller, call.callee) for call in own}
    assert es.decisions("compiler", corpus.module("scramble.c"), pool=cores) == []


def test_a_policys_log_holds_the_bytes_that_it_saves(corpus, cores, toolchain, tmp_path):
    count = es.log_transitions(INLINE_ALL, corpus, tmp_path / "log.db", pool=cores)
    transitions = table(tmp_path / "log.db", "transitions")
    assert len(transitions) == count
    for name in ("median.cpp", "spans.cpp"):
        jobs = corpus.module(name).job(), corpus.module(name).job(INLINE_ALL)
        plain, inlined = (execute(job, toolchain).sizes.total for job in jobs)
        assert sum(t["reward"] for t in transitions if t["module"] == name) == plain - inlined != 0


def test_a_log_of_format_1_takes_more_episodes(tmp_path):
    path = shutil.copy(FIXTURES / "transitions_v1.db", tmp_path)
    episode = LoggedEpisode("Inlining", "b.c", 9, 7, transitions=[Transition([3], 0, 2, True)])
    TransitionLog(path, ["cost_estimate"]).add([episode])
    rows = [(t["episode"], t["module"], t["cost_estimate"]) for t in table(path, "transitions")]
    assert rows == [(1, "a.c", -15), (2, "b.c", 3)]


@pytest.mark.slow
def test_a_worker_gives_the_same_log(corpus, cores, toolchain, tmp_path):
    with (
        Daemon(tmp_path / "worker", toolchain.clang) as daemon,
        es.open_pool(workers=[daemon.address]) as remote,
    ):
        for name, pool in (("local", cores), ("remote", remote)):
            es.log_transitions("compiler", corpus, tmp_path / name, pool=pool)
    assert table(tmp_path / "remote", "transitions") == table(tmp_path / "local", "transitions")


@pytest.mark.slow
def test_a_corpus_built_for_lto_is_logged_as_code(cores, toolchain, tmp_path):
    entry = {"directory": str(tmp_path), "file": str(SOURCES[1])}
    entry["arguments"] = [str(toolchain.clang), *SIZE_FLAGS, "-flto=thin", "-c", entry["file"]]
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    run("es_corpus", "--compile_commands", tmp_path, "--output_path", tmp_path / "corpus")
    es.log_transitions(INLINE_ALL, tmp_path / "corpus", tmp_path / "log.db", pool=cores)
    (episode,) = table(tmp_path / "log.db", "episodes")
    assert 0 < episode["bytes"] != episode["baseline_bytes"]
    assert es.decisions("compiler", es.open_corpus(tmp_path / "corpus").modules[0], pool=cores)


@pytest.mark.slow
def test_tune_returns_the_policy_that_it_measured(corpus, cores, tmp_path):
    verdict = es.tune(corpus, tmp_path / "out", pool=cores, max_compiles=25)
    again = es.evaluate(verdict.policy, corpus, pool=cores, thresholds=[])
    assert again.policy_bytes == verdict.policy_bytes < verdict.baseline_bytes


@pytest.mark.slow
def test_shrink_runs_a_build(toolchain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build = [toolchain.clang, *SIZE_FLAGS, *SOURCES, "-lstdc++", "-fuse-ld=lld", "-o", "app"]
    verdict = es.shrink(build, "small", max_builds=3, levers="inlining", num_workers=1)
    size = image_bytes((tmp_path / "small/app").read_bytes(), with_data=True)
    assert size == verdict.policy_bytes < verdict.baseline_bytes
    ours, plain = (subprocess.run([f"./{p}"], capture_output=True) for p in ("small/app", "app"))
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, p: es.evaluate("compiler", c, treshold=[1]), "Did you mean thresholds"),
        (lambda c, p: es.evaluate("compiler", c, pool=p, num_workers=2), "both pool and"),
        (lambda c, p: es.open_pool(num_workers=0), "cannot take num_workers=0"),
        (lambda c, p: es.open_corpus("nowhere"), "nowhere"),
        (lambda c, p: es.decisions("compiler", "main.cpp"), "not a module"),
        (lambda c, p: es.log_transitions("compiler", c, "no/folder.db", pool=p), "Cannot log"),
        (lambda c, p: es.dataset("zlip"), "no data set 'zlip'.*zlib"),
        (lambda c, p: es.open_corpus("dataset:zlib@vax"), "no target 'vax'.*aarch64"),
        (lambda c, p: es.tune("dataset:train", "out"), "train is a split.*leveldb"),
        (lambda c, p: es.dataset_names("tset"), "no split 'tset'.*runnable-test"),
        (lambda c, p: es.train(c, "out", reward="speed"), "Training.reward"),
        (lambda c, p: es.train(c, "out", optimizer=3), "not an optimizer"),
    ],
)
def test_bad_input_gets_a_clear_message(call, message, corpus, cores, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(es.InputError, match=message):
        call(corpus, cores)
    assert not list(tmp_path.iterdir())


def test_an_older_corpus_with_module_paths_opens(toolchain, tmp_path):
    path = make_corpus(toolchain.clang, tmp_path / "old", SOURCES[1:3])
    (path / "corpus_description.json").unlink()
    (path / "module_paths").write_bytes(b"./median.cpp\r\nscramble.c\n\n")
    modules = es.open_corpus(path).modules
    assert [module.name for module in modules] == ["median.cpp", "scramble.c"]
    assert execute(modules[0].job(), toolchain).sizes.total


def test_a_data_set_is_made_once_from_its_sources(tmp_path, monkeypatch):
    """Its sources are put where a fetch would leave them, so that no mirror is needed."""
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    monkeypatch.setitem(datasets.PROJECTS, "tiny", {"flags": "", "sources": ["*.c"]})
    sources = shutil.copytree(SOURCES[0].parent, tmp_path / "datasets/sources/tiny")
    assert {"tiny", "zlib"} <= set(es.dataset_names())
    (module,) = es.dataset("tiny").modules
    assert (module.name, module.level) == ("scramble.c", "Oz")
    shutil.rmtree(sources)
    assert es.dataset("tiny").modules[0].bitcode == module.bitcode
