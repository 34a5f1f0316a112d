"""A move: a few decisions changed together, and the functions that it is judged by."""

import enum
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from es.binaries.symbols import demangled
from es.policy.names import EVERY_CALLER, Choice, Choices, FunctionKey
from es.project.build import Build
from es.project.call_graph import CallGraph

Flips = Mapping[Choice, bool | None]  # None takes a decision back.


class Kind(enum.IntEnum):
    """The shape of a move. Checkpoints store these numbers."""

    INLINE = 0  # Inline every call of one function.
    KEEP_CALLS = 1  # Inline no call of one function.
    LIFT = 2  # Keep the calls of a wrapper, and inline what only it calls.
    LOWER = 3  # Keep the calls of a function, and inline the thin wrappers around it.
    FLATTEN = 4  # Inline a function and what it calls.
    GATHER = 5  # Inline all that only one function calls.
    TWINS = 6  # One decision for functions that the linker folds.
    PAIR = 7  # The calls from one caller.
    REGION = 8  # What another solution does in one part of the graph.


@dataclass(frozen=True, eq=False)
class Move:
    """Decisions that change together, and the functions of the image that they change."""

    kind: Kind
    flips: Flips
    touched: frozenset[FunctionKey]
    added: float = 0  # A guess at the bytes it adds, and at those it removes.
    removed: float = 0

    def __str__(self) -> str:
        verbs = {True: "inlining", False: "not inlining", None: "leaving the compiler to decide on"}
        return " and ".join(
            f"{verbs[inline]} {demangled(callee.name)}"
            + (f" in {demangled(caller.name)}" if caller.name else "")
            for (caller, callee), inline in self.flips.items()
        )

    @property
    def guess(self) -> float:
        return self.added - self.removed

    @cached_property
    def callees(self) -> frozenset[FunctionKey]:
        return frozenset(callee for _, callee in self.flips)

    @cached_property
    def identity(self) -> int:
        return identity(self.flips)


def identity(flips: Flips) -> int:
    """The same number in every round and every process."""
    text = "\0".join(f"{a}\0{b}\0{c}\0{d}\0{v}" for ((a, b), (c, d)), v in sorted(flips.items()))
    return int.from_bytes(
        hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=7).digest()
    )


def make_move(
    graph: CallGraph, kind: Kind, flips: Flips, added: float = 0, removed: float = 0
) -> Move:
    callees = [callee for caller, callee in flips if caller == EVERY_CALLER]
    return Move(
        kind, flips, graph.holders_of(_callers(graph, flips)).union(callees), added, removed
    )


def rewritten(graph: CallGraph, moves: Iterable[Move]) -> set[FunctionKey]:
    """Every function whose body the moves change, whether or not it is in the image."""
    return graph.with_inlined_into(
        caller for move in moves for caller in _callers(graph, move.flips)
    )


def applied(graph: CallGraph, moves: Sequence[Move], by_caller: bool) -> dict[Choice, bool]:
    """The graph's choices with the moves made, and with all that they could tip held in place.

    A changed body has another cost, and a local function is inlined into its last caller. Left
    free, those decisions would carry a move's effect beyond the functions that judge it.
    """
    choices = dict(graph.build.choices)
    callees = {callee for move in moves for callee in move.callees}
    below = {s.callee for f in callees for s in graph.calls.get(f, ()) if not s.inlined}
    if not graph.build.link.is_lto:
        below = {function for function in below if function.source}
    for function in (rewritten(graph, moves) | below) - callees:
        sites = graph.sites((EVERY_CALLER, function))
        if all(site.inlined and site.is_last_call for site in sites):
            continue
        if (outcome := graph.outcome((EVERY_CALLER, function))) is not None:
            choices.setdefault((EVERY_CALLER, function), outcome)
        elif by_caller:
            for pair in {(site.caller, function) for site in graph.calls_to[function]}:
                if (outcome := graph.outcome(pair)) is not None:
                    choices.setdefault(pair, outcome)
    flips = {choice: inline for move in moves for choice, inline in move.flips.items()}
    overruled = {callee for caller, callee in flips if caller == EVERY_CALLER}
    kept = {choice: inline for choice, inline in choices.items() if choice[1] not in overruled}
    return {c: inline for c, inline in {**kept, **flips}.items() if inline is not None}


def overlapping(moves: Sequence[Move]) -> list[list[Move]]:
    """Groups that share no function with each other. The order of the moves is kept."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    groups = DisjointSet(moves)
    first: dict[FunctionKey, Move] = {}
    for move in moves:
        for function in move.touched:
            groups.merge(first.setdefault(function, move), move)
    ordered = defaultdict(list)
    for move in moves:
        ordered[groups[move]].append(move)
    return list(ordered.values())


def compatible(graph: CallGraph, moves: Sequence[Move]) -> list[Move]:
    """Moves can share a holder, but none may rewrite a function that an earlier one decides on."""
    decided: set[FunctionKey] = set()
    changed: set[FunctionKey] = set()
    chosen = []
    for move in moves:
        bodies = rewritten(graph, [move]) | move.callees
        if changed.isdisjoint(move.callees) and decided.isdisjoint(bodies):
            decided |= move.callees
            changed |= bodies
            chosen.append(move)
    return chosen


def regions_toward(other: Choices, build: Build) -> list[Flips]:
    """How another solution differs, region by region, so that only its better parts are taken."""
    graph, ours = CallGraph(build), build.choices
    moves = [
        make_move(graph, Kind.REGION, {choice: other.get(choice)})
        for choice in sorted({*ours, *other})
        if ours.get(choice) != other.get(choice)
    ]
    # A decision that only holds a call in place touches nothing, and `applied` brings it back.
    moves = [move for move in moves if move.touched - move.callees]
    return [merged(group).flips for group in overlapping(moves)]


def merged(moves: Sequence[Move], kind: Kind = Kind.REGION) -> Move:
    flips = {choice: inline for move in moves for choice, inline in move.flips.items()}
    return Move(kind, flips, frozenset().union(*(move.touched for move in moves)))


def growths(graph: CallGraph, trial: Build, moves: Sequence[Move]) -> list[int]:
    """The bytes that each of some disjoint moves added in the trial.

    A function that none of them touches may change too, as when its last call proves dead. That
    is shared among the moves that touch its callers or callees.
    """
    base = graph.build
    owners = {function: index for index, move in enumerate(moves) for function in move.touched}
    found = [trial.bytes_of(move.touched) - base.bytes_of(move.touched) for move in moves]
    for function in {f for f, _ in base.sizes.items() ^ trial.sizes.items()} - owners.keys():
        near = graph.holders_of(site.caller for site in graph.calls_to.get(function, ())).union(
            site.callee for site in graph.calls.get(function, ())
        )
        suspects = {owners[each] for each in near if each in owners}
        growth = trial.bytes_of([function]) - base.bytes_of([function])
        for index in suspects:
            found[index] += round(growth / len(suspects))
    return found


def _callers(graph: CallGraph, flips: Flips) -> list[FunctionKey]:
    return [s.caller for c, inline in flips.items() for s in graph.sites(c) if s.inlined != inline]
