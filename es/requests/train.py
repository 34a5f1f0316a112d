"""The flags of es_trainer and es_sweep, ml-compiler-opt's included, and the request they make."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_type_hints

import numpy as np

from es.compilers.base import Compiler
from es.compilers.clang.toolchain import find_toolchain
from es.config.load import Configuration, configure
from es.config.syntax import Binding, bundled_names
from es.distributed.local import usable_cores
from es.errors import InputError
from es.linkers.linker import is_elf_target
from es.optimizers import TrustRegion
from es.optimizers.base import batch_size
from es.policy.names import Decisions
from es.policy.policy import INLINING, PROBLEMS, Policy
from es.policy.program import PROGRAM
from es.requests import flags, inputs, pools
from es.requests.keywords import notice
from es.requests.programs import open_programs, policy_for
from es.runs.budget import Budget
from es.safety.violation import LIFTABLE_RULES
from es.ship.policies import load_policy
from es.training.program.request import ProgramRequest
from es.training.request import TrainingRequest
from es.training.settings import TrainingSettings

# Each flag is another way to set one gin name.
_GRADIENT_FLAGS = {
    "grad_type": ("TrustRegion.grad_type", "The trust region's gradient: mc or regression."),
    "grad_reg_type": ("Regression.method", "The regression: ridge, lasso or linear."),
    "grad_reg_alpha": ("Regression.alpha", "The penalty of ridge and lasso."),
}
_TRUST_REGION_FLAGS = {
    "init_radius": "The length of the first step, at most.",
    "minimum_radius": "The radius never shrinks below this.",
    "grow_threshold": "Grow after a step that gains this share of its predicted gain.",
    "grow_factor": "What growing multiplies the radius by.",
    "shrink_neg_threshold": "Shrink after a step that loses this share of its predicted gain.",
    "shrink_factor": "What shrinking multiplies the radius by.",
    "reject_threshold": "Undo a step that loses this share of its predicted gain.",
    "reject_factor": "What undoing a step multiplies the radius by.",
    "dense_hessian": "Fit a full quadratic model, not a diagonal one.",
    "sub_termination": "The subproblem's relative tolerance.",
    "subproblem_maxiter": "The subproblem's iterations, at most.",
}
_GIN_FLAGS = _GRADIENT_FLAGS | {
    f"tr_{name}": (f"TrustRegion.{name}", text) for name, text in _TRUST_REGION_FLAGS.items()
}
_DEFAULT_COMPILES = 5000
_MANY_COMPILES = 100_000  # Hours, on one machine.


def _gin_flag(flag: str, name: str, meaning: str) -> flags.Flag:
    """A flag that sets a field of the trust region, which checks the value's range itself."""
    kind, meaning = get_type_hints(TrustRegion)[flag.removeprefix("tr_")], f"{meaning} Sets {name}."
    if kind in (int, float):
        return (flags.whole if kind is int else flags.number)(flag, meaning, least=None)
    return (flags.switch if kind is bool else flags.text)(flag, meaning, None)


# All that `training_request` reads, which es_trainer and es_sweep share.
RUN_FLAGS = (
    flags.listed("train_corpora", "Corpus folders to learn from, or dataset:NAME."),
    flags.text("output_path", "The folder for the result and its record."),
    flags.listed("eval_corpora", "Corpora to validate on; by default, the same.", []),
    flags.text("pretrained_policy_path", "A first policy, or `pretrained`."),
    flags.text(
        "base_policy",
        "A policy that holds throughout, such as a result of es_shrink. The result contains it.",
    ),
    inputs.ALLOW,
    inputs.LINK,
    inputs.SIZE,
    *pools.SESSION_FLAGS,
    flags.repeated(
        "gin_files", f"A gin file, or a bundled one: {', '.join(bundled_names())}. Later ones win."
    ),
    flags.repeated("gin_bindings", "One setting, as in 'WarmStart.rounds = 0'. Wins over files."),
    flags.choice(
        "problem",
        "The compiler's questions that the network answers; by default, inlining. With "
        f"{PROGRAM}, it trains a first guess for es_shrink on whole programs.",
        (*PROBLEMS, PROGRAM),
    ),
    *(_gin_flag(flag, *described) for flag, described in _GIN_FLAGS.items()),
)
FLAGS = (
    flags.whole("seed", "A run is a function of its seed.", 0),
    flags.whole(
        "max_compiles",
        f"Stop within this many compiles; {_DEFAULT_COMPILES:,} if no limit is given.",
        least=10,
    ),
    flags.number("max_minutes", "Stop after about this long."),
    flags.switch("keep_step_policies", "Keep the policy of each step, in OUTPUT_PATH/policies."),
    flags.switch(
        "saved_models", "End a run of PPO by writing saved_policy and saved_collect_policy.", True
    ),
    *RUN_FLAGS,
)


def requested(
    values: flags.Values, overrides: Sequence[Binding] = ()
) -> tuple[TrainingRequest, Budget, Compiler]:
    values.require("train_corpora", "output_path")
    configuration = load_configuration(values, overrides=overrides)
    request, toolchain = training_request(values, configuration, values.seed)
    if (
        request.corpora
        and request.settings.parts
        and not is_elf_target(request.corpora[0].modules[0].target)
    ):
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
        if settings.link_facts and not network.reads_link:
            yield "The starting policy's own inputs are kept, so Training.link_facts has no effect."
        asked, kept = settings.hidden_layers, tuple(network.layers[:-1])
        if settings.network == "recurrent":
            kept = kept[network.memory.depth if network.memory else 0 :]
        if asked not in (kept, TrainingSettings.hidden_layers):
            yield "The starting policy's own layers are kept, so fc_layer_params has no effect."


