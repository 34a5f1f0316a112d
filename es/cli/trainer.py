"""Train an inlining policy on corpora. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

import json
import time
from functools import partial
from pathlib import Path

from absl import flags

from es.cli import inputs, pools
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.cli.training_flags import define_training_flags, load_configuration
from es.compiler.corpus import Module
from es.compiler.job import FailureKind, Job, Result
from es.compiler.toolchain import Toolchain, find_toolchain
from es.errors import InputError
from es.files import cache_directory
from es.policy.policy import Policy
from es.project.comparison import gain
from es.report.page import REPORT_FILE, Report, write_report
from es.report.progress import CompileProgress
from es.report.tensorboard import EventLog
from es.report.training_summary import TrainingSummary
from es.runs.baselines import BaselineCache
from es.runs.directory import read_metrics
from es.runs.reproducers import save_reproducer
from es.runs.runner import JobRunner
from es.training.run import POLICY_FILE, Budget, Training, TrainingRequest
from es.training.settings import TrainingSettings

_DEFAULT_COMPILES = 5000
_FEWEST_COMPILES = 10
_POOL_FLAGS = ("num_workers", "workers", "dask_scheduler")
_REPORT_INTERVAL_SECONDS = 30


def _define(values: flags.FlagValues) -> None:
    flags.DEFINE_list("train_corpora", None, "Corpus folders to learn from.", values)
    flags.DEFINE_string("output_path", None, "The run's folder.", values)
    flags.DEFINE_list(
        "eval_corpora", [], "Corpora that choose the best policy; by default, the same.", values
    )
    flags.DEFINE_integer("seed", 0, "A run is a function of its seed.", 0, flag_values=values)
    flags.DEFINE_integer(
        "max_compiles",
        None,
        f"Stop within this many compiles; {_DEFAULT_COMPILES:,} if no limit is given.",
        lower_bound=_FEWEST_COMPILES,
        flag_values=values,
    )
    flags.DEFINE_float("max_minutes", None, "Stop after about this long.", 0, flag_values=values)
    flags.DEFINE_string(
        "pretrained_policy_path", None, "Start from this policy, or from `pretrained`.", values
    )
    inputs.define_link_flag(values)
    inputs.define_clang_flag(values)
    inputs.define_json_flag(values)
    pools.define_pool_flags(values)
    define_training_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "train_corpora", "output_path")
    configuration = load_configuration(values)
    for line in configuration.notices:
        notice(line)
    if not any(name in values and values[name].value for name in _POOL_FLAGS):
        values["num_workers"].value = configuration.num_workers
    toolchain = find_toolchain(values.clang_path or configuration.clang_path)
    settings, out = configuration.settings, Path(values.output_path).expanduser()
    request = TrainingRequest(
        inputs.open_corpora(values.train_corpora, toolchain, settings.flag_edits),
        inputs.open_corpora(values.eval_corpora, toolchain, settings.flag_edits),
        settings,
        values.seed,
        out,
        _starting_policy(values.pretrained_policy_path, out),
        values.link_command,
        configuration.text,
    )
    if request.start:
        inputs.warn_of_mismatch(request.start, request.corpora)
        if request.start.network and settings.hidden_layers != TrainingSettings.hidden_layers:
            notice("The starting policy's own layers are kept, so fc_layer_params has no effect.")
    if values.link_command and len(request.eval_corpora or request.corpora) > 1:
        raise InputError("--link_command links one corpus. Name that one with --eval_corpora.")
    budget = Budget(values.max_compiles, values.max_minutes and 60 * values.max_minutes)
    if budget == Budget() and settings.total_steps is None:
        budget = Budget(_DEFAULT_COMPILES)

    with pools.open_pool(values, toolchain) as pool:
        cached = BaselineCache(pool, toolchain, cache_directory() / "baselines")
        runner = JobRunner(cached, values.request_deadline)
        runner.on_failure = partial(_note_failure, request.output_path, toolchain)
        with Training(request, toolchain, runner) as training:
            finished = _train(training, request, budget, runner)
            summary = _summary(training, request, finished)
    print(json.dumps(summary.to_json(), indent=1) if values.json else summary.text())
    return 0 if finished else INTERRUPTED


def _starting_policy(name: str | None, run: Path) -> Policy | None:
    start = inputs.starting_policy(name, run) if name else None
    if start and start.decisions:
        notice(f"Training changes only the network: the decisions by name in {name} are not used.")
    return start


def _note_failure(
    run: Path, toolchain: Toolchain, module: Module, job: Job, result: Result
) -> None:
    save_reproducer(run, toolchain, module, job, result)
    if result.failure and result.failure.kind is FailureKind.TIMEOUT:
        notice(f"{module.label}: {result.failure.message}")


def _train(training: Training, request: TrainingRequest, budget: Budget, runner: JobRunner) -> bool:
    """False if Ctrl-C stopped it."""
    out, reported = request.output_path, time.monotonic()
    if training.state:
        notice(f"Resuming {out} after step {training.state.step}.")
        if training.has_outgrown_its_samples(budget):
            notice(
                f"Its first budget fixed its samples at {training.state.survey.module_cap} "
                "modules. A new --output_path would use more, and probably gain more."
            )
    with (
        CompileProgress(budget.max_compiles, budget.max_seconds, training.compiles) as progress,
        EventLog(out / "tensorboard", read_metrics(out)) as events,
    ):
        runner.on_result = progress.advance
        try:
            for metrics in training.run(budget, with_thresholds=True):
                events.add(metrics)
                saved = gain(metrics["baseline_bytes"], metrics["best_bytes"])
                status = f"step {metrics['step']}, best so far saves {saved:.2%}"
                progress.set_status(status, metrics["compiles"])
                if time.monotonic() - reported > _REPORT_INTERVAL_SECONDS:
                    _write_report(training, out, finished=False)
                    reported = time.monotonic()
        except KeyboardInterrupt:
            if training.state is None:
                raise
            return False
    return True


def _write_report(training: Training, out: Path, finished: bool) -> None:
    assert training.state
    report = Report(
        "training",
        training.comparison(),
        read_metrics(out),
        policy=training.best_policy,
        policy_path=out / POLICY_FILE,
        observations=[training.state.observations],
        run_directory=out,
        finished=finished,
    )
    write_report(out / REPORT_FILE, report)


def _summary(training: Training, request: TrainingRequest, finished: bool) -> TrainingSummary:
    state = training.state
    assert state
    _write_report(training, request.output_path, finished)
    return TrainingSummary(
        training.comparison(),
        request.output_path / POLICY_FILE,
        corpora=[corpus.path for corpus in request.eval_corpora or request.corpora],
        held_out=bool(request.eval_corpora),
        steps=state.step,
        optimizer_steps=state.learner.step if state.learner else 0,
        compiles=training.compiles,
        failures=state.failures,
        idle_modules=state.survey.idle_modules,
        finished=finished,
        next_step_compiles=0 if state.step else training.next_step_compiles,
    )


def main() -> None:
    run_command(__doc__, _define, _run)
