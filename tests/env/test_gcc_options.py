"""The environment for gcc's options, with the real gcc."""

import json
import pickle
import subprocess
import warnings

import pytest
from gymnasium.utils.env_checker import check_env

from es import InputError
from es.compilers.gcc.options import TABLE
from es.env import GccOptionsEnv
from es.policy.policy import GCC, Policy

LOOPS_OFF, BLOCKS_OFF = "tree-loop-optimize=0", "guess-branch-probability=0"


@pytest.fixture
def kind():
    return "GccOptions"


def test_it_passes_gymnasiums_check(make):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make("GccOptions", observation=["options", "sizes"]).unwrapped)


def test_its_actions_are_the_tables_and_some_need_consent(make):
    usual, timing = (make("GccOptions", allow=allow).unwrapped for allow in ([], ["timing"]))
    for name, _, value in (action.partition("=") for action in timing.action_names):
        assert value in TABLE.rows[name].values
    added = set(timing.action_names) - set(usual.action_names)
    assert {TABLE.rows[action.partition("=")[0]].consent for action in added} == {"timing"}
    assert len(usual.action_names) > 100


def test_rewards_are_the_bytes_that_the_searchs_own_job_saves(started, tmp_path):
    module, gcc = started.module, started.module.compiler
    seen, reward, *_, info = started.step([LOOPS_OFF, BLOCKS_OFF])
    assert [started.observation_names[at] for at in seen.nonzero()[0]] == [LOOPS_OFF, BLOCKS_OFF]
    options = dict(each.split("=") for each in (LOOPS_OFF, BLOCKS_OFF))
    plain, tuned = (gcc.execute(module.job(Policy(options=o, compiler=GCC))) for o in ({}, options))
    assert reward == plain.sizes.total - tuned.sizes.total != 0
    subprocess.run(["/bin/sh", "-c", started.commandline()], cwd=tmp_path, check=True)
    assert gcc.code_bytes(tmp_path / "module.o") == info["bytes"] == tuned.sizes.total
    with pickle.loads(pickle.dumps(started)) as other:
        assert other.total_reward == reward
    seen, *_, truncated, _ = started.step([LOOPS_OFF, BLOCKS_OFF])
    assert (seen.any(), started.total_reward, truncated) == (False, 0, True)


def test_an_option_does_not_override_the_builds_own_flag(gcc_database, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    entry = json.loads((gcc_database / "compile_commands.json").read_text())[0]
    entry["arguments"] += ["-ftree-loop-optimize", "-flto"]
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    with GccOptionsEnv(tmp_path, observation="sizes") as env:
        (at_o0, at_oz), info = env.reset()
        assert at_o0 > info["baseline_bytes"] >= at_oz > 0
        assert env.step(LOOPS_OFF)[4]["no_effect"]
        assert not env.step(BLOCKS_OFF)[4]["no_effect"]


def test_what_gcc_cannot_use_is_refused(make, corpus_path):
    for settings, message in (
        ({"corpus": corpus_path}, "a corpus of bitcode"),
        ({"corpus": "dataset:zlib@aarch64"}, "no target but the host"),
        ({"reward": "instructions"}, "Use 'bytes', 'runtime'"),
        ({"allow": ["speed"]}, "allow"),
    ):
        with pytest.raises(InputError, match=message):
            make("GccOptions", **settings)
