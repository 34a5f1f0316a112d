"""What one run of a function leaves to be compared."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from es.safety.execution import library

MAX_EVENTS = 200
TRAPS = "traps"


class Ending(enum.Enum):
    """How a run of a function ended."""

    RETURNS = enum.auto()
    STOPS = enum.auto()  # It calls a function that never returns, or traps.
    GOES_ON = enum.auto()  # It made MAX_EVENTS calls and accesses to devices.
    TOO_LONG = enum.auto()
    FAULTS = enum.auto()
    UNKNOWN_INSTRUCTION = enum.auto()


class Event(NamedTuple):
    """A call that got a made-up answer, or an access to a device."""

    action: str  # It finishes the sentence "The function ...".
    callee: str | None
    values: dict[str, int]  # The registers for arguments, or what was written or printed.
    sizes: dict[str, int]  # The bytes of those values that surely matter.
    returns_to: int = 0


@dataclass
class Outcome:
    """All that one run of a function did."""

    ending: Ending
    reason: str  # It finishes the sentence "The function ...".
    events: list[Event]
    registers: dict[str, int]
    spoiled: list[str]  # The registers that it should have preserved, and did not.
    pages: dict[int, bytes]
    allocator: library.Heap
    blocks: list[int]
    stubs: dict[str, int]  # Those that it called, with the count of blocks before the first call.
    inlinable: list[str]  # Its calls of imports that another build may have inlined.
