"""What a traced run shows: the values that it read, and the decisions that they made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from es.safety.execution.inputs import Place, Values
from es.safety.execution.records import Outcome

LOOKED_UP = 1  # The source of a value that came out of a constant table.

Edge = tuple[int, int]  # The end of one block and the start of the next.


@dataclass
class Decision:
    """A point at which other values would have made the run go another way."""

    address: int
    sources: int
    left: int = 0
    right: int = 0
    size: int = 0  # It is 0 for a jump through a table, and `left` is then where that went.
    tests_bits: bool = False
    untaken: Edge | None = None  # None if no branch shows the outcome.
    direct: bool = True  # If not, it is an earlier decision that stands in for this branch.
    remedy: Values = field(default_factory=dict)  # Values that make two strings equal.

    @property
    def relation(self) -> int:
        """How the comparison came out."""
        if self.tests_bits:
            return int(bool(self.left & self.right))
        return (self.left > self.right) - (self.left < self.right)


class Trace(NamedTuple):
    """A run that was watched, with the values that decided its path."""

    outcome: Outcome
    values: Values  # Only those that the run read, in that order.
    stubs: frozenset[str]
    decisions: list[Decision]
    culprits: list[Place]  # The values that led to a fault or a long loop, the latest first.
    needs: int | None  # The kind of value that one of them should have been.
    sources: list[Place | int]
    sites: dict[Place, str]
    element: int  # If not 0, the culprits are two pointers that should be a multiple of this apart.

    def places(self, sources: int) -> list[Place]:
        """The places among these sources, the latest first."""
        return [each for each in members(sources, self.sources) if isinstance(each, tuple)]


def members(sources: int, table: list[Place | int]) -> Iterator[Place | int]:
    for _ in range(12):
        if sources <= LOOKED_UP:
            break
        position = sources.bit_length() - 1
        yield table[position]
        sources ^= 1 << position
