"""A sweep as many ordinary training runs on one pool, with its progress, report and verdict."""

import hashlib
import itertools
import math
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from es.compilers.base import Compiler
from es.config.load import Configuration
from es.report.blocks import Advice, Snippet, Text, counted
from es.report.content import Report
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, write_report
from es.report.sweep_verdict import SweepVerdict, TrialResult
from es.runs.budget import Budget
from es.runs.cache import with_cache
from es.runs.directory import RunDirectory, read_metrics, stored_identity
from es.search.guess.program import WholeProgram
from es.sweep.run import RESULTS_FILE, WINNER_FILE, Score, SeedRun, Sweep, SweepPlan, write_results
from es.sweep.search import TrialSearch
from es.sweep.space import Space
from es.training.migration import migrated_identity
from es.training.program.request import ProgramRequest
from es.training.request import TrainingRequest
from es.training.run import Training
from es.workflows.program_policy import program_training
from es.workflows.programs import opened_programs
from es.workflows.session import Session


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """The settings to try, how to choose among them, and what all their runs share."""

    common: TrainingRequest
    space: Space
    search: TrialSearch
    plan: SweepPlan
    max_seconds: float | None = None
    trainer_flags: Sequence[str] = ()  # What es_trainer needs beside the winner's gin file.

    def identity(self, toolchain: Compiler) -> dict[str, Any]:
        """What a resume may not change. Each run's own folder records its settings."""
        space, of_runs = self.space, self.common.identity(toolchain)
        asked = "".join(configuration.asked for configuration in space.probes())
        varying = ("kind of run", "seed", "network", "setting ")
        return {
            "kind of run": "sweep",
            "--vary": [f"{name} = {options!r}" for name, options in space.varied.items()],
            "--search": self.search.name,
            "--seeds": sorted(self.plan.seeds),
            "--early_stopping": self.plan.early_stopping,
            **{key: value for key, value in of_runs.items() if not key.startswith(varying)},
            "set of gin settings": hashlib.sha256(ascii(asked).encode()).hexdigest()[:12],
        }


def run_sweep(request: SweepRequest, session: Session) -> tuple[SweepVerdict, bool]:
    """Starts or resumes the sweep. Returns its verdict, and whether Ctrl-C stopped it."""
    out, published = request.common.output_path, time.monotonic()
    deadline = published + (math.inf if request.max_seconds is None else request.max_seconds)
    identity, writes = request.identity(session.toolchain), [WINNER_FILE, RESULTS_FILE]
    with (
        RunDirectory(out, identity, migrated_identity, writes) as directory,
        _trainer(request, session) as train,
    ):
        sweep = Sweep(request.space, request.search, request.plan, directory, train)
        if sweep.trials:
            _require_same_settings(sweep, request, session.toolchain)
            session.say(f"Resuming {out}.")
        _start_progress(sweep, request, session)
        try:
            for trial, stage in sweep.run(lambda: time.monotonic() >= deadline):
                session.progress.set_total(_total(sweep, request.plan, session.progress.done))
                gains = ", ".join(f"{score.gain:.2%}" for score in trial.latest)
                session.say(f"{trial.name} saves {gains} within {sweep.stages[stage]:,} compiles")
                if time.monotonic() - published > REPORT_INTERVAL_SECONDS:
                    _publish(sweep, request)
                    published = time.monotonic()
        except KeyboardInterrupt:
            return _publish(sweep, request), True
        return _publish(sweep, request), False


def _start_progress(sweep: Sweep, request: SweepRequest, session: Session) -> None:
    done, left = sweep.compiles_done, sweep.compiles_left
    trials, seeds = (
        counted(request.search.trials, "trial"),
        counted(len(request.plan.seeds), "seed"),
    )
    if left:
        session.say(f"{trials} with {seeds}: about {left:,} {'more ' * bool(done)}compiles.")
    session.progress.start(done + left, request.max_seconds, done)


