"""Train with many settings and seeds, rank them, and write the best as OUT/best.gin.

The same command again resumes.

Example:
  es_sweep --train_corpora corpus --output_path sweep --max_compiles 2000 \\
      --vary 'WarmStart.probes_per_round = [1, 2, 4]' \\
      --vary 'ActorDistributionNetwork.fc_layer_params = [(32,), (64, 64)]'
"""

import json
from functools import partial

from absl import flags

from es.cli.command import INTERRUPTED, run_command
from es.errors import InputError
from es.report.text import sweep_text
from es.requests import pools
from es.requests.keywords import require
from es.requests.train import define_run_flags, flag_overrides, tell_notices, training_request
from es.sweep.run import SweepPlan
from es.sweep.search import GridSearch, OptunaSearch, TrialSearch
from es.sweep.space import MAX_TRIALS, Space, read_varied
from es.workflows.sweep import SweepRequest, run_sweep

_CARRIED_FLAGS = (
    "train_corpora",
    "eval_corpora",
    "pretrained_policy_path",
    "base_policy",
    "link_command",
    "size_command",
    "clang_path",
)
_OPTUNA_TRIALS = 20
_SLOTS_PER_RUN = 32  # About the jobs that one step has to hand out.


def _define(values: flags.FlagValues) -> None:
    define_integer = partial(flags.DEFINE_integer, flag_values=values)
    flags.DEFINE_multi_string(
        "vary",
        [],
        "A gin name, a macro or gin_files, with its values: 'NAME = [1, 2]'. Optuna also takes "
        "\"NAME = {'min': 0.01, 'max': 1.0, 'log': True}\". Repeat it for each name.",
        values,
    )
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
    define_run_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "train_corpora", "output_path", "vary")
    varied, seeds = read_varied(values.vary), _seeds(values.seeds)
    space = Space(varied, values.gin_files, values.gin_bindings, flag_overrides(values))
    probes = space.probes()
    tell_notices(probes)
    search = _search(values, space)
    common, toolchain = training_request(values, probes[0], seeds[0])
    with pools.open_session(values, toolchain) as session:
        at_once = values.parallel_runs or max(session.pool.slots // _SLOTS_PER_RUN, 1)
        request = SweepRequest(
            common=common,
            space=space,
            search=search,
            plan=SweepPlan(seeds, values.max_compiles, values.early_stopping, at_once),
            max_seconds=None if values.max_minutes is None else 60 * values.max_minutes,
            trainer_flags=_carried_flags(values),
        )
        verdict, interrupted = run_sweep(request, session)
    print(json.dumps(verdict.results, indent=1) if values.json else sweep_text(verdict))
    return INTERRUPTED if interrupted else 0


def _carried_flags(values: flags.FlagValues) -> list[str]:
    """A gin file holds neither the corpora nor the starting policy."""
    words = []
    for name in _CARRIED_FLAGS:
        if given := values[name].value:
            words += [f"--{name}", ",".join(given) if isinstance(given, list) else given]
    return words


def _seeds(given: list[str]) -> list[int]:
    if not given or not all(seed.isdecimal() and len(seed) < 19 for seed in given):
        raise InputError("--seeds takes whole numbers from 0, as in 0,1,2.")
    return sorted(set(map(int, given)))


def _search(values: flags.FlagValues, space: Space) -> TrialSearch:
    if values.search == "optuna":
        return OptunaSearch(space, values.trials or _OPTUNA_TRIALS)
    if values.trials:
        raise InputError("A grid tries every combination. --trials goes with --search optuna.")
    return GridSearch(space)


def main() -> None:
    run_command(__doc__, _define, _run)
