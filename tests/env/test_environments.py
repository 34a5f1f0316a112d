"""What all three environments promise, with the real compiler."""

import copy
import pickle
import subprocess
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from es import InputError
from es.compilers.clang.execute import execute, file_text_bytes
from es.env import random_walk, read_states, write_states
from es.env.passes import default_passes
from es.env.rewards import OPCODES, instruction_counts
from tests.support import SOURCES, make_corpus


def test_it_passes_gymnasiums_check(make, kind):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(kind).unwrapped)


def test_rewards_sum_to_the_bytes_that_the_command_line_saves(started, toolchain, tmp_path):
    started.action_space.seed(1)
    total, over = 0, False
    while not over:
        _, reward, terminated, truncated, info = started.step(started.action_space.sample())
        total, over = total + reward, terminated or truncated
    assert truncated == (started.name == "Passes") != terminated
    assert info["baseline_bytes"] == execute(started.module.job(), toolchain).sizes.total
    assert total == info["baseline_bytes"] - info["bytes"] != 0
    subprocess.run(["/bin/sh", "-c", started.commandline()], cwd=tmp_path, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["module.o"]
    assert file_text_bytes(tmp_path / "module.o", toolchain) == info["bytes"]
    with pytest.raises(gymnasium.error.ResetNeeded):
        started.step(0)


def test_undo_and_fork_return_to_the_same_point(started):
    started.step(0)
    seen, state = started.observe(), started.state
    with copy.deepcopy(started) as other:
        random_walk(started)
        assert started.done
        assert not other.done
        assert np.array_equal(other.observe(), seen)
        *_, info = other.step(started.actions[1:])
        assert (other.total_reward, info["bytes"]) == (started.total_reward, started.size())
    observation, _ = started.undo(len(started.actions) - 1)
    assert np.array_equal(observation, seen)
    assert (started.state.actions, started.total_reward) == (state.actions, state.reward)
    with pytest.raises(InputError, match="Cannot undo 2"):
        started.undo(2)


def test_a_state_is_replayed_from_a_row_of_csv(started, make, tmp_path):
    random_walk(started)
    write_states(tmp_path / "states.csv", [started.state])
    (state,) = read_states(tmp_path / "states.csv")
    other = make(started.name).unwrapped
    _, info = other.replay(state)
    assert (other.total_reward, info["bytes"]) == (state.reward, started.size())


@pytest.mark.parametrize("observation", ["instructions", "ir"])
def test_the_ir_is_observed_as_text_or_as_counts(started, observation):
    with started.fork(observation=observation) as env:
        seen = env.observe()
        assert seen in env.observation_space
        counts = instruction_counts(seen.encode()) if observation == "ir" else seen
        assert counts[OPCODES.index("ret")] >= 1


def test_a_bad_action_changes_nothing(started):
    for bad in (-1, 99, 0.5, None, "inlin", [0, 99]):
        with pytest.raises(InputError, match="has no action"):
            started.step(bad)
    assert not started.actions
    assert not started.done


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_steps_through_several_episodes(corpus_path, mode):
    envs = gymnasium.make_vec("es.env:es/Inlining-v0", 2, mode, corpus=corpus_path)
    try:
        envs.reset(seed=0, options={"module": "median.cpp"})
        ended, totals = [], np.zeros(2)
        while len(ended) < 4:
            _, rewards, terminated, _, info = envs.step(np.array([0, 1]))
            totals += rewards
            for index in np.flatnonzero(terminated):
                ended.append(totals[index])
                assert totals[index] == info["baseline_bytes"][index] - info["bytes"][index]
                totals[index] = 0
        assert any(ended)
    finally:
        envs.close()


def test_answering_as_the_compiler_does_saves_nothing(make):
    env = make("Inlining")
    modules, answers = env.unwrapped.usable_modules(), set()
    assert modules == ["main.cpp", "median.cpp", "spans.cpp", "squares.cpp"]
    for module in modules:
        (_, info), over = env.reset(options={"module": module}), False
        while not over:
            answers.add(info["default_action"])
            _, reward, over, _, info = env.step(info["default_action"])
            assert reward == 0
        assert info["bytes"] == info["baseline_bytes"]
    assert answers == {0, 1}


def test_estimates_spread_the_reward_and_leave_its_sum(make):
    def rewards(**settings):
        env, earned = make("Inlining", **settings), []
        env.reset(options={"module": "median.cpp"})
        while not env.unwrapped.done:
            earned.append(env.step("inline")[1])
        return earned

    spread, at_end = rewards(), rewards(estimates=False)
    assert sum(spread) == sum(at_end) == at_end[-1] != 0
    assert min(spread[:-1]) < 0 == max(spread[:-1])


def test_reset_passes_over_a_module_that_asks_nothing(make):
    env = make("Inlining", modules=["scramble.c", "median.cpp"])
    assert {env.reset(seed=seed)[1]["module"] for seed in range(4)} == {"median.cpp"}
    with pytest.raises(InputError, match=r"scramble\.c has nothing to decide"):
        env.reset(options={"module": "scramble.c"})
    with pytest.raises(InputError, match=r"Did you mean median\.cpp"):
        env.reset(options={"module": "median.c"})
    with pytest.raises(InputError, match="No module"):
        make("Inlining", modules=["scramble.c"])


def test_a_masked_register_is_replaced_by_a_legal_one(make):
    env = make("Eviction")
    observation, info = env.reset()
    mask = info["action_mask"]
    assert np.array_equal(mask, observation[:, env.unwrapped.observation_names.index("mask")])
    assert info["function"] == "crowded"
    *_, info = env.step(int(mask.argmin()))
    assert info["replaced"]
    assert mask[env.unwrapped.actions[0]]
    assert not env.step(int(info["action_mask"].argmax()))[4]["replaced"]


def test_any_evictions_give_a_program_that_computes_the_same(make, toolchain, tmp_path):
    (tmp_path / "main.c").write_text(
        "int crowded(int *, int), printf(const char *, ...);\n"
        "int next(int x) { return x % 3; }\n"
        'int main() { printf("%u", crowded((int[]){1, 2, 3, 4, 5, 6, 7, 8}, 1)); }'
    )
    link = f"cd '{tmp_path}' && '{toolchain.clang}' -no-pie main.c {{output}} && ./a.out"
    env = make("Eviction", reward=link).unwrapped
    for action in (0, 31):
        env.reset()
        *_, info = env.step([action] * 1000)
        assert (env.done, env.failure, env.total_reward) == (True, None, 0)
    assert info["bytes"] != info["baseline_bytes"]


def test_the_current_folder_may_change(make, corpus_path, tmp_path, monkeypatch):
    monkeypatch.chdir(corpus_path.parent)
    env = make("Inlining", corpus=corpus_path.name)
    monkeypatch.chdir(tmp_path)
    assert env.reset(options={"module": "squares.cpp"})[1]["baseline_bytes"]


def test_a_pass_that_changes_nothing_says_so(make):
    env = make("Passes", observation="ir")
    before, _ = env.reset(options={"module": "scramble.c"})
    assert "minsize" in before
    after, *_, info = env.step("sroa")
    assert after != before
    assert not info["no_effect"]
    again, reward, *_, info = env.step("sroa")
    assert (again, reward, info["no_effect"]) == (after, 0, True)


@pytest.mark.parametrize("pipeline", ["before", "after"])
def test_with_the_levels_own_passes_an_idle_step_ties(make, pipeline, toolchain, tmp_path):
    env = make("Passes", passes=["verify", "reg2mem"], pipeline=pipeline).unwrapped
    env.reset(options={"module": "spans.cpp"})
    assert env.step("verify")[1] == 0
    *_, info = env.step("reg2mem")
    subprocess.run(["/bin/sh", "-c", env.commandline()], cwd=tmp_path, check=True)
    assert file_text_bytes(tmp_path / "module.o", toolchain) == info["bytes"]


@pytest.mark.slow
def test_every_default_pass_runs(corpus):
    with gymnasium.make("es.env:es/Passes-v0", corpus=corpus, reward="instructions") as env:
        env.reset(options={"module": "median.cpp"})
        failing = [a for a in env.unwrapped.action_names if env.unwrapped.lookahead(a) is None]
    assert not failing


@pytest.mark.parametrize("kind", ["Inlining", "Passes"])
def test_a_reward_counts_instructions_or_comes_from_the_user(started):
    random_walk(started)
    saved = started.total_reward
    with started.fork(reward=lambda file: 2 * file.size) as doubled:
        assert doubled.total_reward == 2 * saved != 0
    with started.fork(reward="wc -c < {output}") as whole_file:
        assert whole_file.baseline.cost > started.baseline.cost
    with started.fork(reward="instructions") as counted:
        assert 0 < counted.baseline.cost < started.baseline.cost
        assert counted.total_reward != 0
        assert counted.size() == started.size()


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Inlining", {"reward": "speed"}, "no reward 'speed'"),
        ("Inlining", {"observation": "graph"}, "observation"),
        ("Inlining", {"corpus": "nowhere"}, "nowhere"),
        ("Eviction", {"reward": "instructions"}, "does not change"),
        ("Passes", {"max_steps": 0}, "max_steps"),
        ("Passes", {"pipeline": "Oz"}, "pipeline"),
    ],
)
def test_a_bad_setting_is_refused(make, kind, settings, message):
    with pytest.raises(InputError, match=message):
        make(kind, **settings)


