"""What a sweep varies, and the configuration at each point."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es.config.load import Configuration, configure
from es.config.names import ALIASES, short_name
from es.config.syntax import Binding, read_statements
from es.config.values import brief
from es.errors import InputError

MAX_TRIALS = 1000
_FILES = "gin_files"
_ORIGIN = "--vary"

# For each varied name, the index of its choice or a number in its range.
Point = Mapping[str, float]


@dataclass(frozen=True)
class Range:
    """An interval from which Optuna draws the values of a setting."""

    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


@dataclass(frozen=True)
class Space:
    """The settings that all trials share, and the choices or range of each varied name."""

    varied: Mapping[str, Sequence[Any] | Range]
    files: Sequence[str] = ()
    bindings: Sequence[str] = ()
    overrides: Sequence[Binding] = ()

    def values(self, point: Point) -> dict[str, Any]:
        return {
            name: point[name] if isinstance(options, Range) else options[int(point[name])]
            for name, options in self.varied.items()
        }

    def configuration(self, point: Point, run_folder: Path | None = None) -> Configuration:
        values = self.values(point)
        files = [*self.files, *([values.pop(_FILES)] if _FILES in values else [])]
        chosen = [Binding(name, value, _ORIGIN) for name, value in values.items()]
        return configure(files, self.bindings, [*self.overrides, *chosen], run_folder=run_folder)

    def grid(self) -> list[Point]:
        """Every combination, but one only of those that come to the same settings."""
        sizes = []
        for name, options in self.varied.items():
            if isinstance(options, Range):
                raise InputError(
                    f"{_ORIGIN}: {name} has a range, and a grid needs a list. "
                    "List its values, or use --search optuna."
                )
            sizes.append(len(options))
        if math.prod(sizes) > MAX_TRIALS:
            raise InputError(
                f"The grid has {math.prod(sizes):,} points, and the limit is {MAX_TRIALS:,}. "
                "Vary less, or use --search optuna."
            )
        distinct: dict[str, Point] = {}
        for indexes in itertools.product(*map(range, sizes)):
            point = dict(zip(self.varied, indexes, strict=True))
            distinct.setdefault(self.configuration(point).text, point)
        return list(distinct.values())

    def probes(self) -> list[Configuration]:
        """Each choice and each end of a range once, so that a bad one fails before any compile."""
        ends = {
            name: (options.low, options.high) if isinstance(options, Range) else range(len(options))
            for name, options in self.varied.items()
        }
        first = {name: each[0] for name, each in ends.items()}
        found = [self.configuration({**first, n: end}) for n, each in ends.items() for end in each]
        if len({_common_ground(each) for each in found}) > 1:
            raise InputError(
                "Trials are ranked on the same modules, compiler and flags, so a sweep cannot vary "
                "the compilation flags, Training.validation_modules, Training.link_facts or "
                "InliningWorker. Run one sweep for each value."
            )
        return found


def read_varied(texts: Sequence[str]) -> dict[str, Sequence[Any] | Range]:
    statements = read_statements((), texts, _ORIGIN)
    varied: dict[str, Sequence[Any] | Range] = {}
    for binding in (*statements.macros.values(), *statements.bindings):
        name = short_name(binding.name, _ORIGIN) if "." in binding.name else binding.name
        name = ALIASES.get(name, name)
        if name in varied:
            raise InputError(f"{_ORIGIN} names {name} twice. Put all its values in one list.")
        varied[name] = _options(name, binding.value)
    if not varied:
        raise InputError(f"{_ORIGIN} names no setting. --help shows an example.")
    return varied


def _options(name: str, value: Any) -> Sequence[Any] | Range:
    if isinstance(value, list) and 0 < len(value) <= MAX_TRIALS:
        if name != _FILES or all(isinstance(each, str) for each in value):
            return value
    elif isinstance(value, dict) and name != _FILES and set(value) - {"log"} == {"min", "max"}:
        low, high, log = value["min"], value["max"], value.get("log", False)
        numbers = type(low) in (int, float) and type(high) in (int, float)
        if numbers and isinstance(log, bool) and low < high and (low > 0 or not log):
            return Range(low, high, log)
    raise InputError(
        f"{_ORIGIN}: {name} is {brief(value)}. It must be a list in square brackets, such as "
        "[0.01, 0.1], or a rising range, such as {'min': 0.01, 'max': 0.1, 'log': True}."
    )


def _common_ground(configuration: Configuration) -> str:
    settings = configuration.settings
    machine = (configuration.machine.clang_path, configuration.machine.num_workers)
    return repr((settings.flag_edits, settings.validation_modules, settings.link_facts, machine))
