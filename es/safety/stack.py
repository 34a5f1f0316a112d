"""The stack of whole chains of calls, read from the code of a linked file.

A chain begins at an entry: a function that nothing calls, or whose address is taken. It ends in
the file, or at a call that cannot be followed: of an import, or through a pointer. Nothing tells
how deep those go, so the depth at which each is made is bounded too.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads its subpackages on first use, which spares every command their start.

from es.binaries.code.program import Program
from es.binaries.code.walk import INDIRECT
from es.safety.violation import STACK, Violation

_DEEPEST = ""  # The end of a chain that stays in the file.
_TINY = 2.0**-20  # A sparse graph takes a weight of zero for no edge.
# Routines for strings, trees and memory, whose calls inlining moves about all the time.
_LIGHT_ROUTINE = re.compile(
    r"mem(?:cpy|move|set|cmp|chr)|bcmp|strn?(?:len|cmp)|strchr|_Z(?:n[wa]|d[la]).*"
    r"|_ZNK?(?:St7__cxx1112basic_string|St3__112basic_string|Ss).*|_ZSt\d+_Rb_tree_.*"
)
_LIGHT_ROUTINE_BYTES, _IMPORT_BYTES, _UNBOUNDED_BYTES = 256, 64 << 10, 1 << 40

Edges = Mapping[
    int, Mapping[int, int]
]  # The caller's stack during its deepest call of each callee.


@dataclass(frozen=True)
class StackAllowance:
    """A chain may grow by so many bytes, or by this share of its entry's deepest chain."""

    bytes: int
    share: float = 0.0


BARE_METAL, HOSTED = StackAllowance(32, 0.05), StackAllowance(256)


class Chains:
    """How deep each function's chains go. A cycle of calls counts once, by its shortest way."""

    def __init__(self, program: Program) -> None:
        self.program, bodies = program, program.bodies
        self.edges: dict[int, dict[int, int]] = {function: {} for function in bodies}
        # By the end of the chain, the depth that each function reaches before any further call.
        self.own = {function: {_DEEPEST: body.frame} for function, body in bodies.items()}
        for function, body in bodies.items():
            for callee, depth in body.calls:
                if isinstance(callee, str):
                    self.own[function][callee] = max(depth, self.own[function].get(callee, 0))
                elif callee in bodies:
                    self.edges[function][callee] = max(depth, self.edges[function].get(callee, 0))
        self.ends = {end: i for i, end in enumerate(sorted(set().union(*self.own.values())))}
        self.cycles: list[list[int]] = []
        self._depths: dict[int, np.ndarray] = {}
        self._groups = list(_callees_first(self.edges))
        for group in self._groups:
            self._measure(group)

    def depth(self, function: int, end: str = _DEEPEST) -> float:
        """Minus infinity if no chain of the function has this end."""
        return float(self._depths[function][self.ends[end]]) if end in self.ends else -np.inf

    def depths(self, functions: Sequence[int], ends: Sequence[str]) -> np.ndarray:
        """For each end, the deepest chain of any of these namesakes."""
        return np.max([self._depths[f] for f in functions], axis=0)[[self.ends[e] for e in ends]]

    @cached_property
    def deepest(self) -> int:
        """The bytes of the deepest chain of all."""
        return int(max(map(self.depth, self.program.entries), default=0))

    def on_chains_past(self, entry: int, ends: Sequence[str], limits: np.ndarray) -> list[int]:
        """The functions of every chain from the entry that passes the limit of its end."""
        reached, columns = {entry: 0}, [self.ends[end] for end in ends]
        for caller in self._callers_first:
            for callee, depth in self.edges[caller].items() if caller in reached else ():
                at = reached[caller] + depth
                if (at + self._depths[callee][columns] > limits).any():
                    reached[callee] = max(at, reached.get(callee, 0))
        return list(reached)

    @cached_property
    def _callers_first(self) -> list[int]:
        """A cycle's functions come twice, since a chain may enter it at any of them."""
        return [f for group in reversed(self._groups) for f in group * min(len(group), 2)]

    def _measure(self, group: list[int]) -> None:
        members, leaving = set(group), np.full((len(group), len(self.ends)), -np.inf, np.float32)
        for row, function in zip(leaving, group, strict=True):
            for end, depth in self.own[function].items():
                row[self.ends[end]] = depth
            for callee, depth in self.edges[function].items():
                if callee not in members:
                    np.maximum(row, self._depths[callee] + depth, out=row)
        if len(group) > 1 or group[0] in self.edges[group[0]]:
            self.cycles.append(group)
        if len(group) == 1:
            self._depths[group[0]] = leaving[0]
            return
        distances = np.floor(scipy.sparse.csgraph.dijkstra(_matrix(self.edges, group))).astype(
            np.float32
        )
        for function, row in zip(group, distances, strict=True):
            self._depths[function] = (leaving + row[:, None]).max(axis=0)


