"""Dividing some code into groups of functions, so that a trial shows more than one size."""

import heapq
import zlib
from collections.abc import Mapping

from es.policy.names import FunctionKey
from es.project.project import Project

Sizes = Mapping[FunctionKey, int]

GROUPS_OF_A_PROGRAM = 24
_LEAST_REST = 0.05  # A link that shortens calls leaves less than the objects' functions add up to.


class FunctionGroups:
    """At most `count` groups of like size, and a last one for the bytes outside all functions."""

    def __init__(self, plain: Sizes, total: float, count: int) -> None:
        loads = [(0, group) for group in range(min(count, len(plain)))]
        self._groups: dict[FunctionKey, int] = {}
        for function in sorted(plain, key=lambda function: (-plain[function], function)):
            load, self._groups[function] = loads[0]
            heapq.heapreplace(loads, (load + max(plain[function], 1), self._groups[function]))
        by_group = [float(load) for load, _ in sorted(loads, key=lambda each: each[1])]
        self.part_bytes = (*by_group, max(total - sum(by_group), _LEAST_REST * total))

    def growths(self, before: Sizes, after: Sizes, total_growth: float) -> tuple[float, ...]:
        """The bytes that each group gained. Code that moved between functions cancels out."""
        grown = {f: after[f] - size for f, size in before.items() if after.get(f, size) != size}
        # What comes or goes was most likely inlined into those that changed the other way.
        moved = sum(after.values()) - sum(before.values()) - sum(grown.values())
        claims = {function: growth**2 for function, growth in grown.items() if growth * moved < 0}
        growths, claimed = [0.0] * (len(self.part_bytes) - 1), sum(claims.values()) or 1
        for function, growth in grown.items() if growths else ():
            other = zlib.crc32(function.name.encode(errors="surrogateescape")) % len(growths)
            share = moved * claims.get(function, 0) / claimed
            growths[self._groups.get(function, other)] += round(growth + share)
        return (*growths, total_growth - sum(growths))


def groups_of(project: Project) -> FunctionGroups:
    plain = project.baseline
    return FunctionGroups(plain.sizes, plain.linked_bytes, GROUPS_OF_A_PROGRAM)
