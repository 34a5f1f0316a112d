"""Agents, the leaderboard, the log and the sensitivity analysis."""

import csv
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import es
from es import InputError
from es.env import (
    LogTransitions,
    evaluate_agent,
    follow,
    greedy,
    hill_climb,
    random_walk,
    read_states,
    sensitivity,
    try_all_actions,
    validate,
)

TWO = ["median.cpp", "squares.cpp"]
never = follow(lambda observation: 0)


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def test_the_table_of_actions_is_sorted_and_true(started):
    now, table = started.lookahead(), try_all_actions(started)
    assert not started.actions
    assert len(table) == started.action_masks().sum()
    assert [each.gain for each in table] == sorted((each.gain for each in table), reverse=True)
    started.step(table[-1].action)
    assert started.finish() == now + table[-1].gain


@pytest.mark.parametrize("agent", [greedy, lambda env: hill_climb(env, 8)])
@pytest.mark.parametrize("kind", ["Passes"])
def test_a_search_takes_only_passes_that_gain(started, agent):
    totals = [started.lookahead()]
    agent(started)
    actions = started.state.actions
    assert actions
    started.undo(len(actions))
    for action in actions:
        started.step(action)
        totals.append(started.total_reward)
    assert totals == sorted(set(totals))


def test_a_leaderboard_ranks_agents_and_resumes(make, tmp_path):
    env, played = make("Inlining", modules=TWO), []

    def stopping(env):
        played.append(env.unwrapped.module.name)
        if len(played) == 2:
            raise KeyboardInterrupt
        never(env)

    with pytest.raises(KeyboardInterrupt):
        evaluate_agent(env, stopping, tmp_path, name="never")
    worst = evaluate_agent(env, stopping, tmp_path, name="never")
    assert played == [*TWO, TWO[1]]
    ratios = [int(r["baseline_bytes"]) / int(r["bytes"]) for r in rows(tmp_path / "episodes.csv")]
    assert worst.geometric_mean == pytest.approx(math.sqrt(math.prod(ratios)))
    assert worst.geometric_mean < 1
    assert (worst.modules, worst.problems) == (2, 0)
    idle = evaluate_agent(env, lambda env: None, tmp_path, name="clang")
    assert (idle.geometric_mean, idle.bytes) == (1, idle.baseline_bytes)
    assert [row["agent"] for row in rows(tmp_path / "leaderboard.csv")] == ["clang", "never"]
    with pytest.raises(InputError, match="holds a leaderboard for Inlining"):
        evaluate_agent(make("Passes"), greedy, tmp_path)


def test_a_wrong_reward_is_reported_and_earns_nothing(make, tmp_path):
    env, path = make("Inlining", modules=TWO[:1]), tmp_path / "episodes.csv"
    evaluate_agent(env, never, tmp_path)
    (state,) = read_states(path)
    assert validate(env, state) is None
    assert "replay earns" in validate(env, replace(state, reward=state.reward + 1))
    assert "ends early" in validate(env, replace(state, actions=state.actions[:1], reward=0))
    assert "after the end" in validate(env, replace(state, actions=state.actions * 2))
    path.write_text(path.read_text().replace(f",{state.reward},", ",50.0,"))
    with pytest.warns(UserWarning, match="given as 50"):
        standing = evaluate_agent(env, never, tmp_path)
    assert (standing.problems, standing.geometric_mean <= 1) == (1, True)
    assert "given as 50" in rows(path)[0]["problem"]


def test_a_check_command_gets_the_episodes_object(started):
    random_walk(started)
    assert validate(started, started.state, "grep -q ELF {output}") is None
    assert "is wrong" in validate(started, started.state, "echo {output} is wrong; false")


def test_any_environment_is_logged(started, tmp_path):
    env = LogTransitions(started, tmp_path / "log.db")
    first = started.observe()
    env.step([0, 1])
    random_walk(env)
    logged = query(tmp_path / "log.db", "SELECT * FROM transitions ORDER BY step")
    assert [row[3] for row in logged] == started.actions
    assert sum(row[4] for row in logged) == started.total_reward
    assert list(logged[0][8:]) == first.ravel().tolist()
    sizes = query(tmp_path / "log.db", "SELECT baseline_bytes, bytes FROM episodes")
    assert sizes == [(started.baseline.size, started.size())]


def test_a_policy_and_the_environment_log_the_same_transitions(make, corpus, pool, tmp_path):
    with LogTransitions(make("Inlining"), tmp_path / "env.db") as env:
        for module in env.unwrapped.usable_modules():
            env.reset(options={"module": module})
            while (action := env.unwrapped.default_action()) is not None:
                env.step(action)
    es.log_transitions("compiler", corpus, tmp_path / "policy.db")
    ours, theirs = (
        query(tmp_path / n, "SELECT * FROM transitions") for n in ("env.db", "policy.db")
    )
    assert [row[:6] + row[8:] for row in ours] == [row[:6] + row[8:] for row in theirs] != []
    with pytest.raises(InputError, match="already holds other observations"):
        LogTransitions(make("Passes"), tmp_path / "env.db")


def test_sensitivity_tells_actions_and_modules_apart(make, tmp_path):
    env = make("Passes", modules=TWO, passes=["verify", "sroa"])
    found = sensitivity(env, trials=2, warm_up=0)
    useful, idle = found.by_action
    assert (useful.name, idle.name) == ("sroa", "verify")
    assert useful.reward_max > useful.reward_min > 0 == idle.reward_max == idle.reward_min
    assert sorted((each.name, each.trials) for each in found.by_module) == [(m, 2) for m in TWO]
    found.write_csv(tmp_path / "spread.csv")
    assert [row["by"] for row in rows(tmp_path / "spread.csv")] == 2 * ["action"] + 2 * ["module"]
