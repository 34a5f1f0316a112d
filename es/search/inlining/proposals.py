"""The moves worth a try from one build, each with a rough guess at its effect.

The guesses only order the moves. Every gain that counts is measured.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from es.compilers.facts import Linkage
from es.policy.names import EVERY_CALLER, FunctionKey
from es.project.build import Site
from es.project.call_graph import CallGraph
from es.project.costs import EVEN_COST, usual_cost
from es.project.project import Project
from es.search.inlining.moves import Kind, Move, make_move

_BYTES_PER_COST = 0.45
_COST_OF_A_CALL = 15  # The part of a call's cost that stands for time, not bytes.
_LOST_FOLDING = 3  # Bytes by which a call gets in the way of the code around it.
_MOST_GROWTH = 400  # A move guessed to add more bytes than this is not tried.
_MOST_OVERHEAD = 48
_MOST_FLIPS = 8


class Callee(NamedTuple):
    """What is known of a function that some decidable call names."""

    remaining: Sequence[Site]  # Decidable calls that the image still has.
    inlined: int  # Copies of its body that a decision would take back.
    cost: float
    growth: float  # Bytes that one inlining is guessed to add.
    freed: int  # Bytes that the image is guessed to lose with its last call.


class Proposer:
    """The source of moves for one build. It proposes none on a function that is not free."""

    def __init__(self, graph: CallGraph, project: Project, is_free: Callable[[FunctionKey], bool]):
        self._graph, self._project = graph, project
        sizes = sorted(graph.live.values()) or [0]
        # The bytes of a function that does next to nothing.
        self._overhead = min(sizes[len(sizes) // 25], _MOST_OVERHEAD)
        self.callees = {
            function: self._callee(function, decidable)
            for function, sites in sorted(graph.calls_to.items())
            if is_free(function) and (decidable := [site for site in sites if site.decidable])
        }

    def single_call_moves(self) -> list[Move]:
        """Inlining the only call of a function nearly always pays, if the function then goes."""
        return [
            self._move(Kind.INLINE, [function], [], callee.growth, callee.freed)
            for function, callee in self.callees.items()
            if len(callee.remaining) == 1
            and callee.freed
            and callee.remaining[0].caller != function
        ]

    def moves(self, by_caller: bool) -> list[Move]:
        found: list[Move] = []
        for function, callee in self.callees.items():
            if callee.remaining:
                found += self._inlinings(function, callee)
            if callee.inlined and callee.cost > EVEN_COST - 5:
                found += self._call_keepings(function, callee)
            if by_caller:
                found += self._pairs(function, callee)
        found += [*self._gatherings(), *self._twins()]
        unique = {move.identity: move for move in reversed(found) if move.guess < _MOST_GROWTH}
        return list(unique.values())

    def _callee(self, function: FunctionKey, sites: Sequence[Site]) -> Callee:
        graph = self._graph
        cost = usual_cost(self._project, function, sites)
        calls = sum(not site.inlined for site in graph.calls.get(function, ()))
        growth = _BYTES_PER_COST * (cost - EVEN_COST - _COST_OF_A_CALL * calls)
        if function in graph.live:
            # The compiler stops counting at its threshold, so trust the size more than the cost.
            body = graph.live[function] - self._overhead
            growth = max(min(growth, 0.9 * body), 0.6 * body - 12)
        remaining = graph.remaining(function)
        decidable = [site for site in remaining if site.decidable]
        can_go = len(decidable) == len(remaining) and self._project.can_vanish(function)
        return Callee(
            decidable,
            sum(graph.copies[site.caller] for site in sites if site.inlined),
            cost,
            growth,
            graph.build.bytes_of([function]) if can_go else 0,
        )

    def _move(
        self,
        kind: Kind,
        inline: Sequence[FunctionKey],
        keep: Sequence[FunctionKey],
        added: float,
        removed: float,
    ) -> Move:
        flips = {(EVERY_CALLER, function): False for function in keep}
        flips |= {(EVERY_CALLER, function): True for function in inline}
        return make_move(self._graph, kind, flips, added, removed)

    def _inlining(self, kind: Kind, functions: Sequence[FunctionKey]) -> Move:
        callees = [self.callees[function] for function in functions]
        # A call inside a function that is inlined too is copied with it.
        copies = {f: len(callee.remaining) for f, callee in zip(functions, callees, strict=True)}
        added = sum(
            callee.growth * copies.get(site.caller, 1)
            for callee in callees
            for site in callee.remaining
        )
        removed = self._graph.build.bytes_of([f for f in functions if self._project.can_vanish(f)])
        return self._move(kind, functions, [], added, removed)

    def _called_by(self, function: FunctionKey) -> Counter[FunctionKey]:
        """How many calls stay in its body, for each callee that could be inlined there."""
        return Counter(
            site.callee
            for site in self._graph.calls.get(function, ())
            if site.decidable
            and not site.inlined
            and site.callee in self.callees
            and site.callee != function
        )

    def _inlinings(self, function: FunctionKey, callee: Callee) -> Iterator[Move]:
        if len(callee.remaining) * callee.growth - callee.freed >= _MOST_GROWTH:
            return
        yield self._inlining(Kind.INLINE, [function])
        # Constants and local objects often fold away only once every level is inlined.
        tree = [function]
        for each in tree:
            if len(tree) < _MOST_FLIPS:
                tree += [f for f in self._called_by(each) if f not in tree and self._is_small(f)]
        for end in sorted({2, len(tree)}) if len(tree) > 1 else ():
            yield self._inlining(Kind.FLATTEN, tree[:end])

    def _is_small(self, function: FunctionKey) -> bool:
        callee = self.callees[function]
        return len(callee.remaining) * callee.growth - callee.freed < 100

    def _call_keepings(self, function: FunctionKey, callee: Callee) -> Iterator[Move]:
        graph = self._graph
        is_defined_elsewhere = (
            self._project.catalog.linkage.get(function) == Linkage.AVAILABLE_EXTERNALLY
        )
        is_new = function not in graph.live and not is_defined_elsewhere
        if is_new and callee.inlined == 1 and callee.cost < 25:
            return
        added = is_new * (self._overhead + 20 + callee.growth) + callee.inlined * _LOST_FOLDING
        removed = callee.inlined * callee.growth
        private = [
            each
            for each, count in self._called_by(function).items()
            if count == 1
            and not is_defined_elsewhere
            and self.callees[each].freed
            and len(self.callees[each].remaining) <= graph.copies[function]
        ]
        if private and callee.cost <= 0 and len(graph.calls[function]) == 1:
            return  # It only forwards, so the one function would just take the other's place.
        removed += self._overhead * len(private)
        kind = Kind.LIFT if private else Kind.KEEP_CALLS
        yield self._move(kind, private, [function], added, removed)

        thin = []
        for holder in sorted(graph.holders[function] - {function, *private}):
            if (wrapper := self.callees.get(holder)) and wrapper.freed and wrapper.remaining:
                rest = max(wrapper.freed - self._overhead - callee.growth, 0)
                if (grown := (len(wrapper.remaining) - 1) * rest) < self._overhead + 10:
                    thin.append(holder)
                    added, removed = added + grown, removed + self._overhead
        if thin:
            yield self._move(Kind.LOWER, private + thin, [function], added, removed)

    def _gatherings(self) -> Iterator[Move]:
        """A local object stays in memory until its constructor, methods and destructor all go."""
        own = defaultdict(list)
        for function, callee in self.callees.items():
            callers = {site.caller for site in callee.remaining}
            if len(callers) == 1 and function not in callers and self._is_small(function):
                own[callers.pop()].append(function)
        for functions in own.values():
            if 1 < len(functions) <= _MOST_FLIPS:
                yield self._inlining(Kind.GATHER, functions)

    def _twins(self) -> Iterator[Move]:
        folds = self._graph.build.folds
        for fold in sorted(map(sorted, set(folds.values()))):
            if all(f in self.callees and self.callees[f].remaining for f in fold):
                yield self._inlining(Kind.TWINS, fold)
        # Instances of one template with one cost would probably fold, if they were functions.
        alike = defaultdict(list)
        for function, callee in self.callees.items() if folds else ():
            if callee.inlined and callee.cost > EVEN_COST:
                shape = len(self._graph.calls[function])
                alike[function.name[:12], round(callee.cost), shape].append(function)
        for functions in alike.values():
            if len(functions) > 1:
                callees = [self.callees[function] for function in functions]
                added = self._overhead + 10 + callees[0].growth
                removed = sum(callee.inlined * callee.growth for callee in callees)
                yield self._move(Kind.TWINS, [], functions, added, removed)

    def _pairs(self, function: FunctionKey, callee: Callee) -> Iterator[Move]:
        """Where a function stays in the image anyway, each caller can choose for itself."""
        graph = self._graph
        by_pair = defaultdict(list)
        for site in graph.sites((EVERY_CALLER, function)):
            by_pair[site.caller, site.inlined].append(site)
        is_defined_elsewhere = (
            self._project.catalog.linkage.get(function) == Linkage.AVAILABLE_EXTERNALLY
        )
        if len(by_pair) < 2 or not (function in graph.live or is_defined_elsewhere):
            return
        for (caller, inlined), sites in by_pair.items():
            cheaper = _BYTES_PER_COST * (callee.cost - sites[0].plain_cost)
            growth = graph.copies[caller] * len(sites) * (callee.growth - cheaper)
            if caller != function and (inlined or growth < 60):
                added, removed = (0, growth) if inlined else (growth, 0)
                yield make_move(graph, Kind.PAIR, {(caller, function): not inlined}, added, removed)
