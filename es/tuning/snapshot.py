"""One build of the project, as the search sees it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from es.compiler.job import Result
from es.policy.names import FunctionKey
from es.tuning.catalog import Choices
from es.tuning.judge import Link


class Site(NamedTuple):
    caller: FunctionKey
    callee: FunctionKey
    inlined: bool
    optional: bool
    cost: int | None

    @property
    def is_last_call(self) -> bool:
        """LLVM takes a large bonus off the cost of the only call of a local function."""
        return self.cost is not None and self.cost < -1000


@dataclass(frozen=True)
class Part:
    """One module's share of a build."""

    choices: Choices  # Those that it was compiled with.
    result: Result
    sizes: Mapping[FunctionKey, int]
    frames: Mapping[FunctionKey, int]
    calls: Mapping[FunctionKey, Sequence[Site]]  # By caller; empty unless they were asked for.


@dataclass(frozen=True)
class Snapshot:
    choices: Choices
    parts: Sequence[Part]
    link: Link
    total: int  # What the user pays for.
    sizes: Mapping[FunctionKey, int]  # The functions in the image, each by the copy that was kept.
    folds: Mapping[FunctionKey, frozenset[FunctionKey]]  # All who share a function's address.
    fits: bool = True  # False if the image overflows a memory region.
    failures: Mapping[int, str] = field(default_factory=dict)  # These modules kept an older part.
    link_calls: Mapping[FunctionKey, Sequence[Site]] | None = None  # Under LTO.

    def bytes_of(self, functions: Collection[FunctionKey]) -> int:
        """What the image would lose without them. Code shared with another function is free."""
        sizes, folds = self.sizes, self.folds
        alone = sum(sizes.get(function, 0) for function in functions if function not in folds)
        held = Counter(folds[function] for function in functions if function in folds)
        return alone + sum(sizes[min(fold)] for fold, count in held.items() if count == len(fold))

    @cached_property
    def frames(self) -> dict[FunctionKey, int]:
        return {f: size for part in reversed(self.parts) for f, size in part.frames.items()}

    def every_site(self) -> Iterator[Site]:
        """Of all copies of all functions."""
        for calls in [*(part.calls for part in self.parts), self.link_calls or {}]:
            for sites in calls.values():
                yield from sites

    def calls(self) -> dict[FunctionKey, Sequence[Site]]:
        """Each function's call sites, from the first module that has them."""
        calls = {f: sites for part in reversed(self.parts) for f, sites in part.calls.items()}
        if self.link_calls is None:
            return calls
        # The link decides anew on every call that the compile left in a function that it sees.
        seen = {*self.link_calls, *self.sizes} - {f for part in self.parts for f in part.sizes}
        for function in seen:
            inlined = [site for site in calls.get(function, ()) if site.inlined]
            calls[function] = [*inlined, *self.link_calls.get(function, ())]
        return calls
