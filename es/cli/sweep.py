"""Train with many settings and seeds, rank them, and write the best as OUT/best.gin.

The same command again resumes.

Example:
  es_sweep --train_corpora corpus --output_path sweep --max_compiles 2000 \\
      --vary 'BlackboxLearnerConfig.precision_parameter = [0.05, 0.1, 0.2]' \\
      --vary 'ActorDistributionNetwork.fc_layer_params = [(32,), (64, 64)]'
"""

import json
import math
import shlex
import time
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from es.cli import inputs, pools
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.cli.training_flags import define_training_flags, flag_overrides, held_to_cores
from es.compiler.toolchain import find_toolchain
from es.errors import InputError
from es.files import cache_directory
from es.report.page import REPORT_FILE, Report, Trial, write_report
from es.report.progress import CompileProgress
from es.runs.baselines import BaselineCache
from es.runs.directory import RunDirectory, read_metrics
from es.runs.reproducers import save_reproducer
from es.runs.runner import JobRunner
from es.sweep.results import WINNER_FILE, ranking_text, write_results
from es.sweep.run import Plan, Run, Sweep
from es.sweep.search import GridSearch, OptunaSearch, Search
from es.sweep.space import MAX_TRIALS, Space, read_varied
from es.sweep.training import RunTrainer, sweep_identity
from es.training.run import POLICY_FILE, TrainingRequest

_CARRIED_FLAGS = (
    "train_corpora",
    "eval_corpora",
    "pretrained_policy_path",
    "link_command",
    "clang_path",
)
_OPTUNA_TRIALS = 20
_SLOTS_PER_RUN = 32  # About the jobs that one step has to hand out.
_REPORT_INTERVAL_SECONDS = 30