def _total(sweep: Sweep, plan: SweepPlan, counted_so_far: int) -> int:
    """The count on display also holds runs under way, and what a run repeats when it goes on."""
    left, under_way = sweep.compiles_left, (plan.parallel_runs - 1) * plan.max_compiles
    return max(sweep.compiles_done + left, counted_so_far + max(left - under_way, 0))


@contextmanager
def _trainer(
    request: SweepRequest, session: Session
) -> Iterator[Callable[[SeedRun, Callable[[], bool]], Score | None]]:
    """What trains one run. Whole programs are opened once, and serve all runs."""
    session = replace(session, pool=with_cache(session.pool, session.toolchain, for_sweep=True))
    if not isinstance(common := request.common, ProgramRequest):
        yield partial(_train, request, session)
        return
    sources = [*common.programs, *common.eval_programs]
    with opened_programs(sources, common.allow, session) as programs:
        yield partial(_train_on_programs, request, session, programs)


def _train_on_programs(
    request: SweepRequest,
    session: Session,
    programs: Sequence[WholeProgram],
    run: SeedRun,
    must_stop: Callable[[], bool],
) -> Score | None:
    own = _run_request(request, run.configuration, run.seed, run.path)
    assert isinstance(own, ProgramRequest)
    with program_training(own, programs, session) as training:
        if any(must_stop() for _ in training.run(Budget(run.max_compiles))):
            return None
        training.finish()
        return Score(sum(training.best.sizes), training.baseline_bytes, training.compiles)


def _run_request(
    request: SweepRequest, configuration: Configuration, seed: int, folder: Path
) -> TrainingRequest:
    settings, text = configuration.settings, configuration.text
    return replace(
        request.common, settings=settings, config_text=text, seed=seed, output_path=folder
    )


def _require_same_settings(sweep: Sweep, request: SweepRequest, toolchain: Compiler) -> None:
    """Checks finished runs too, since best.gin may be written for any of them."""
    for trial, seed in itertools.product(sweep.trials, request.plan.seeds):
        if stored := stored_identity(folder := sweep.path(trial, seed)):
            run = _run_request(request, sweep.configuration(trial), seed, folder)
            run.directory(toolchain).require_same_run(stored)


def _train(
    request: SweepRequest, session: Session, run: SeedRun, must_stop: Callable[[], bool]
) -> Score | None:
    own = _run_request(request, run.configuration, run.seed, run.path)
    with Training(own, session.toolchain, replace(session, folder=run.path).runner) as training:
        # A run sizes its samples by the first budget it sees, so show it the whole one.
        if training.state is None:
            list(training.run(Budget(request.plan.max_compiles, max_seconds=0)))
        for _ in training.run(Budget(run.max_compiles)):
            if must_stop():
                return None
        return Score(
            training.started.best_bytes, training.started.baseline_bytes, training.compiles
        )


def _publish(sweep: Sweep, request: SweepRequest) -> SweepVerdict:
    results = write_results(sweep, request.space)
    trials = [
        TrialResult.from_row(row, [read_metrics(sweep.path(trial, r["seed"])) for r in row["runs"]])
        for trial, row in zip(sweep.ranking(), results["trials"], strict=True)
    ]
    steps: list[Advice] = []
    if results["winner"]:
        seen = "--eval_corpora" if request.common.eval_corpora else "the corpora trained on"
        gin_file = str(sweep.output_path / WINNER_FILE)
        words = ["es_trainer", "--gin_files", gin_file, "--output_path", "run"]
        steps = [
            Text(f"Bytes are of the validation modules, drawn from {seen}."),
            Snippet(
                f"Train with the settings of {results['winner']}",
                shlex.join([*words, *request.trainer_flags]),
            ),
        ]
    verdict = SweepVerdict(trials, sweep.finished, steps, results)
    write_report(sweep.output_path / REPORT_FILE, Report("sweep", sweep=verdict))
    return verdict
