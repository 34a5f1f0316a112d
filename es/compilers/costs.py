"""Rewards of a user's own: a function measures an object, and the reward is how far that falls."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path

from es.binaries.elf import is_elf
from es.binaries.sizes import object_sizes
from es.errors import InputError
from es.jobs import Result


@dataclass(frozen=True)
class ObjectFile:
    """One module's object, as a reward function gets it. The file is removed after the call."""

    module: str
    path: Path
    size: int  # Code and read-only data: the text column of `llvm-size`.

    @cached_property
    def functions(self) -> Mapping[str, int]:
        """The bytes of each function, by symbol. Only ELF objects give them."""
        data = self.path.read_bytes()
        return object_sizes(data, by_function=True).functions if is_elf(data) else {}


Cost = Callable[[ObjectFile], float | None]


def cost_of(function: Cost, file: ObjectFile) -> float | None:
    """The function's number, or None if it reports a failure by None, NaN or an infinity."""
    value = function(file)
    if value is not None and not isinstance(value, Real):
        raise InputError(
            f"The reward function returned {value!r:.80} for {file.module}.",
            "It must return a number that is lower for a better object, or None for a failure.",
        )
    return float(value) if value is not None and math.isfinite(value) else None


def cost_of_result(function: Cost, module: str, result: Result) -> float | None:
    """The same for a job that returned its object. A failed job has no cost."""
    if result.sizes is None:
        return None
    with tempfile.TemporaryDirectory(prefix="es-reward-") as folder:
        path = Path(folder, "module.o")
        path.write_bytes(result.object)
        return cost_of(function, ObjectFile(module, path, result.sizes.total))
