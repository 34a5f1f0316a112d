"""A sweep as many ordinary training runs on one pool, with its progress, report and verdict."""

import hashlib
import math
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from es.compilers.base import Compiler
from es.report.blocks import Advice, Snippet, Text
from es.report.content import Report
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, write_report
from es.report.sweep_verdict import SweepVerdict, TrialResult
from es.runs.budget import Budget
from es.runs.cache import with_cache
from es.runs.directory import RunDirectory, read_metrics
from es.sweep.results import WINNER_FILE, write_results
from es.sweep.run import Score, SeedRun, Sweep, SweepPlan
from es.sweep.search import TrialSearch
from es.sweep.space import Space
from es.training.request import TrainingRequest, settings_identity
from es.training.run import Training
from es.training.settings import TrainingSettings
from es.workflows.session import Session

_LATER_SETTINGS = {
    *("perturbation_scale_epsilon", "problem", "method", "ppo"),
    *("parts", "steps_per_round", "first_stride", "choices_by_name"),
}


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
        """What a resume may not change."""
        common, space = self.common, self.space
        every = [replace(common, settings=c.settings).identity(toolchain) for c in space.probes()]
        first = {k: v for k, v in every[0].items() if k not in ("kind of run", "seed")}
        every = list(map(_as_the_first_release_had_it, every))
        return {
            "kind of run": "sweep",
            "--vary": [f"{name} = {options!r}" for name, options in space.varied.items()],
            "--search": self.search.name,
            "--seeds": sorted(self.plan.seeds),
            "--early_stopping": self.plan.early_stopping,
            **first,
            "set of gin files": hashlib.sha256(repr(every).encode()).hexdigest()[:12],
        }


def _as_the_first_release_had_it(identity: dict[str, Any]) -> dict[str, Any]:
    """Without the later settings that change nothing, so that its sweeps keep their digests."""
    usual = settings_identity(TrainingSettings())
    later = [key for key in usual if key.removeprefix("setting ").split(".")[0] in _LATER_SETTINGS]
    return {key: v for key, v in identity.items() if key not in later or v != usual[key]}


def run_sweep(request: SweepRequest, session: Session) -> tuple[SweepVerdict, bool]:
    """Starts or resumes the sweep. Returns its verdict, and whether Ctrl-C stopped it."""
    out, published = request.common.output_path, time.monotonic()
    deadline = published + (math.inf if request.max_seconds is None else request.max_seconds)
    session.progress.start(None, request.max_seconds)
    with RunDirectory(out, request.identity(session.toolchain)) as directory:
        pool = with_cache(session.pool, session.toolchain, for_sweep=True)
        train = partial(_train, request, replace(session, pool=pool))
        sweep = Sweep(request.space, request.search, request.plan, directory, train)
        if sweep.trials:
            session.say(f"Resuming {out}.")
        try:
            for trial, stage in sweep.run(lambda: time.monotonic() >= deadline):
                gains = ", ".join(f"{score.gain:.2%}" for score in trial.latest)
                session.say(f"{trial.name} saves {gains} within {sweep.stages[stage]:,} compiles")
                if time.monotonic() - published > REPORT_INTERVAL_SECONDS:
                    _publish(sweep, request)
                    published = time.monotonic()
        except KeyboardInterrupt:
            return _publish(sweep, request), True
        return _publish(sweep, request), False


def _train(
    request: SweepRequest, session: Session, run: SeedRun, must_stop: Callable[[], bool]
) -> Score | None:
    own = replace(
        request.common,
        settings=run.configuration.settings,
        config_text=run.configuration.text,
        seed=run.seed,
        output_path=run.path,
    )
    with Training(own, session.toolchain, replace(session, folder=run.path).runner) as training:
        # A run sizes its samples by the first budget it sees, so show it the whole one.
        if training.state is None:
            list(training.run(Budget(request.plan.max_compiles, max_seconds=0)))
        for _ in training.run(Budget(run.max_compiles)):
            if must_stop():
                return None
        return Score(training.best_bytes, training.baseline_bytes, training.compiles)


def _publish(sweep: Sweep, request: SweepRequest) -> SweepVerdict:
    results = write_results(sweep, request.space)
    trials = [
        replace(
            TrialResult.from_row(row),
            curves=[read_metrics(sweep.path(trial, run["seed"])) for run in row["runs"]],
        )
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
