"""Train with many settings and seeds, rank them, and write the best as OUT/best.gin.

The same command again resumes.

Example:
  es_sweep --train_corpora corpus --output_path sweep --max_compiles 2000 \\
      --vary 'WarmStart.probes_per_round = [1, 2, 4]' \\
      --vary 'ActorDistributionNetwork.fc_layer_params = [(32,), (64, 64)]'
"""

import json

from es.cli.command import INTERRUPTED, command
from es.errors import InputError
from es.report.text import sweep_text
from es.requests import flags, pools
from es.requests.train import RUN_FLAGS, flag_overrides, tell_notices, training_request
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

_FLAGS = (
    flags.repeated(
        "vary",
        "A gin name, a macro or gin_files, with its values: 'NAME = [1, 2]'. Optuna also takes "
        "\"NAME = {'min': 0.01, 'max': 1.0, 'log': True}\". Repeat it for each name.",
    ),
    flags.listed("seeds", "Each trial runs once with each.", ["0", "1"]),
    flags.whole("max_compiles", "The budget of one trial with one seed.", 2000, least=10),
    flags.number("max_minutes", "Pause the whole sweep after about this long."),
    flags.choice("search", "How to choose trials.", ["grid", "optuna"], "grid"),
    flags.whole("trials", f"For Optuna; by default, {_OPTUNA_TRIALS}.", None, 1, MAX_TRIALS),
    flags.switch("early_stopping", "Drop the worse half at 1/4 and at 1/2 of the budget.", True),
    flags.whole(
        "parallel_runs", f"Runs at once; by default, one for {_SLOTS_PER_RUN} slots.", None, 1, 256
    ),
    *RUN_FLAGS,
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> int:
    values.require("train_corpora", "output_path", "vary")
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


def _carried_flags(values: flags.Values) -> list[str]:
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


def _search(values: flags.Values, space: Space) -> TrialSearch:
    if values.search == "optuna":
        return OptunaSearch(space, values.trials or _OPTUNA_TRIALS)
    if values.trials:
        raise InputError("A grid tries every combination. --trials goes with --search optuna.")
    return GridSearch(space)
