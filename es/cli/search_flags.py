"""The flags of a search, which es_tune and es_shrink share."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from absl import flags

from es.cli import inputs
from es.errors import InputError
from es.policy.options import CONSENT
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.search.options.offers import EXPERIMENTAL
from es.search.settings import LEVERS, OPTIONS, TuningSettings
from es.search.speed import SpeedLimit
from es.ship.policies import load_policy
from es.workflows.tune import kept_patterns

_DEFAULT_MINUTES = 10


def define_search_flags(values: flags.FlagValues, default_levers: Sequence[str]) -> None:
    text = partial(flags.DEFINE_string, default=None, flag_values=values)
    switch = partial(flags.DEFINE_bool, default=False, flag_values=values)
    whole = partial(flags.DEFINE_integer, default=None, lower_bound=0, flag_values=values)
    number = partial(flags.DEFINE_float, default=None, lower_bound=0, flag_values=values)
    text(
        "policy",
        help="An earlier result or a learned policy to build on. By default the search starts from "
        "the compiler's decisions, with the pretrained policy as a guide; `compiler` does without.",
    )
    number(
        "max_minutes",
        help=f"Stop after about this long. Without any limit, {_DEFAULT_MINUTES} minutes.",
    )
    whole("max_builds", help="Stop within this many trial builds, counted across resumes.")
    whole("max_compiles", help="Stop within this many compiles, counted across resumes.")
    whole("seed", default=0, help="Without --max_minutes, the result depends on nothing else.")
    flags.DEFINE_list(
        "levers", list(default_levers), f"What to search: {','.join(LEVERS)}.", values
    )
    flags.DEFINE_list("allow", [], f"Consent to options with a cost: {','.join(CONSENT)}.", values)
    text("check_command", help="Tests that each result must pass, as in './test.sh {output}'.")
    whole("check_deadline", default=600, help="Seconds after which a check or a timing has failed.")
    text("time_command", help="Prints a number that grows with the run time of {output}.")
    number("max_slowdown", help="The most percent by which --time_command's number may grow.")
    flags.DEFINE_multi_string(
        "keep_functions",
        [],
        "Leave functions that match this pattern, and their calls, as the compiler has them. "
        "It may use * and ?, and is matched to plain and mangled names. Repeat it for more.",
        flag_values=values,
    )
    whole("max_stack_growth", help="The most bytes by which any stack frame may grow.")
    switch("by_caller", help="Also decide for each caller apart. The result needs the plugin.")
    switch("all_levels", help="Tune -O3 modules too.")


def settings(values: flags.FlagValues, out: Path) -> TuningSettings:
    for name in ("check_command", "time_command", "policy"):
        if values[name].value == "":  # An unset shell variable must not quietly turn off a check.
            raise InputError(f"--{name} is empty.", "Give it a value, or leave it out.")
    check = values.check_command
    levers, allow = _names(values, "levers", LEVERS), _names(values, "allow", list(CONSENT))
    if not levers:
        raise InputError("--levers is empty.", f"Give one or more of {','.join(LEVERS)}.")
    if allow and OPTIONS not in levers:
        raise InputError("--allow is for options.", f"Add --levers {','.join(LEVERS)}.")
    if EXPERIMENTAL in allow and not check:
        cause = f"--allow {EXPERIMENTAL} needs --check_command. {CONSENT[EXPERIMENTAL]}"
        raise InputError(cause, "Give your tests, as in --check_command './test.sh {output}'.")
    return TuningSettings(
        budget=_budget(values),
        seed=values.seed,
        levers=levers,
        allow=frozenset(allow),
        start=inputs.starting_policy(values.policy or "compiler", out),
        adviser=load_policy("compiler" if values.policy else "pretrained"),
        by_caller=values.by_caller,
        check=check and UserCommand("--check_command", check, values.check_deadline),
        speed=_speed(values),
        max_stack_growth=values.max_stack_growth,
        keep_functions=kept_patterns(values.keep_functions),
    )


def _names(values: flags.FlagValues, flag: str, known: Sequence[str]) -> tuple[str, ...]:
    given = values[flag].value or []
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"--{flag} has no {unknown[0]!r}.", f"It takes {', '.join(known)}.")
    return tuple(name for name in known if name in given)


def _budget(values: flags.FlagValues) -> Budget:
    minutes = values.max_minutes
    if minutes is not None and not 0 < minutes < 1e9:
        raise InputError(f"--max_minutes is {minutes:g}.", "Give a number above 0.")
    budget = Budget(values.max_compiles, minutes and 60 * minutes, values.max_builds)
    return Budget(max_seconds=60 * _DEFAULT_MINUTES) if budget == Budget() else budget


def _speed(values: flags.FlagValues) -> SpeedLimit | None:
    if values.time_command:
        command = UserCommand("--time_command", values.time_command, values.check_deadline)
        return SpeedLimit(command, values.max_slowdown)
    if values.max_slowdown is not None:
        fix = "Give one that prints the run time of {output}."
        raise InputError("--max_slowdown needs --time_command.", fix)
    return None
