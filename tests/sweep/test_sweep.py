"""A sweep's decisions, on a formula that stands in for training. tests/cli has the real thing."""

import json
import math
import statistics

import pytest

from es.config.load import configure
from es.errors import InputError
from es.report.sweep_verdict import SweepVerdict, TrialResult
from es.report.text import sweep_text
from es.runs.directory import RunDirectory
from es.sweep.run import Score, Sweep, SweepPlan, write_results
from es.sweep.search import GridSearch, OptunaSearch
from es.sweep.space import Space, read_varied

STEP = "BlackboxLearnerConfig.step_size"
GRID = f"{STEP} = [1, 2, 4, 8, 16, 32, 64, 128]"


class Formula:
    """The best step size is 10. It can be interrupted at its nth run."""

    def __init__(self, interrupt_at=None):
        self.runs, self.interrupt_at = [], interrupt_at

    def __call__(self, run, must_stop):
        if len(self.runs) == self.interrupt_at:
            raise KeyboardInterrupt
        step = run.configuration.settings.optimizer.ascent.step_size
        self.runs.append((step, run.seed, run.max_compiles))
        size = 9000 + round(100 * abs(math.log2(step / 10))) - run.max_compiles + 20 * run.seed
        return Score(size, 10_000, run.max_compiles)


def ranking_text(summary):
    trials = list(map(TrialResult.from_row, summary["trials"]))
    return sweep_text(SweepVerdict(trials, summary["finished"]))


def sweep(path, train, varied=GRID, optuna_trials=None, out_of_time=lambda: False, **plan):
    space = Space(read_varied([varied]))
    search = OptunaSearch(space, optuna_trials) if optuna_trials else GridSearch(space)
    plan = SweepPlan(**{"seeds": (0, 1), "max_compiles": 400, **plan})
    with RunDirectory(path, {}) as directory:
        running = Sweep(space, search, plan, directory, train)
        list(running.run(out_of_time))
        return write_results(running, space)


def test_each_stage_halves_the_field_and_the_winner_is_written(tmp_path):
    summary = sweep(tmp_path, train := Formula())
    by_budget = {b: {step for step, _, budget in train.runs if budget == b} for b in (200, 400)}
    assert by_budget == {200: {4, 8, 16, 32}, 400: {8, 16}}
    assert len(train.runs) == 2 * (8 + 4 + 2)
    assert [row["settings"][STEP] for row in summary["trials"]][:4] == ["8", "16", "4", "32"]
    assert [row["status"] for row in summary["trials"]] == 2 * ["finished"] + 6 * ["stopped early"]
    best = summary["trials"][0]
    assert best["mean_bytes"] == 8642
    assert best["mean_gain"] == pytest.approx(0.1358)
    assert best["gain_deviation"] == pytest.approx(0.002 / math.sqrt(2))
    assert configure([str(tmp_path / "best.gin")]).settings.optimizer.ascent.step_size == 8
    assert json.loads((tmp_path / "sweep.json").read_text()) == summary
    assert ranking_text(summary).endswith("trial_003 wins, by more than the spread over seeds.")


@pytest.mark.parametrize(
    ("varied", "seeds", "verdict"),
    [
        (f"{STEP} = [10, 10.5]", (0, 1), "within the spread"),
        (f"{STEP} = [10, 20]", (0,), "on one seed"),
        ("Training.validate_every = [1, 2]", (0,), "ties with"),
        (f"{STEP} = [1e8, 1e9]", (0,), "No trial beat the compiler"),
    ],
)
def test_the_verdict_claims_no_more_than_was_measured(tmp_path, varied, seeds, verdict):
    assert verdict in ranking_text(
        sweep(tmp_path, Formula(), varied, seeds=seeds, max_compiles=800)
    )


def test_without_early_stopping_each_run_is_made_once_in_full(tmp_path):
    sweep(tmp_path, train := Formula(), early_stopping=False)
    assert [budget for *_, budget in train.runs] == [400] * 16


@pytest.mark.parametrize(("early_stopping", "total"), [(True, 3200), (False, 6400)])
def test_the_total_is_known_from_the_start_and_after_a_resume(tmp_path, early_stopping, total):
    space, totals = Space(read_varied([GRID])), set()
    for _ in range(17):
        with RunDirectory(tmp_path, {}) as directory:
            plan = SweepPlan((0, 1), 400, early_stopping)
            running = Sweep(space, GridSearch(space), plan, directory, Formula())
            totals.add(running.compiles_done + running.compiles_left)
            next(running.run(), None)
    assert (totals, running.compiles_done) == ({total}, total)


