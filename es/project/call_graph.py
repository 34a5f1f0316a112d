"""Where each function's code ended up in one build."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Generic, Protocol, TypeVar

from es.policy.names import EVERY_CALLER, Choice, FunctionKey
from es.project.build import Calls, Site


class Compiled(Protocol):
    """Compiled code, linked or not: the functions that it has, and the calls that were seen."""

    @property
    def sizes(self) -> Mapping[FunctionKey, float]: ...
    def calls(self) -> Calls: ...


AnyBuild = TypeVar("AnyBuild", bound=Compiled)
Change = TypeVar("Change")


class CallGraph(Generic[AnyBuild]):
    """The calls of one build, and where each function's code went.

    A function's *holders* are the functions of the image that have a copy of its body.
    Functions without a holder are left out. A call that stays in an inlined function is a site
    of that function and, again, of each caller that took it in.
    """

    def __init__(self, build: AnyBuild) -> None:
        self.build = build
        self.live = build.sizes
        self._all_calls = build.calls()
        self.order = self._callers_first()
        self.calls = {function: self._all_calls.get(function, ()) for function in self.order}
        self.calls_to: dict[FunctionKey, list[Site]] = defaultdict(list)
        self.copies: Counter[FunctionKey] = Counter()
        self.holders: dict[FunctionKey, frozenset[FunctionKey]] = {}
        for function in self.order:
            # Only earlier callers are listed yet, which breaks cycles of recursion.
            inlined_into = [site.caller for site in self.calls_to[function] if site.inlined]
            is_live = function in self.live
            self.copies[function] = is_live + sum(self.copies[caller] for caller in inlined_into)
            held = self.holders_of(inlined_into)
            self.holders[function] = held | {function} if is_live else held
            for site in self.calls[function]:
                self.calls_to[site.callee].append(site)

    def holders_of(self, functions: Iterable[FunctionKey]) -> frozenset[FunctionKey]:
        sets = [self.holders[f] for f in set(functions) if f in self.holders]
        return sets[0] if len(sets) == 1 else frozenset().union(*sets)

    def sites(self, choice: Choice) -> Sequence[Site]:
        """The call sites that the choice decides."""
        caller, callee = choice
        if caller == EVERY_CALLER:
            return [site for site in self.calls_to.get(callee, ()) if site.decidable]
        return [s for s in self.calls.get(caller, ()) if s.decidable and s.callee == callee]

    def outcome(self, choice: Choice) -> bool | None:
        """What became of the choice's sites, if they agree."""
        seen = {site.inlined for site in self.sites(choice)}
        return seen.pop() if len(seen) == 1 else None

    def remaining(self, callee: FunctionKey) -> list[Site]:
        """The calls to it that the image still has."""
        sites = self.calls_to.get(callee, ())
        return [site for site in sites if not site.inlined and site.caller in self.live]

    def with_inlined_into(self, functions: Iterable[FunctionKey]) -> set[FunctionKey]:
        """The functions, and all whose bodies change when theirs do."""
        found = set(functions)
        waiting = list(found)
        while waiting:
            for site in self.calls_to.get(waiting.pop(), ()):
                if site.inlined and site.caller not in found:
                    found.add(site.caller)
                    waiting.append(site.caller)
        return found

    def deciding(self, functions: Iterable[FunctionKey]) -> set[FunctionKey]:
        """The callees whose decisions shape these functions' code."""
        found: set[FunctionKey] = set()
        waiting = list(functions)
        while waiting:
            for site in self._all_calls.get(waiting.pop(), ()):
                if site.callee not in found:
                    found.add(site.callee)
                    # Its body is part of the caller wherever any of its calls is inlined.
                    if any(call.inlined for call in self.calls_to.get(site.callee, ())):
                        waiting.append(site.callee)
        return found

    def _callers_first(self) -> list[FunctionKey]:
        def inlined(function: FunctionKey) -> Iterable[FunctionKey]:
            return (site.callee for site in self._all_calls.get(function, ()) if site.inlined)

        return callees_first(sorted(self.live), inlined)[::-1]


def callees_first(
    roots: Iterable[FunctionKey], callees_of: Callable[[FunctionKey], Iterable[FunctionKey]]
) -> list[FunctionKey]:
    """All that the roots lead to, each after its callees unless they form a cycle."""
    order, seen = [], set()
    stack = [(function, False) for function in roots]
    while stack:
        function, is_finished = stack.pop()
        if is_finished:
            order.append(function)
        elif function not in seen:
            seen.add(function)
            stack.append((function, True))
            stack += [(callee, False) for callee in callees_of(function)]
    return order


def disjoint(
    changes: Iterable[Change], touched: Callable[[Change], Set[FunctionKey]]
) -> list[Change]:
    """Each change that touches no function of an earlier one, so that one build can judge all."""
    taken: set[FunctionKey] = set()
    batch = []
    for change in changes:
        if taken.isdisjoint(functions := touched(change)):
            taken |= functions
            batch.append(change)
    return batch
