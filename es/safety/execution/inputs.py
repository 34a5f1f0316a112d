"""An input of a function: all that it reads and does not get from the image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from es.safety.execution.image import LoadedImage

REGISTER = "register"  # (REGISTER, its name, 0)
STACK = "stack"  # (STACK, the offset from the stack pointer at entry, the size)
MEMORY = "memory"  # (MEMORY, the address in the plain image or the made-up heap, the size)
ANSWER = "answer"  # (ANSWER, the callee, how many calls of it came before)
OUTPUT = "output"  # (OUTPUT, "callee#calls before", `output_key`): a callee's write to the stack
REFUSAL = "refusal"  # (REFUSAL, a size, how many requests of it came before): 1 if `malloc` fails
DEVICE = "device"  # (DEVICE, the address, how many reads of it came before)

Place = tuple[str, Any, Any]
Values = dict[Place, int | None]  # None leaves a variable at its initial value.


def output_key(register: str, offset: int, size: int) -> str:
    return f"{register} {offset} {size}"


def parse_output_key(key: str) -> tuple[str, int, int]:
    register, offset, size = key.split()
    return register, int(offset), int(size)


@dataclass(frozen=True, eq=False)
class Input:
    """One call of a function. The functions named in `stubs` get made-up answers, as imports do."""

    function: str
    values: Values
    stubs: frozenset[str] = frozenset()

    def to_json(self) -> dict[str, Any]:
        values = [[*place, value] for place, value in self.values.items()]
        return {"function": self.function, "values": values, "stubs": sorted(self.stubs)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Input:
        """Raises KeyError, TypeError or ValueError if it is not what `to_json` gives."""
        values = {(kind, where, which): value for kind, where, which, value in stored["values"]}
        for (kind, where, which), value in values.items():
            sound = (type(where), type(which)) == _TYPES[kind]
            sound = sound and (value is None or (type(value) is int and 0 <= value < 1 << 64))
            if not sound or (kind in (STACK, MEMORY) and not 0 < which <= 8):
                raise ValueError(f"{[kind, where, which, value]} is not a value of an input")
            if kind == OUTPUT:
                parse_output_key(which)
        return cls(stored["function"], values, frozenset(stored["stubs"]))

    def describe(self, plain: LoadedImage) -> tuple[str, ...]:
        """The input as lines from which a person can write a test."""
        return tuple(
            f"{_describe(place, plain)} = {value:#x}"
            for place, value in self.values.items()
            if value is not None
        )


_TYPES = {
    REGISTER: (str, int),
    STACK: (int, int),
    MEMORY: (int, int),
    ANSWER: (str, int),
    OUTPUT: (str, str),
    DEVICE: (int, int),
    REFUSAL: (int, int),
}


def describe_address(address: int, image: LoadedImage) -> str:
    symbol = image.variables.at(address) or image.functions.at(address)
    if symbol is None:
        return f"{address:#x}"
    return symbol.name + (f"+{address - symbol.start}" if address != symbol.start else "")


def _describe(place: Place, plain: LoadedImage) -> str:
    kind, where, which = place
    if kind == REGISTER:
        return where
    width = "1 byte" if which == 1 else f"{which} bytes"
    if kind == STACK:
        return f"{width} at sp+{where}"
    if kind == MEMORY:
        return f"{width} at {describe_address(where, plain)}"
    if kind == ANSWER:
        return f"the result of call {which + 1} of {where}"
    if kind == REFUSAL:
        return f"whether request {which + 1} for {where} bytes of memory fails"
    if kind == DEVICE:
        return f"read {which + 1} of the device at {where:#x}"
    (callee, _, before), (register, offset, size) = where.rpartition("#"), parse_output_key(which)
    return f"{size} bytes that call {int(before) + 1} of {callee} writes at {register}+{offset}"
