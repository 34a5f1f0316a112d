"""The checked value of each setting that gin statements give, with their macros expanded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from es.config import names
from es.config.ml_compiler_opt import LACKING, MACROS
from es.config.names import IGNORED, Setting
from es.config.syntax import Binding, Macro, Reference, Statements
from es.config.values import Expected, ValueKind, brief
from es.errors import InputError

_MAX_VALUE_PARTS = 10_000


def given_values(statements: Statements) -> dict[Setting, Binding]:
    latest: dict[str, Binding] = {}
    _refuse_what_is_lacking(statements.bindings)
    for binding in (*_macro_bindings(statements), *statements.bindings):
        name = names.short_name(binding.name, binding.where)
        latest[names.ALIASES.get(name, name)] = replace(binding, name=name)
    given = {}
    for name, written in latest.items():
        binding = replace(written, value=_expanded(written, statements.macros))
        if ignored := IGNORED.get(name):
            if _read(ignored.kind, binding) in ignored.in_effect:
                continue
            if ignored.changes_policy:
                statements.notices.append(f"{name} is ignored: {ignored.reason}.")
            else:
                statements.ignored[name] = ignored.reason
        else:
            setting = names.SETTINGS[name]
            given[setting] = replace(binding, value=_read(setting.kind, binding))
    foreign = [m for m in statements.imports if m.split(".")[0] not in ("compiler_opt", "es")]
    statements.ignored |= {f"import {module}": "gin files run no code here" for module in foreign}
    return given


def as_given(values: Mapping[str, Any]) -> dict[Setting, Binding]:
    return {names.SETTINGS[name]: Binding(name, value, "") for name, value in values.items()}


def _refuse_what_is_lacking(bindings: Sequence[Binding]) -> None:
    """Refuses features that only ml-compiler-opt has, before they can pass for misspellings."""
    for wanted in dict.fromkeys(LACKING.values()):
        for binding in bindings:
            referred = binding.value.name if isinstance(binding.value, Reference) else ""
            if wanted in map(LACKING.get, (referred, binding.name.split(".")[-2])):
                raise InputError(
                    f"{binding.where}: {binding.name} asks for what es-inliner does not have: "
                    f"{wanted}.",
                    "docs/migration.md lists what it takes from ml-compiler-opt.",
                )


def _macro_bindings(statements: Statements) -> list[Binding]:
    """`step_size = 0.1` defines a macro. If nothing uses it, it was meant as a setting."""
    bindings = []
    for name, macro in statements.macros.items():
        if name in MACROS:
            bindings.append(replace(macro, name=MACROS[name]))
        elif name not in statements.macros_used:
            if guess := names.with_parameter(name, cutoff=0.8):
                raise InputError(
                    f"{macro.where}: {name} defines a macro that nothing uses. "
                    f"Did you mean {guess}?"
                )
            statements.notices.append(f"{macro.where}: nothing uses the macro {name}.")
    return bindings


def _expanded(binding: Binding, macros: Mapping[str, Binding]) -> Any:
    """The value with its macros replaced. A `Macro` that is left is a constant or a mistake."""
    parts = 0

    def expand(value: Any) -> Any:
        nonlocal parts
        parts += 1
        if parts > _MAX_VALUE_PARTS:
            raise RecursionError
        if isinstance(value, Macro) and value.name in macros:
            return expand(macros[value.name].value)
        if isinstance(value, Macro) and value.name in MACROS:
            return None
        if isinstance(value, dict):
            return {key: expand(item) for key, item in value.items()}
        return type(value)(map(expand, value)) if isinstance(value, list | tuple) else value

    try:
        return expand(binding.value)
    except RecursionError:
        raise InputError(
            f"{binding.where}: {binding.name} uses a macro that is defined by itself, or has over "
            f"{_MAX_VALUE_PARTS:,} parts. Give it a plain value."
        ) from None


def _read(kind: ValueKind, binding: Binding) -> Any:
    try:
        return kind.read(binding.value)
    except Expected as expected:
        undefined = ", which is not defined" if isinstance(binding.value, Macro) else ""
        raise InputError(
            f"{binding.where}: {binding.name} is {brief(binding.value)}{undefined}. "
            f"It must be {expected}."
        ) from None
