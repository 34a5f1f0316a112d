"""Routines that the compiler calls by itself, such as memcpy, and the code that may not gain one.

A project's own memcpy would call itself without end. Start-up code would call a routine in RAM
before it has copied it there.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from es.binaries.elf import Elf
from es.binaries.references import named_references
from es.policy.names import stable_name

_ROUTINE = re.compile(
    r"(?:__wrap_)?(?:mem(?:cpy|move|set|cmp|chr)|bcmp|bzero|strlen|strncmp|__aeabi_\w+"
    r"|__riscv_(?:save|restore)_\d+|__gnu_thumb1_case_\w+|__[a-z]+(?:[sdt]i|[sdtxh]f)\d?)"
)


def is_routine(symbol: str) -> bool:
    return bool(_ROUTINE.fullmatch(symbol))


@dataclass(frozen=True)
class RoutineCalls:
    """The routines that some groups of functions call in the baseline."""

    groups: Mapping[str, frozenset[str]]  # By the function that leads to the others.
    usual: Mapping[str, set[str]]
    only: frozenset[str] | None  # The routines that matter. None means all.

    @classmethod
    def of(
        cls, elf: Elf, groups: Mapping[str, frozenset[str]], only: Collection[str] | None = None
    ) -> "RoutineCalls":
        """The file must have been linked with --emit-relocs."""
        return cls(groups, _called(elf, groups), None if only is None else frozenset(only))

    def violations(self, elf: Elf) -> Iterator[str]:
        for first, called in _called(elf, self.groups).items():
            for routine in sorted(called - self.usual[first]):
                if self.only is None or routine in self.only:
                    yield f"{first} now calls {routine}, which may not be able to run from there."


def _called(elf: Elf, groups: Mapping[str, frozenset[str]]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {first: set() for first in groups}
    for function, targets in named_references(elf).items():
        name = stable_name(function).partition(".")[0]
        for first, members in groups.items():
            if name in members:
                found[first].update(filter(is_routine, targets))
    return found
