"""From gin files and bindings to the settings of a run of training or cloning."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from es.compilers.clang.flags import FlagEdits
from es.config import names
from es.config.defaults import OF_WHOLE_MODULES, default_optimizer, implied_values, unrolled_steps
from es.config.given import as_given, given_values
from es.config.imports import Imported
from es.config.ml_compiler_opt import DEFAULTS, DISTILLATION_DEFAULTS
from es.config.names import CLONING, Machine, OptimizerChoice, Setting
from es.config.records import filled, gin_text, values_in_effect
from es.config.syntax import BUNDLED, Binding, Statements, read_statements
from es.errors import InputError
from es.optimizers import Adam, Momentum, MonteCarlo, TrustRegion
from es.optimizers.base import is_optimizer
from es.runs.directory import CHECKPOINT_FILE
from es.training.run import CONFIG_FILE
from es.training.settings import (
    Cloning,
    Distillation,
    Recurrence,
    TrainingSettings,
    require_callees_for_link_facts,
    require_state_can_be_carried,
)

_ALGORITHM = names.SETTINGS["BlackboxLearnerConfig.blackbox_optimizer"]
_ASCENT = names.SETTINGS["train.gradient_ascent_optimizer_type"]
_TOP_DIRECTIONS = names.SETTINGS["BlackboxLearnerConfig.num_top_directions"]
_DIRECTIONS = names.SETTINGS["BlackboxLearnerConfig.total_num_perturbations"]
_REWARD = names.SETTINGS["Training.reward"]
_PARTS = names.SETTINGS["Training.parts"]
_DISTILS = names.SETTINGS["train_eval.use_random_network_distillation"]
_METHOD = names.SETTINGS["Training.method"]
_KIND_OF_RUN = (names.SETTINGS["Training.problem"], _PARTS)
_TOTAL_STEPS = names.SETTINGS["BlackboxLearnerConfig.total_steps"]
_STEP_SIZE = names.SETTINGS["BlackboxLearnerConfig.step_size"]
_OF_ANY_METHOD = {TrainingSettings, Recurrence, Machine, FlagEdits}


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """The outcome of reading gin files: a run's settings, and notices for the user."""

    settings: TrainingSettings
    text: str  # A gin file that gives these settings, whatever the defaults become.
    asked: str = field(default="", compare=False)  # Of that, what was given and a resume must keep.
    machine: Machine
    notices: tuple[str, ...] = ()  # Those that may need action.
    advice: str = field(default="", compare=False)  # A better way to train, which they rule out.
    ignored: tuple[str, ...] = ()  # Names that are harmless. `text` gives the reason for each.


def configure(
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    overrides: Sequence[Binding] = (),
    *,
    run_folder: Path | None = None,
    whole_modules: bool = False,
) -> Configuration:
    """Later files win over earlier ones, `bindings` over files, and `overrides` over all.

    If `run_folder` holds a run, its config.gin takes the place of the defaults. `whole_modules`
    picks the defaults for targets whose objects do not show each function's size.
    """
    statements = read_statements(files, bindings)
    for override in overrides:
        if "." in override.name:
            statements.bindings.append(override)
        else:
            statements.macros[override.name] = override
    notices = statements.notices
    asked = given_values(statements)
    if _METHOD in asked and asked[_METHOD].value == CLONING:
        notices.append("These settings are for es_clone. es_trainer takes their network alone.")
        asked = {s: each for s, each in asked.items() if s.fields.keys() & _OF_ANY_METHOD}
        del asked[_METHOD]
    stored = _stored_values(run_folder, asked) if run_folder else {}
    given = asked | stored
    own = {s: each.value for s, each in given.items() if isinstance(each.value, Imported)}
    usual = {setting: each for setting, each in given.items() if setting not in own}
    choices = _choose(usual, statements)
    implied = implied_values(
        {setting.name: each.value for setting, each in given.items()},
        statements.are_for_ml_compiler_opt,
        whole_modules,
    )
    if statements.are_for_ml_compiler_opt and not stored:
        distils = _DISTILS in given and given[_DISTILS].value
        implied = DEFAULTS | (DISTILLATION_DEFAULTS if distils else {}) | implied
    values = as_given(implied) | usual
    kind = filled(TrainingSettings(), {s: values[s] for s in _KIND_OF_RUN if s in values})
    optimizer = default_optimizer(choices.algorithm, choices.ascent, kind)
    settings = filled(replace(TrainingSettings(), optimizer=optimizer), values)
    require_state_can_be_carried(settings.network, settings.problem)
    require_callees_for_link_facts(settings)
    if settings.method == "ppo" and settings.parts and settings.problem == "inlining":
        notices += ["Parts have no order, so nothing is discounted."] * bool(settings.ppo.discount)
    _check_size_of_fit(settings.optimizer, given)
    machine = filled(Machine(), given)
    with_optimizer = _ALGORITHM not in own and settings.method != "ppo"
    in_effect = values_in_effect(settings, machine, with_optimizer) | own
    described = own[_ALGORITHM].name if _ALGORITHM in own else _described(settings)
    if _ALGORITHM in own:
        settings = replace(settings, optimizer=_own_optimizer(given[_ALGORITHM]))
    if _REWARD in own:
        settings = replace(settings, reward=_own_reward(given[_REWARD]))
    for setting, each in asked.items():
        harmless = Machine in setting.fields or (setting is _TOP_DIRECTIONS and not each.value)
        if setting in in_effect or harmless:
            continue
        if Distillation in setting.fields and settings.method == "ppo":
            statements.ignored[each.name] = "random network distillation is off"
        else:
            cause = "a dense network" if Recurrence in setting.fields else described
            notices.append(f"{each.name} has no effect with {cause}.")
    is_decided = _PARTS in given or statements.are_for_ml_compiler_opt or whole_modules or stored
    could_have_parts = settings.reward == "linked" and _ALGORITHM not in own
    could_have_parts &= settings.problem != "program"
    counting = [each.name for s, each in given.items() if s.name in OF_WHOLE_MODULES]
    advice = ""
    if counting and could_have_parts and not (settings.parts or is_decided):
        advice = (
            f"With {counting[0]}, whole modules are rewarded. Training.parts = True learns faster."
        )
    return Configuration(
        advice=advice,
        settings=settings,
        text=gin_text(in_effect, statements.ignored),
        asked=gin_text({s: asked[s].value for s in in_effect if s in asked and _is_fixed(s)}, {}),
        machine=machine,
        notices=tuple(dict.fromkeys(notices)),
        ignored=tuple(statements.ignored),
    )


