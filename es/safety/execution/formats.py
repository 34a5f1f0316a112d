"""The arguments of printf and its kin, which the format shows better than the calling code does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from es.safety.execution.image import LoadedImage
from es.safety.execution.memory import Memory

_FORMAT_AT = {"printf": 0, "fprintf": 1, "dprintf": 1, "sprintf": 1, "snprintf": 2}
_FORMAT_AT |= {"__printf_chk": 1, "__fprintf_chk": 2, "__sprintf_chk": 3, "__snprintf_chk": 4}
_CONVERSION = re.compile(rb"%[-+ #0']*(\*|\d*)(?:\.(\*|\d*))?(hh?|ll?|[jzt]|)(.)", re.DOTALL)
_LONGEST = 1024
_REAL = 0  # In the place of a size.


def formatted_arguments(
    name: str, registers: Mapping[str, int], image: LoadedImage, memory: Memory
) -> Iterator[tuple[str, int, int]]:
    """The place, value and bytes of each, on a 64-bit target and for a format that is constant."""
    target = image.target
    if name not in _FORMAT_AT or target.word != 8:
        return
    first, *integers = target.arguments[_FORMAT_AT[name] :]
    segment = image.segment_at(registers[first])
    if not segment or segment.writable:
        return
    reals = [each for each in target.other_arguments if each in target.floats]
    offset = 0 if target.link else target.word
    for size in _sizes(image.read(registers[first], _LONGEST).partition(b"\0")[0]):
        free = reals if size == _REAL and target.family != "riscv" else integers
        if free:
            value = registers[place := free.pop(0)]
        else:
            value = int.from_bytes(memory.read(registers["sp"] + offset, 8), "little")
            place, offset = f"the argument at sp+{offset}", offset + 8
        if size != _REAL:  # How those round is for a rule to judge, which the user may lift.
            yield place, value, size


def _sizes(text: bytes) -> Iterator[int]:
    """It stops at anything rare, such as a `long double` or a numbered argument."""
    for width, precision, length, kind in _CONVERSION.findall(text):
        if kind not in b"%diouxXcspaAeEfFgG":
            return
        yield from [4] * (width, precision).count(b"*")
        if kind in b"aAeEfFgG":
            yield _REAL
        elif kind != b"%":
            yield 8 if kind in b"sp" or (kind != b"c" and length[:1] not in b"h") else 4