def test_runs_side_by_side_give_the_same_ranking(tmp_path):
    assert sweep(tmp_path / "a", Formula(), parallel_runs=3) == sweep(tmp_path / "b", Formula())


def test_an_interrupted_sweep_repeats_no_run(tmp_path):
    expected, runs = sweep(tmp_path / "alone", alone := Formula()), []
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path / "out", train := Formula(interrupt_at=5))
        runs += train.runs
    train = Formula()
    assert sweep(tmp_path / "out", train) == expected
    assert runs + train.runs == alone.runs


def test_a_sweep_out_of_time_says_so(tmp_path):
    train = Formula()
    summary = sweep(tmp_path, train, out_of_time=lambda: len(train.runs) == 3)
    assert (summary["finished"], summary["winner"]) == (False, "trial_000")
    assert "unfinished" in ranking_text(summary)


def test_a_larger_budget_extends_the_leaders_and_a_smaller_is_refused(tmp_path):
    sweep(tmp_path, Formula())
    summary = sweep(tmp_path, train := Formula(), max_compiles=900)
    assert train.runs == [(8, 0, 900), (8, 1, 900), (16, 0, 900), (16, 1, 900)]
    assert summary["trials"][0]["budget"] == 900
    with pytest.raises(InputError, match="can only grow"):
        sweep(tmp_path, Formula())


@pytest.mark.slow
def test_optuna_closes_in_and_resumes_exactly(tmp_path):
    pytest.importorskip("optuna")
    options = {"varied": f"{STEP} = {{'min': 1e-3, 'max': 1e3, 'log': True}}", "optuna_trials": 40}
    summary = sweep(tmp_path / "alone", train := Formula(), **options)
    misses = [
        abs(math.log10(s / 10)) for s, seed, budget in train.runs if (seed, budget) == (0, 100)
    ]
    assert len(misses) == 40
    assert statistics.median(misses[20:]) < 0.75  # Random search has 1.5.
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path / "out", Formula(interrupt_at=41), **options)
    assert sweep(tmp_path / "out", Formula(), **options) == summary


@pytest.mark.slow
def test_optuna_ends_when_every_point_was_tried(tmp_path):
    pytest.importorskip("optuna")
    summary = sweep(tmp_path, Formula(), f"{STEP} = [1, 2, 3, 4, 5]", optuna_trials=20)
    assert summary["finished"]
    assert [row["settings"][STEP] for row in summary["trials"]] == ["5", "4", "3", "2", "1"]


def test_points_with_the_same_settings_are_one_trial():
    space = Space(read_varied(["gin_files = ['regression', 'trust_region']", f"{STEP} = [1, 2]"]))
    kinds = [type(space.configuration(p).settings.optimizer).__name__ for p in space.grid()]
    assert kinds == ["Regression", "Regression", "TrustRegion"]


def test_a_macro_can_be_varied():
    space = Space(read_varied(["N = [3, 5]"]), bindings=["N = 1", "WarmStart.rounds = %N"])
    assert [space.configuration(p).settings.warm_start.rounds for p in space.grid()] == [3, 5]


@pytest.mark.parametrize(
    ("varied", "message"),
    [
        ([f"{STEP} = 0.1"], "square brackets"),
        ([f"{STEP} = []"], "square brackets"),
        ([f"{STEP} = [0.1, -1]"], "--vary: .*step_size is -1"),
        ([f"{STEP} = {{'min': 2, 'max': 1}}"], "rising range"),
        ([f"{STEP} = {{'min': 1, 'max': 2}}"], "--search optuna"),
        ([f"{STEP} = [1]", f"{STEP} = [2]"], "twice"),
        (["BlackboxLearnerConfig.stepsize = [1]"], f"Did you mean {STEP}"),
        (["step_size = [1]"], f"Did you mean {STEP}"),
        (["train.additional_compilation_flags = [(), ('-g',)]"], "same modules"),
        ([f"{n} = {list(range(1, 41))}" for n in (STEP, "WarmStart.rounds")], "1,600 points"),
    ],
)
def test_a_bad_space_is_refused_before_any_compile(varied, message):
    with pytest.raises(InputError, match=message):
        space = Space(read_varied(varied))
        space.probes()
        space.grid()
