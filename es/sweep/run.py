"""Runs a sweep's trials in stages, stops the poor ones, and writes their ranking."""

import json
import math
import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from es.config.load import Configuration
from es.config.syntax import Macro
from es.errors import InputError
from es.files import write_atomically
from es.runs.directory import CHECKPOINT_FILE, Checkpoint, RunDirectory
from es.sweep.search import TrialSearch
from es.sweep.space import Point, Range, Space

RESULTS_FILE = "sweep.json"
WINNER_FILE = "best.gin"
FORMAT_VERSION = 1


class Score(NamedTuple):
    """One run's linked validation bytes at the end of a stage."""

    best_bytes: int
    baseline_bytes: int
    compiles: int

    @property
    def gain(self) -> float:
        return 1 - self.best_bytes / self.baseline_bytes if self.baseline_bytes else 0.0


@dataclass(frozen=True)
class SeedRun:
    """The training of one trial with one seed, up to one stage's budget."""

    configuration: Configuration
    seed: int
    path: Path
    max_compiles: int


# Takes a run up to its budget. Between steps it asks whether to stop, and then returns None.
Train = Callable[[SeedRun, Callable[[], bool]], Score | None]


@dataclass(eq=False)
class SweepTrial:
    """One combination of settings, with the scores that it has reached so far."""

    name: str
    point: Point
    scores: list[dict[int, Score]] = field(default_factory=list)  # For each stage, by seed.
    stages_done: int = 0  # With every seed.
    stopped_early: bool = False

    @property
    def latest(self) -> list[Score]:
        done = self.scores[self.stages_done - 1] if self.stages_done else {}
        return [done[seed] for seed in sorted(done)]

    def mean_bytes(self, stage: int) -> float:
        return statistics.fmean(score.best_bytes for score in self.scores[stage].values())

    def standing(self) -> tuple[int, float]:
        """Lower is better. Bytes compare only among trials that had the same budget."""
        return -self.stages_done, self.mean_bytes(self.stages_done - 1) if self.stages_done else 0