def stack_violations(plain: Chains, tuned: Chains, allowed: StackAllowance) -> Iterator[Violation]:
    yield from _deeper_chains(plain, tuned, allowed)
    yield from _lost_tail_calls(plain, tuned)
    for cycle in tuned.cycles:
        if turn := _costlier_turn(plain, tuned, cycle):
            names = " and ".join(sorted(map(tuned.program.name, turn))[:3])
            message = f"The recursion through {names} takes more stack on each turn."
            yield Violation(message, _grown(plain, tuned, cycle), STACK)


def _deeper_chains(plain: Chains, tuned: Chains, allowed: StackAllowance) -> Iterator[Violation]:
    before, after = plain.program, tuned.program
    ends = [end for end in plain.ends if end in tuned.ends]  # The first is _DEEPEST.
    needs = np.array([_most_stack_of(end) for end in ends])
    entries = {name for function in before.entries for name in before.names(function)}
    for name in sorted(entries & after.by_name.keys()):
        usual, now = (
            plain.depths(before.by_name[name], ends),
            tuned.depths(after.by_name[name], ends),
        )
        # A call that is new, as of memcpy, may be made as deep as the plain build goes.
        growth = now - np.where(np.isinf(usual), usual[0], usual)
        # A chain does not matter while it stays within the deepest, with all that its end needs.
        growth = np.minimum(growth, now - usual[0] + needs)
        worst = int(growth.argmax())
        if growth[worst] > (most := max(allowed.bytes, allowed.share * usual[0])):
            end, limits = ends[worst], np.full(len(ends), np.inf)
            limits[growth > most] = now[growth > most] - growth[growth > most] + most
            entry = max(after.by_name[name], key=lambda function: tuned.depth(function, end))
            where = {_DEEPEST: "", INDIRECT: " to a call through a pointer"}.get(end, f" to {end}")
            yield Violation(
                f"The stack of the deepest chain of calls from {name}{where} grows by "
                f"{growth[worst]:,.0f} bytes, to {now[worst]:,.0f}.",
                _grown(plain, tuned, tuned.on_chains_past(entry, ends, limits)),
                STACK,
            )


def _most_stack_of(end: str) -> int:
    """What a call that leaves the file is taken to need. Its own frames cannot be seen."""
    if end == INDIRECT:
        return _UNBOUNDED_BYTES
    return _LIGHT_ROUTINE_BYTES if _LIGHT_ROUTINE.fullmatch(end) else _IMPORT_BYTES


def _lost_tail_calls(plain: Chains, tuned: Chains) -> Iterator[Violation]:
    """Functions that jump to each other through pointers form a cycle that no code shows."""
    before, after = plain.program, tuned.program
    for function in sorted(before.address_taken):
        name = before.name(function)
        if _jumps_onward(plain, function):
            for now in _counterparts(
                function,
                before.by_name[name],
                after.by_name.get(name, ()),
                before.address_taken,
                after.address_taken,
            ):
                usual = plain.depth(function, INDIRECT)
                if tuned.depth(now, INDIRECT) > 0 and not (usual and _jumps_onward(tuned, now)):
                    message = f"{name} no longer ends in a tail call through a pointer."
                    yield Violation(message, frozenset({name}), STACK)


def _counterparts(
    function: int,
    namesakes: Sequence[int],
    others: Sequence[int],
    alike: Container[int],
    others_alike: Container[int],
) -> Sequence[int]:
    """Those of another build's namesakes that a function may be.

    Inlining changes which namesakes there are, but not the order of those that it cannot remove,
    such as the recursive ones. `alike` has those of the function's own kind.
    """
    own = sorted(each for each in namesakes if each in alike)
    theirs = sorted(each for each in others if each in others_alike)
    return [theirs[own.index(function)]] if len(own) == len(theirs) else others


def _jumps_onward(chains: Chains, function: int) -> bool:
    seen, waiting = {function}, [function]
    while waiting:
        for callee, depth in chains.program.bodies[waiting.pop()].calls:
            if not depth and callee == INDIRECT:
                return True
            if not depth and isinstance(callee, int) and callee in chains.edges.keys() - seen:
                seen.add(callee)
                waiting.append(callee)
    return False


