"""Train a policy for inlining or register allocation. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from absl import flags

from es.cli.command import INTERRUPTED, run_command
from es.cli.training_flags import (
    define_run_flags,
    load_configuration,
    tell_notices,
    training_request,
)
from es.compilers.clang.toolchain import Toolchain
from es.config.syntax import Binding
from es.linkers.linker import is_elf_target
from es.optimizers.base import batch_size
from es.policy.policy import INLINING
from es.requests import inputs, pools
from es.requests.keywords import require
from es.runs.budget import Budget
from es.training.request import TrainingRequest
from es.training.settings import TrainingSettings
from es.workflows.train import train

_DEFAULT_COMPILES = 5000
_MANY_COMPILES = 100_000  # Hours, on one machine.


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "A run is a function of its seed.", 0, flag_values=values)
    limit = f"Stop within this many compiles; {_DEFAULT_COMPILES:,} if no limit is given."
    flags.DEFINE_integer("max_compiles", None, limit, lower_bound=10, flag_values=values)
    flags.DEFINE_float("max_minutes", None, "Stop after about this long.", 0, flag_values=values)
    keeping = "Keep the policy of each step, in OUTPUT_PATH/policies."
    flags.DEFINE_bool("keep_step_policies", False, keeping, values)
    saving = "End a run of PPO by writing saved_policy and saved_collect_policy."
    flags.DEFINE_bool("saved_models", True, saving, values)
    define_run_flags(values)


def _run(values: flags.FlagValues) -> int:
    request, budget, toolchain = requested(values)
    with pools.open_session(values, toolchain) as session:
        verdict = train(request, budget, session)
    inputs.print_verdict(verdict, values.json)
    return 0 if verdict.finished else INTERRUPTED


def requested(
    values: flags.FlagValues, overrides: Sequence[Binding] = ()
) -> tuple[TrainingRequest, Budget, Toolchain]:
    require(values, "train_corpora", "output_path")
    configuration = load_configuration(values, overrides=overrides)
    request, toolchain = training_request(values, configuration, values.seed)
    if request.settings.parts and not is_elf_target(request.corpora[0].modules[0].target):
        # Only ELF objects show the size of each part of a module.
        whole = load_configuration(values, overrides, whole_modules=True)
        request = replace(request, settings=whole.settings, config_text=whole.text)
    request = replace(
        request, keeps_step_policies=values.keep_step_policies, saves_models=values.saved_models
    )
    budget = Budget(values.max_compiles, values.max_minutes and 60 * values.max_minutes)
    if budget == Budget() and request.settings.total_steps is None:
        budget = Budget(_DEFAULT_COMPILES)
    tell_notices([configuration], list(_notices(request, budget)))
    if request.start:
        inputs.warn_of_mismatch(request.start, request.corpora)
    return request, budget, toolchain


def _notices(request: TrainingRequest, budget: Budget) -> Iterator[str]:
    settings, start, optimizer = request.settings, request.start, request.settings.optimizer
    points = batch_size(optimizer, optimizer.init(np.zeros(8)))
    compiles = (settings.total_steps or 0) * points * settings.modules_per_perturbation
    if budget == Budget() and compiles > _MANY_COMPILES:
        yield (
            f"These settings take over {compiles:,} compiles: to stop sooner, give --max_minutes "
            "or --max_compiles."
        )
    if start and start.decisions:
        yield "Training changes only the network: the decisions by name are not used."
    if (network := request.first_network) and settings.problem == INLINING:
        asked, kept = settings.hidden_layers, tuple(network.layers[:-1])
        if asked not in (kept, TrainingSettings.hidden_layers):
            yield "The starting policy's own layers are kept, so fc_layer_params has no effect."


def main() -> None:
    run_command(__doc__, define_flags, _run)