def flag_overrides(values: flags.Values) -> list[Binding]:
    named = {flag: name for flag, (name, _) in _GIN_FLAGS.items()} | {"problem": "Training.problem"}
    return [
        Binding(name, values[flag].value, f"--{flag}")
        for flag, name in named.items()
        if values[flag].value is not None
    ]


def load_configuration(
    values: flags.Values, overrides: Sequence[Binding] = (), whole_modules: bool = False
) -> Configuration:
    overrides = [*flag_overrides(values), *overrides]
    folder = Path(values.output_path).expanduser() if values.output_path else None
    files, bindings = values.gin_files, values.gin_bindings
    return configure(files, bindings, overrides, run_folder=folder, whole_modules=whole_modules)


def tell_notices(configurations: Sequence[Configuration], urgent: Sequence[str] = ()) -> None:
    """Prints one line: first what may need action, then how many names are harmlessly ignored."""
    notices = [*urgent, *dict.fromkeys(line for each in configurations for line in each.notices)]
    notices += filter(None, [configurations[0].advice])
    threads, cores = configurations[0].machine.num_workers, usable_cores()
    if threads and threads > cores:
        notices.append(f"InliningWorker.thread_count is held to this machine's {cores} cores.")
    if ignored := list(dict.fromkeys(name for each in configurations for name in each.ignored)):
        named = ignored[0] if len(ignored) == 1 else f"{len(ignored)} gin names"
        notices.append(f"A run's config.gin says why it ignores {named}.")
    if notices:
        notice(" ".join(notices))


def training_request(
    values: flags.Values, configuration: Configuration, seed: int
) -> tuple[TrainingRequest, Compiler]:
    """Flags win over the gin file's compiler and number of workers."""
    threads = configuration.machine.num_workers
    if threads and not (values.num_workers or values.workers or values.dask_scheduler):
        # ml-compiler-opt's files ask for 128, and that many compilers can exhaust a laptop.
        values["num_workers"].value = min(threads, usable_cores())
    settings, out = configuration.settings, Path(values.output_path).expanduser()
    start = values.pretrained_policy_path or configuration.machine.start
    if settings.problem == PROGRAM:
        return _program_request(values, configuration, seed, start)
    toolchain = find_toolchain(values.clang_path or configuration.machine.clang_path)
    request = TrainingRequest(
        corpora=inputs.open_corpora(values.train_corpora, toolchain, settings.flag_edits),
        eval_corpora=inputs.open_corpora(values.eval_corpora, toolchain, settings.flag_edits),
        settings=settings,
        seed=seed,
        output_path=out,
        start=load_policy(start) if start else None,
        base=_base_policy(values.base_policy, settings.problem) if values.base_policy else None,
        link_command=values.link_command,
        size_command=values.size_command,
        config_text=configuration.text,
        dumps_trajectories=configuration.machine.dumps_trajectories is not False,
        allow=inputs.chosen_names(values, "allow", LIFTABLE_RULES),
    )
    if values.link_command and len(request.eval_corpora or request.corpora) > 1:
        raise InputError("--link_command links one corpus. Name that one with --eval_corpora.")
    if request.start and settings.problem != INLINING and not request.first_network:
        cause = f"{start} holds no network for {settings.problem}."
        raise InputError(cause, "To train beside that policy, give it as --base_policy.")
    return request, toolchain


def _program_request(
    values: flags.Values, configuration: Configuration, seed: int, start: object
) -> tuple[TrainingRequest, Compiler]:
    if values.base_policy or configuration.settings.method != "es":
        what = "--base_policy" if values.base_policy else "PPO"
        raise InputError(f"--problem {PROGRAM} does not work with {what}.", "Leave that out.")
    if configuration.settings.own_cost:
        cause = f"--problem {PROGRAM} is rewarded by the linked file, not by objects."
        raise InputError(cause, "Give your own measure as --size_command.")
    programs = open_programs(values.train_corpora, values)
    held_out = open_programs(values.eval_corpora, values) if values.eval_corpora else []
    request = ProgramRequest(
        corpora=(),
        programs=programs,
        eval_programs=held_out,
        first_policy=policy_for(start, [*programs, *held_out], trained=False),
        settings=configuration.settings,
        seed=seed,
        output_path=Path(values.output_path).expanduser(),
        link_command=values.link_command,
        size_command=values.size_command,
        config_text=configuration.text,
        allow=inputs.chosen_names(values, "allow", LIFTABLE_RULES),
    )
    return request, programs[0].compiler


def _base_policy(name: str, problem: str) -> Policy:
    """What the policy holds beside the answers that the run is to learn."""
    policy = load_policy(name)
    if "lto" in policy.options:
        cause = f"{name} turns LTO on, and training cannot."
        raise InputError(cause, "Tune without --allow lto, or make the corpus with -flto.")
    if problem != INLINING:
        return replace(
            policy, allocators={p: a for p, a in policy.allocators.items() if p != problem}
        )
    if not policy.has_options:
        cause = f"{name} holds no options, and inlining is trained under options alone."
        raise InputError(cause, "To start from its network, give it as --pretrained_policy_path.")
    return replace(policy, network=None, decisions=Decisions(), allocators={}, problem=INLINING)
