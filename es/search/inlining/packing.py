"""Filling one trial build with as much promise as it can judge."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from es.policy.names import FunctionKey
from es.project.call_graph import disjoint
from es.search.inlining.moves import Kind
from es.search.inlining.ranking import RankedMove

# A module is compiled only if its moves promise this share of what the average module's do.
_WORTH_COMPILING = 0.5

ModulesOf = Callable[[Iterable[FunctionKey]], set[int]]


def by_priority(candidates: Sequence[RankedMove]) -> list[RankedMove]:
    """A move that takes functions which many others want must promise more."""
    demand: dict[FunctionKey, float] = {}
    for move, value, _ in candidates:
        for function in move.touched:
            demand[function] = demand.get(function, 0) + value

    def priority(candidate: RankedMove) -> tuple[bool, float]:
        wanted = math.fsum(demand[function] for function in candidate.move.touched)
        # A region is offered only once.
        return candidate.move.kind is Kind.REGION, candidate.value / math.sqrt(wanted + 1)

    return sorted(candidates, key=priority, reverse=True)


def pack_many(
    candidates: Sequence[RankedMove], modules_of: ModulesOf | None, count: int
) -> list[list[RankedMove]]:
    """Up to `count` packs, each from the moves that the ones before it left."""
    packs: list[list[RankedMove]] = []
    while len(packs) < count and (batch := pack(candidates, modules_of)):
        packs.append(batch)
        taken = {each.move for each in batch}
        candidates = [each for each in candidates if each.move not in taken]
    return packs


def pack(candidates: Sequence[RankedMove], modules_of: ModulesOf | None) -> list[RankedMove]:
    """Moves that share no function, the earliest first.

    With `modules_of`, they are only in modules that are worth a compile.
    """
    batch = disjoint(candidates, lambda each: each.move.touched)
    if modules_of is None:
        return batch
    promise: Counter[int] = Counter()
    at_stake: Counter[int] = Counter()
    for move, value, _ in batch:
        modules = modules_of(move.callees)
        for module in modules:
            promise[module] += round(1000 * value / len(modules))
            at_stake[module] += round(1000 * value / math.sqrt(len(modules)))
    least = _WORTH_COMPILING * promise.total() / max(len(promise), 1)
    worthy = {module for module, value in at_stake.items() if value >= least}
    if len(worthy) == len(at_stake):
        return batch
    allowed = (each for each in candidates if modules_of(each.move.callees) <= worthy)
    return disjoint(allowed, lambda each: each.move.touched)