@dataclass(frozen=True, kw_only=True)
class CloningConfiguration:
    """The outcome of reading gin files for es_clone."""

    settings: Cloning
    machine: Machine
    flag_edits: FlagEdits
    problem: str | None  # If the files name one.
    notices: tuple[str, ...]


def configure_cloning(
    files: Sequence[str] = (), bindings: Sequence[str] = ()
) -> CloningConfiguration:
    statements = read_statements(files, bindings)
    given = given_values(statements)
    method, problem = given.pop(_METHOD, None), given.pop(_KIND_OF_RUN[0], None)
    if method and method.value != CLONING:
        raise InputError(
            f"{method.where}: {method.name} asks for {method.value!r}, which is not cloning.",
            "Give these settings to es_trainer, or set it to @BCAgentConfig.",
        )
    implied = unrolled_steps({setting.name: each.value for setting, each in given.items()})
    settings = filled(Cloning(), as_given(implied) | given)
    read = {Cloning, Machine, FlagEdits, *[Recurrence] * (settings.network == "recurrent")}
    unused = [each.name for setting, each in given.items() if read.isdisjoint(setting.fields)]
    return CloningConfiguration(
        settings=settings,
        machine=filled(Machine(), given),
        flag_edits=filled(FlagEdits(), given),
        problem=problem.value if problem else None,
        notices=(*statements.notices, *(f"{name} has no effect on this clone." for name in unused)),
    )


def _is_fixed(setting: Setting) -> bool:
    """Whether a run keeps this setting when it resumes. The others belong to each command."""
    return setting is not _TOTAL_STEPS and Machine not in setting.fields


def _stored_values(folder: Path, asked: Mapping[Setting, Binding]) -> dict[Setting, Binding]:
    """The run's own values, from its config.gin, for the settings that the command leaves open."""
    if not all(os.path.isfile(folder / name) for name in (CHECKPOINT_FILE, CONFIG_FILE)):
        return {}
    decided = {s.name for s in names.SETTINGS.values() if s in asked or not _is_fixed(s)}
    if _REWARD in asked and asked[_REWARD].where.startswith(str(BUNDLED)):
        decided.remove(_REWARD.name)  # A bundled file's reward differs between releases.
    statements = read_statements([str(folder / CONFIG_FILE)], ())
    statements.bindings = [each for each in statements.bindings if each.name not in decided]
    return given_values(statements)


def _own_optimizer(given: Binding) -> Any:
    """The user's optimizer, whose name may also stand for a class or a function that makes one."""
    found, where = given.value.value, f"{given.where}: {given.value.name}"
    if not is_optimizer(found) and callable(found):
        try:
            found = found()
        except TypeError as error:
            fix = "Name an instance, or give each parameter a default."
            raise InputError(f"{where} cannot be made without arguments: {error}.", fix) from None
    if not is_optimizer(found):
        raise InputError(
            f"{where} is not an optimizer.", "It needs the methods init, ask and tell."
        )
    return found


def _own_reward(given: Binding) -> Any:
    if not callable(given.value.value):
        cause = f"{given.where}: {given.value.name} is not a function."
        raise InputError(cause, "Name one that takes an es.ObjectFile and returns its cost.")
    return given.value.value


def _choose(given: Mapping[Setting, Binding], statements: Statements) -> OptimizerChoice:
    usual = type(TrainingSettings().optimizer)
    algorithm = given[_ALGORITHM].value if _ALGORITHM in given else usual
    if _ASCENT in given:
        return OptimizerChoice(algorithm, given[_ASCENT].value)
    # A parameter that only one rule has asks for that rule.
    for rule in (Adam, Momentum):
        if any(list(setting.fields) == [rule] for setting in given):
            return OptimizerChoice(algorithm, rule)
    # A step size written for ml-compiler-opt is one for its default rule.
    return OptimizerChoice(
        algorithm, Adam if statements.are_for_ml_compiler_opt and _STEP_SIZE in given else None
    )


def _check_size_of_fit(optimizer: Any, given: Mapping[Setting, Binding]) -> None:
    limit = names.MAX_FITTED_PERTURBATIONS
    if not isinstance(optimizer, MonteCarlo) and optimizer.sampling.directions > limit:
        binding = given[_DIRECTIONS]
        raise InputError(
            f"{binding.where}: {binding.name} is {binding.value}. Regression and the trust region "
            f"take at most {limit:,}; lower it, or use MONTE_CARLO."
        )


def _described(settings: TrainingSettings) -> str:
    optimizer: Any = settings.optimizer
    if settings.method == "ppo":
        return "PPO"
    algorithm = _ALGORITHM.kind.write(type(optimizer)).split(".")[-1]
    if isinstance(optimizer, TrustRegion):
        return f"{algorithm} and grad_type {optimizer.grad_type}"
    return f"{algorithm} and {type(optimizer.ascent).__name__.upper()}"
