"""Putting values into the records of settings, and reading them back out as a gin file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from es.config import names
from es.config.names import Machine, OptimizerChoice, Setting
from es.config.syntax import Binding
from es.optimizers import TrustRegion
from es.optimizers.checks import ParameterError
from es.training.settings import (
    TrainingSettings,
)


def filled(record: Any, given: Mapping[Setting, Binding]) -> Any:
    """A copy of a dataclass, and of those inside it, with the values given for their fields."""
    for name, part in _parts(record).items():
        record = _replaced(record, name, filled(part, given), None)
    for setting, each in given.items():
        if own := setting.fields.get(type(record)):
            record = _replaced(record, own, each.value, each)
    return record


def values_in_effect(
    settings: TrainingSettings, machine: Machine, with_optimizer: bool
) -> dict[Setting, Any]:
    optimizer: Any = settings.optimizer
    ascent = type(optimizer.ascent) if hasattr(optimizer, "ascent") else None
    records: list[Any] = [settings, machine]
    records += [OptimizerChoice(type(optimizer), ascent)] if with_optimizer else []
    unused = [optimizer] * (not with_optimizer) + [settings.ppo] * (settings.method != "ppo")
    unused += [settings.recurrence] * (settings.network != "recurrent")
    unused += [settings.ppo.distillation] * (not settings.ppo.distils)
    for record in records:
        records += [p for p in _parts(record).values() if not any(p is u for u in unused)]
    values = {
        setting: getattr(record, setting.fields[type(record)])
        for setting in names.SETTINGS.values()
        for record in records
        if type(record) in setting.fields
    }
    if isinstance(optimizer, TrustRegion) and optimizer.grad_type != "regression":
        values = {s: v for s, v in values.items() if not s.name.startswith("Regression.")}
    optional = {Machine, OptimizerChoice}
    return {s: v for s, v in values.items() if v is not None or optional.isdisjoint(s.fields)}


def gin_text(values: Mapping[Setting, Any], ignored: Mapping[str, str]) -> str:
    groups: dict[str, str] = {}
    for setting, value in values.items():
        group = setting.name.split(".")[0]
        groups[group] = groups.get(group, "") + f"{setting.name} = {setting.kind.write(value)}\n"
    header = "# es-inliner settings, format 1. Use with --gin_files.\n"
    header += "".join(f"# {name} was ignored: {reason}.\n" for name, reason in ignored.items())
    return "\n".join([header, *groups.values()])


def _replaced(record: Any, field: str, value: Any, binding: Binding | None) -> Any:
    try:
        return replace(record, **{field: value})
    except ParameterError as error:
        # The optimizers check their own fields. Name each as the user does.
        known = (s.name for s in names.SETTINGS.values() if error.parameter in s.fields.values())
        name = next(known, error.parameter)
        if binding and error.parameter == field:
            name = f"{binding.where}: {binding.name}"
        raise ParameterError(name, error.value, error.expected) from None


def _parts(record: Any) -> dict[str, Any]:
    return {k: v for k, v in vars(record).items() if hasattr(v, "__dataclass_fields__")}