@pytest.mark.slow
def test_another_clang_works_too(second_toolchain, tmp_path):
    path = make_corpus(second_toolchain.clang, tmp_path, SOURCES[1:2])
    for kind in ("Inlining", "Passes"):
        settings = {"corpus": path, "clang_path": second_toolchain.clang, "observation": "ir"}
        with gymnasium.make(f"es.env:es/{kind}-v0", **settings) as env:
            assert "define" in env.reset()[0]
            assert env.unwrapped.finish() == 0
            env.reset()
            random_walk(env, 10)
            assert not env.unwrapped.failure


def test_a_pickled_environment_is_at_the_same_point(started):
    started.step(started.legal_actions()[0])
    with pickle.loads(pickle.dumps(started)) as other:
        assert other.actions == started.actions
        assert np.array_equal(other.observe(), started.observe())
        assert other.finish() == started.finish()


def test_eviction_refuses_aarch64(make, toolchain, tmp_path):
    (tmp_path / "a.c").write_text("int twice(int x) { return 2 * x; }")
    flags = ["--target=aarch64-linux-gnu", "-Oz"]
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [tmp_path / "a.c"], flags)
    with pytest.raises(InputError, match="eviction channel overruns its memory"):
        make("Eviction", corpus=corpus)


def test_a_pass_that_llvm_removed_is_no_action():
    assert set(default_passes(22)) - set(default_passes(23)) == {"mergereturn"}