@dataclass(frozen=True)
class SweepPlan:
    """The seeds and the budget that each trial of a sweep gets."""

    seeds: Sequence[int]
    max_compiles: int  # For each run.
    early_stopping: bool = True
    parallel_runs: int = 1

    def stages(self, earlier: Sequence[int] = ()) -> list[int]:
        """The budgets at which trials are compared. A larger budget adds a stage to a sweep."""
        if earlier and self.max_compiles < earlier[-1]:
            raise InputError(
                f"This sweep has run with --max_compiles {earlier[-1]}, and its budget can only "
                "grow. Give at least that, or choose another --output_path."
            )
        shares = (4, 2) if self.early_stopping and not earlier else ()
        early = (self.max_compiles // share for share in shares)
        return sorted({*earlier, *early, self.max_compiles} - {0})


class Sweep:
    """A set of trials that are trained in stages and ranked.

    Running it again skips what is on record, which is how it resumes.
    """

    def __init__(
        self,
        space: Space,
        search: TrialSearch,
        plan: SweepPlan,
        directory: RunDirectory,
        train: Train,
    ) -> None:
        self._space, self._search, self._plan = space, search, plan
        self._directory, self._train = directory, train
        self.output_path = directory.path
        saved = directory.resume()
        values = saved.values if saved else {"stages": [], "trials": []}
        self.stages = plan.stages(values["stages"])
        self.trials: list[SweepTrial] = []
        self.finished = False
        for stored in values["trials"]:
            trial = self._add(stored["point"])
            for scores, rows in zip(trial.scores, stored["scores"], strict=False):
                scores |= {seed: Score(*score) for seed, *score in rows}
            self._count_stages(trial)

    def ranking(self) -> list[SweepTrial]:
        return sorted(self.trials, key=SweepTrial.standing)

    def path(self, trial: SweepTrial, seed: int) -> Path:
        return self.output_path / trial.name / f"seed_{seed}"

    def configuration(self, trial: SweepTrial) -> Configuration:
        """A trial that has begun keeps the settings of its config.gin, for all its seeds."""
        folders = (self.path(trial, seed) for seed in self._plan.seeds)
        begun = next((folder for folder in folders if (folder / CHECKPOINT_FILE).exists()), None)
        return self._space.configuration(trial.point, begun)

    @property
    def compiles_done(self) -> int:
        """Those of the stages that each run has finished."""
        by_run = {
            (trial.name, seed): score.compiles
            for trial in self.trials
            for scores in trial.scores
            for seed, score in scores.items()
        }
        return sum(by_run.values())

    @property
    def compiles_left(self) -> int:
        """An estimate, in which each comparison that is still to come stops half the trials."""
        left, size = 0, self._search.cohort_size
        for start in () if self.finished else range(0, self._search.trials, size):
            cohort, count = (
                self.trials[start : start + size],
                min(size, self._search.trials - start),
            )
            for stage, (before, budget) in enumerate(pairwise([0, *self.stages])):
                if stage and self._plan.early_stopping:
                    if cohort and all(trial.stages_done >= stage for trial in cohort):
                        cohort = self._survivors(cohort, stage - 1, self.trials[: start + size])
                        count = len(cohort)
                    else:
                        count = min(count, max(math.ceil(count / 2), 2))
                made = sum(len(trial.scores[stage]) for trial in cohort)
                left += (budget - before) * max(count * len(self._plan.seeds) - made, 0)
        return left

    def run(
        self, out_of_time: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[SweepTrial, int]]:
        """Yields a trial and a stage's index whenever all its seeds have finished that stage."""
        start, size = 0, self._search.cohort_size
        while cohort := self._cohort(start, min(start + size, self._search.trials)):
            start += len(cohort)
            for stage in range(len(self.stages)):
                yield from self._run_stage(cohort, stage, out_of_time)
                if any(trial.stages_done <= stage for trial in cohort):
                    return
                if self._plan.early_stopping and stage + 1 < len(self.stages):
                    survivors = self._survivors(cohort, stage, self.trials[:start])
                    for trial in cohort:
                        trial.stopped_early = trial not in survivors
                    cohort = survivors
        self.finished = True

    def _cohort(self, start: int, end: int) -> list[SweepTrial]:
        if end > len(self.trials):
            standings = sorted(trial.standing() for trial in self.trials)
            history = [(t.point, float(standings.index(t.standing()))) for t in self.trials]
            for point in self._search.propose(history, end - len(self.trials)):
                self._add(point)
            self._save()
        return self.trials[start:end]

    def _survivors(
        self, cohort: list[SweepTrial], stage: int, so_far: list[SweepTrial]
    ) -> list[SweepTrial]:
        """The trials that are no worse than the median of all that reached this stage."""
        sizes = sorted(trial.mean_bytes(stage) for trial in so_far if trial.stages_done > stage)
        # The runner-up always goes on too, so that the winner is compared at its own budget.
        cut = max(statistics.median(sizes), *sizes[:2])
        return [t for t in cohort if t.mean_bytes(stage) <= cut or t.stages_done > stage + 1]

    def _run_stage(
        self, cohort: list[SweepTrial], stage: int, out_of_time: Callable[[], bool]
    ) -> Iterator[tuple[SweepTrial, int]]:
        due = [
            (t, seed) for t in cohort for seed in self._plan.seeds if seed not in t.scores[stage]
        ]
        runs = [
            SeedRun(self.configuration(t), seed, self.path(t, seed), self.stages[stage])
            for t, seed in due
        ]
        for index, score in self._train_all(runs, out_of_time):
            if score is not None:
                trial, seed = due[index]
                trial.scores[stage][seed] = score
                self._count_stages(trial)
                self._save()
                if trial.stages_done > stage:
                    yield trial, stage

    def _train_all(
        self, runs: list[SeedRun], out_of_time: Callable[[], bool]
    ) -> Iterator[tuple[int, Score | None]]:
        abandoned = threading.Event()

        def must_stop() -> bool:
            return abandoned.is_set() or out_of_time()

        def train(run: SeedRun) -> Score | None:
            return None if must_stop() else self._train(run, must_stop)

        if self._plan.parallel_runs == 1:
            # On this thread, Ctrl-C need not wait for the end of a step.
            yield from enumerate(map(train, runs))
            return
        with ThreadPoolExecutor(self._plan.parallel_runs) as threads:
            try:
                indexes = {threads.submit(train, run): index for index, run in enumerate(runs)}
                yield from ((indexes[done], done.result()) for done in as_completed(indexes))
            finally:
                abandoned.set()

    def _add(self, point: Point) -> SweepTrial:
        name = f"trial_{len(self.trials):03}"
        self.trials.append(SweepTrial(name, point, [{} for _ in self.stages]))
        return self.trials[-1]

    def _count_stages(self, trial: SweepTrial) -> None:
        trial.stages_done = sum(len(scores) == len(self._plan.seeds) for scores in trial.scores)

    def _save(self) -> None:
        trials = [
            {
                "point": trial.point,
                "scores": [[[seed, *s] for seed, s in each.items()] for each in trial.scores],
            }
            for trial in self.trials
        ]
        self._directory.save(Checkpoint({"stages": self.stages, "trials": trials}))


def write_results(sweep: Sweep, space: Space) -> dict[str, Any]:
    trials = [_row(sweep, space, trial) for trial in sweep.ranking()]
    winner = trials[0]["name"] if trials and trials[0]["runs"] else None
    summary = {
        "format_version": FORMAT_VERSION,
        "finished": sweep.finished,
        "winner": winner,
        "trials": trials,
    }
    if winner:
        text = sweep.configuration(sweep.ranking()[0]).text
        write_atomically(sweep.output_path / WINNER_FILE, text)
    write_atomically(sweep.output_path / RESULTS_FILE, json.dumps(summary, indent=1) + "\n")
    return summary


def _row(sweep: Sweep, space: Space, trial: SweepTrial) -> dict[str, Any]:
    scores, last = trial.latest, trial.stages_done - 1
    gains = [score.gain for score in scores]
    status = "stopped early" if trial.stopped_early else "unfinished"
    return {
        "name": trial.name,
        "settings": {
            name: _shown(value, isinstance(space.varied[name], Range))
            for name, value in space.values(trial.point).items()
        },
        "status": "finished" if trial.stages_done == len(sweep.stages) else status,
        "budget": sweep.stages[last] if scores else 0,
        "mean_bytes": trial.mean_bytes(last) if scores else None,
        "mean_gain": statistics.fmean(gains) if gains else None,
        "gain_deviation": statistics.stdev(gains) if len(gains) > 1 else None,
        "runs": [
            {"seed": seed, **score._asdict()}
            for seed, score in (sorted(trial.scores[last].items()) if scores else ())
        ],
    }


def _shown(value: Any, drawn: bool) -> str:
    if isinstance(value, Macro):
        return value.name.split(".")[-1]
    return f"{value:.3g}" if drawn and isinstance(value, float) else str(value)