def _define(values: flags.FlagValues) -> None:
    define_integer = partial(flags.DEFINE_integer, flag_values=values)
    flags.DEFINE_list("train_corpora", None, "Corpus folders to learn from.", values)
    flags.DEFINE_string("output_path", None, "The sweep's folder.", values)
    flags.DEFINE_multi_string(
        "vary",
        [],
        "A gin name, a macro or gin_files, with its values: 'NAME = [1, 2]'. Optuna also takes "
        "\"NAME = {'min': 0.01, 'max': 1.0, 'log': True}\". Repeat it for each name.",
        values,
    )
    flags.DEFINE_list("eval_corpora", [], "Corpora that rank trials; by default, the same.", values)
    flags.DEFINE_list("seeds", ["0", "1"], "Each trial runs once with each.", values)
    define_integer("max_compiles", 2000, "The budget of one trial with one seed.", 10)
    flags.DEFINE_float(
        "max_minutes", None, "Pause the whole sweep after about this long.", 0, flag_values=values
    )
    flags.DEFINE_enum("search", "grid", ["grid", "optuna"], "How to choose trials.", values)
    define_integer("trials", None, f"For Optuna; by default, {_OPTUNA_TRIALS}.", 1, MAX_TRIALS)
    flags.DEFINE_bool(
        "early_stopping", True, "Drop the worse half at 1/4 and at 1/2 of the budget.", values
    )
    define_integer(
        "parallel_runs", None, f"Runs at once; by default, one for {_SLOTS_PER_RUN} slots.", 1, 256
    )
    flags.DEFINE_string("pretrained_policy_path", None, "Start every trial from this.", values)
    inputs.define_link_flag(values)
    inputs.define_clang_flag(values)
    inputs.define_json_flag(values)
    pools.define_pool_flags(values)
    define_training_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "train_corpora", "output_path", "vary")
    varied, seeds = read_varied(values.vary), _seeds(values.seeds)
    space = Space(varied, values.gin_files, values.gin_bindings, flag_overrides(values))
    probes = [held_to_cores(probe) for probe in space.probes()]
    for line in dict.fromkeys(line for probe in probes for line in probe.notices):
        notice(line)
    search, first = _search(values, space), probes[0]
    if not (values.num_workers or values.workers or values.dask_scheduler):
        values["num_workers"].value = first.num_workers
    toolchain = find_toolchain(values.clang_path or first.clang_path)
    edits, start = first.settings.flag_edits, values.pretrained_policy_path
    out = Path(values.output_path).expanduser()
    common = TrainingRequest(
        inputs.open_corpora(values.train_corpora, toolchain, edits),
        inputs.open_corpora(values.eval_corpora, toolchain, edits),
        first.settings,
        seeds[0],
        out,
        inputs.starting_policy(start, out) if start else None,
        values.link_command,
    )
    if values.link_command and len(common.eval_corpora or common.corpora) > 1:
        raise InputError("--link_command links one corpus. Name that one with --eval_corpora.")
    seconds = None if values.max_minutes is None else 60 * values.max_minutes

    with pools.open_pool(values, toolchain) as pool, CompileProgress(None, seconds) as progress:
        cached = BaselineCache(pool, toolchain, cache_directory() / "baselines")

        def runner_for(run: Run) -> JobRunner:
            on_failure = partial(save_reproducer, run.path, toolchain)
            return JobRunner(cached, values.request_deadline, progress.advance, on_failure)

        at_once = values.parallel_runs or max(pool.slots // _SLOTS_PER_RUN, 1)
        plan = Plan(seeds, values.max_compiles, values.early_stopping, at_once)
        identity = sweep_identity(common, toolchain, space, search, plan)
        with RunDirectory(common.output_path, identity) as directory:
            train = RunTrainer(common, toolchain, runner_for, plan.max_compiles)
            sweep = Sweep(space, search, plan, directory, train)
            interrupted = _advance(sweep, space, progress, seconds)
            summary = _publish(sweep, space)
    print(json.dumps(summary, indent=1) if values.json else ranking_text(summary))
    if summary["winner"] and not values.json:
        seen = "--eval_corpora" if common.eval_corpora else "the corpora trained on"
        print(f"Bytes are of the validation modules, drawn from {seen}.")
        print(f"Train with its settings:\n  {_training_command(values, sweep.output_path)}")
    return INTERRUPTED if interrupted else 0


def _training_command(values: flags.FlagValues, out: Path) -> str:
    """A gin file holds neither the corpora nor the starting policy."""
    words = ["es_trainer", "--gin_files", str(out / WINNER_FILE), "--output_path", "run"]
    for name in _CARRIED_FLAGS:
        if given := values[name].value:
            words += [f"--{name}", ",".join(given) if isinstance(given, list) else given]
    return shlex.join(words)


def _seeds(given: list[str]) -> list[int]:
    if not given or not all(seed.isdecimal() and len(seed) < 19 for seed in given):
        raise InputError("--seeds takes whole numbers from 0, as in 0,1,2.")
    return sorted(set(map(int, given)))


def _search(values: flags.FlagValues, space: Space) -> Search:
    if values.search == "optuna":
        return OptunaSearch(space, values.trials or _OPTUNA_TRIALS)
    if values.trials:
        raise InputError("A grid tries every combination. --trials goes with --search optuna.")
    return GridSearch(space)


def _advance(sweep: Sweep, space: Space, progress: CompileProgress, seconds: float | None) -> bool:
    """True if Ctrl-C stopped it."""
    published = time.monotonic()
    deadline = published + (math.inf if seconds is None else seconds)
    if sweep.trials:
        progress.say(f"Resuming {sweep.output_path}.")
    try:
        for trial, stage in sweep.run(lambda: time.monotonic() >= deadline):
            gains = ", ".join(f"{score.gain:.2%}" for score in trial.latest)
            progress.say(f"{trial.name} saves {gains} within {sweep.stages[stage]:,} compiles")
            if time.monotonic() - published > _REPORT_INTERVAL_SECONDS:
                _publish(sweep, space)
                published = time.monotonic()
    except KeyboardInterrupt:
        return True
    return False


def _publish(sweep: Sweep, space: Space) -> dict[str, Any]:
    summary = write_results(sweep, space)
    trials = [
        Trial(
            row["name"],
            row["settings"],
            [score.gain for score in trial.latest],
            [read_metrics(sweep.path(trial, run["seed"])) for run in row["runs"]],
            "" if row["status"] == "finished" else row["status"],
        )
        for trial, row in zip(sweep.ranking(), summary["trials"], strict=True)
    ]
    best = None
    if summary["winner"]:
        winner = sweep.ranking()[0]
        scores = winner.scores[winner.stages_done - 1]
        best = sweep.path(winner, max(sorted(scores), key=lambda s: scores[s].gain)) / POLICY_FILE
    report = Report("sweep", trials=trials, policy_path=best, finished=sweep.finished)
    write_report(sweep.output_path / REPORT_FILE, report)
    return summary


def main() -> None:
    run_command(__doc__, _define, _run)