def _costlier_turn(plain: Chains, tuned: Chains, cycle: list[int]) -> list[int]:
    """Functions of a cycle whose turn takes more stack than it does in the plain build.

    Inlining changes which functions a cycle has. So both builds are reduced to the functions that
    they share, and each step between two of those is set against the plain build's.
    """
    before, after = plain.program, tuned.program
    recursive = {function: group for group in plain.cycles for function in group}
    recursive_now = {function for group in tuned.cycles for function in group}
    twins = {
        function: twin
        for function in cycle
        for name in sorted(after.names(function))
        for twin in _counterparts(
            function, after.by_name[name], before.by_name.get(name, ()), recursive_now, recursive
        )
        if twin in recursive
    }
    if not twins:  # The plain build made a loop of it.
        takes_stack = any(tuned.edges[f].get(callee) for f in cycle for callee in cycle)
        return cycle if takes_stack else []
    usual = sorted({function for twin in twins.values() for function in recursive[twin]})
    steps_before = _steps(plain.edges, usual, set(twins.values()))
    place = {function: index for index, function in enumerate(usual)}
    # A call that inlining took over from a callee is no step of the plain build.
    shortest = np.floor(scipy.sparse.csgraph.dijkstra(_matrix(plain.edges, usual)))
    growth: dict[tuple[int, int], float] = {}
    for caller, steps in _steps(tuned.edges, cycle, set(twins)).items():
        first = twins[caller]
        for callee, depth in steps.items():
            last = twins[callee]
            ways = (d + shortest[place[via], place[last]] for via, d in steps_before[first].items())
            known = steps_before[first].get(last, min(ways, default=np.inf))
            growth[caller, callee] = depth - known if np.isfinite(known) else depth
    return _positive_cycle(growth)


def _steps(edges: Edges, group: Sequence[int], stops: set[int]) -> Edges:
    """From each stop, the most stack on the way to each next stop, through the group's others."""
    members, onward = set(group), dict[int, dict[int, int]]()

    def reached(function: int) -> dict[int, int]:
        if function not in onward:
            found = onward[function] = dict[int, int]()
            for callee, depth in edges[function].items():
                if callee in members:
                    further = {callee: 0} if callee in stops else dict(reached(callee))
                    for stop, more in further.items():
                        found[stop] = max(found.get(stop, 0), depth + more)
        return onward[function]

    return {stop: reached(stop) for stop in sorted(stops)}


def _positive_cycle(weights: Mapping[tuple[int, int], float]) -> list[int]:
    """The starts of the edges that grew, if the weights of any cycle add up to more than zero."""
    grown = [edge for edge, weight in weights.items() if weight > 0]
    if not grown:
        return []
    if loops := [caller for caller, callee in grown if caller == callee]:
        return loops
    edges: dict[int, dict[int, int]] = defaultdict(dict)
    for (caller, callee), weight in weights.items():
        edges[caller][callee] = -int(weight)
    try:
        scipy.sparse.csgraph.bellman_ford(_matrix(edges, list(edges)), indices=0)
    except scipy.sparse.csgraph.NegativeCycleError:
        return sorted({caller for caller, _ in grown})
    return []


def _grown(plain: Chains, tuned: Chains, functions: Sequence[int]) -> frozenset[str]:
    """The names of those that are new, or that have a larger frame."""
    before, after = plain.program, tuned.program

    def has_grown(function: int) -> bool:
        usual = [before.bodies[f].frame for f in before.by_name.get(after.name(function), ())]
        return after.bodies[function].frame > max(usual, default=-1)

    return frozenset(map(after.name, list(filter(has_grown, functions)) or functions))


def _matrix(edges: Edges, functions: Sequence[int]) -> "scipy.sparse.csr_array":
    place = {function: index for index, function in enumerate(functions)}
    cells = [(place[f], place[g], d) for f in functions for g, d in edges[f].items() if g in place]
    rows, columns, depths = np.array(cells, dtype=np.int32).reshape(-1, 3).T.copy()
    return scipy.sparse.csr_array((depths + _TINY, (rows, columns)), shape=(len(place), len(place)))


def _callees_first(edges: Edges) -> Iterator[list[int]]:
    """Groups of functions that call each other. Tarjan's method numbers callees first."""
    functions = sorted(edges)
    _, labels = scipy.sparse.csgraph.connected_components(
        _matrix(edges, functions), connection="strong"
    )
    groups = defaultdict(list)
    for function, label in zip(functions, labels, strict=True):
        groups[label].append(function)
    return (groups[label] for label in sorted(groups))
