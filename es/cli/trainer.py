"""Train an inlining policy on corpora. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

from absl import flags

from es.cli import inputs, pools
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.cli.training_flags import define_run_flags, load_configuration, training_request
from es.runs.budget import Budget
from es.training.settings import TrainingSettings
from es.workflows.train import train

_DEFAULT_COMPILES = 5000


def _define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "A run is a function of its seed.", 0, flag_values=values)
    limit = f"Stop within this many compiles; {_DEFAULT_COMPILES:,} if no limit is given."
    flags.DEFINE_integer("max_compiles", None, limit, lower_bound=10, flag_values=values)
    flags.DEFINE_float("max_minutes", None, "Stop after about this long.", 0, flag_values=values)
    define_run_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "train_corpora", "output_path")
    configuration = load_configuration(values)
    for line in configuration.notices:
        notice(line)
    request, toolchain = training_request(values, configuration, values.seed)
    if start := request.start:
        inputs.warn_of_mismatch(start, request.corpora)
        if start.decisions:
            notice("Training changes only the network: the decisions by name are not used.")
        if start.network and request.settings.hidden_layers != TrainingSettings.hidden_layers:
            notice("The starting policy's own layers are kept, so fc_layer_params has no effect.")
    budget = Budget(values.max_compiles, values.max_minutes and 60 * values.max_minutes)
    if budget == Budget() and request.settings.total_steps is None:
        budget = Budget(_DEFAULT_COMPILES)
    with pools.open_session(values, toolchain) as session:
        verdict = train(request, budget, session)
    inputs.print_verdict(verdict, values.json)
    return 0 if verdict.finished else INTERRUPTED


def main() -> None:
    run_command(__doc__, _define, _run)
