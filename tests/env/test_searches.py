"""Agents within a time, optimizers as agents, and repeats in the leaderboard."""

import csv
import statistics
from types import SimpleNamespace

import pytest

import es
from es.env import budget, evaluate_agent, optimize, random_walk, simplify, timed

SLOW = pytest.mark.slow
FEW = es.Sampling(directions=2)


@pytest.fixture
def clock(monkeypatch):
    """A budget's clock, which moves only when the test says so."""
    state = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: state.now))
    return state


@pytest.mark.parametrize("kind", ["Inlining", "Passes"])
def test_a_timed_agent_plays_again_and_ends_on_its_best_result(started, clock):
    totals = []

    def playing(env):
        assert not env.actions
        while not env.done:
            random_walk(env, 1)
            totals.extend([env.total_reward] * (env.done or not env.must_finish))
        clock.now += 1

    timed(playing, 2.5)(started)
    assert clock.now == 3
    assert started.total_reward == max(totals) != min(totals)
    assert started.budget is None


@pytest.mark.parametrize("kind", ["Passes"])
def test_an_endless_search_is_stopped_and_its_lookaheads_count(started, clock):
    seen = {}

    def endless(env):
        for _ in range(1000):
            for name in env.action_names:
                try:
                    seen[name] = env.lookahead(name)
                except Exception:
                    pytest.fail("A search that catches failures would never stop.")
                clock.now += 1

    timed(endless, 5)(started)
    assert clock.now == 5
    assert started.state.actions == (max(seen, key=seen.get),)


@pytest.mark.parametrize(
    ("kind", "optimizer"),
    [
        ("Passes", es.MonteCarlo(sampling=es.Sampling(directions=8))),
        pytest.param("Inlining", es.TrustRegion(sampling=FEW), marks=SLOW),
        pytest.param("Eviction", es.Regression(sampling=FEW), marks=SLOW),
        pytest.param("GccOptions", es.MonteCarlo(sampling=es.Sampling(directions=5)), marks=SLOW),
    ],
)
def test_an_optimizer_plays_the_best_point_that_it_tried(started, optimizer):
    told = []

    class Watched:
        init, ask = optimizer.init, optimizer.ask

        def tell(self, state, batch, rewards):
            told.extend(reward for group in rewards for reward in group)
            return optimizer.tell(state, batch, rewards)

    idle = started.lookahead()
    optimize(Watched(), steps=2)(started)
    assert len(set(told)) > 1
    best = max(idle, max(told) * started.baseline.cost / 100)
    assert started.lookahead() == pytest.approx(best)
    assert started.must_finish or best > idle


@pytest.mark.parametrize("kind", ["Inlining"])
def test_simplifying_gives_losing_answers_back_to_the_compiler(started):
    started.step(1 - started.default_action())
    started.step(1 - started.default_action())
    started.finish()
    before = started.total_reward
    simplify(started)
    assert started.done
    assert started.total_reward >= 0 > before


@SLOW
def test_repeats_take_new_seeds_and_the_report_sums_them_up(make, tmp_path):
    env, path = make("Passes", modules=["median.cpp"], max_steps=2), tmp_path / "episodes.csv"
    evaluate_agent(env, random_walk, tmp_path, seed=1)
    (first,) = csv.DictReader(path.read_text().splitlines())
    # Earlier releases wrote only the columns up to `task`.
    old = list(first)[: list(first).index("task") + 1]
    with path.open("w") as file:
        csv.writer(file).writerows([old, [first[name] for name in old]])
    standing = evaluate_agent(env, random_walk, tmp_path, seed=1, repeats=3)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert rows[0] == first
    ratios = [int(row["baseline_bytes"]) / int(row["bytes"]) for row in rows]
    assert (standing.modules, standing.repeats) == (1, 3)
    assert standing.deviation == pytest.approx(statistics.stdev(ratios))
    assert standing.deviation > 0
    assert standing.bytes == round(statistics.fmean(int(row["bytes"]) for row in rows))
    env.reset()
    assert int(rows[2]["instructions"]) == env.step(rows[2]["actions"].split())[0].sum()
    counts = f"| {standing.baseline_instructions:,} → {standing.instructions:,} |"
    assert counts in (tmp_path / "report.md").read_text()
    limited = evaluate_agent(env, random_walk, tmp_path, seconds=0.2)
    assert (limited.agent, limited.problems) == ("random_walk in 0.2 s", 0)
