"""Deciding for each callee whether to inline it, to forbid that, or to leave it alone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from es.policy.names import FunctionKey
from es.project.costs import EVEN_COST
from es.search.guess.link_facts import Callee

_HIGHEST_COST = 100  # The compiler stops counting soon after its threshold.
_LONG_BODY = 256


class Advice(NamedTuple):
    """A decision on some twins, and the bytes that it is expected to save."""

    twins: frozenset[FunctionKey]
    inline: bool
    saved: float  # Less the policy's margin, so that the decision is made if this is above zero.


def advice_on(
    callees: Iterable[Callee], weights: Mapping[str, float], overhead: int
) -> Iterator[Advice]:
    """The better decision for each. Callees come first, and grow the callers that take them in."""
    grown: Counter[FunctionKey] = Counter()
    for callee in callees:
        choices = []
        if callee.calls and callee.linked_bytes:
            body = max(callee.linked_bytes + grown[min(callee.twins)] - overhead, 0)
            copy = _copy_bytes(callee, body, weights)
            saved = -callee.calls * copy - weights["least to inline"]
            if callee.can_leave:
                saved += copy + _saved_by_leaving(callee, body, overhead, weights)
            choices.append(Advice(callee.twins, True, saved))
            if saved > 0:
                each = body if callee.calls == 1 else copy
                grown.update({caller: round(n * each) for caller, n in callee.callers.items()})
        if callee.copies:
            choices.append(
                Advice(callee.twins, False, _saved_by_calling(callee, overhead, weights))
            )
        if choices:
            yield max(choices, key=lambda each: each.saved)


def _copy_bytes(callee: Callee, body: int, weights: Mapping[str, float]) -> float:
    return (
        weights["copy"]
        + weights["copy, body bytes"] * body
        + weights["copy, own calls"] * callee.own_calls
        + weights["copy, arguments"] * callee.arguments
        + weights["copy, constant arguments"] * callee.constant_arguments
        + weights["copy, exception table"] * callee.has_exception_table
        + weights["copy, cost"] * min(callee.cost, _HIGHEST_COST)
    )


def _saved_by_leaving(
    callee: Callee, body: int, overhead: int, weights: Mapping[str, float]
) -> float:
    return (
        weights["leaving"]
        + weights["leaving, overhead"] * overhead
        + weights["leaving, body bytes"] * min(body, _LONG_BODY)
        + weights["leaving, long body"] * max(body - _LONG_BODY, 0)
        + weights["leaving, library"] * callee.is_library
    )


def _saved_by_calling(callee: Callee, overhead: int, weights: Mapping[str, float]) -> float:
    copy = weights["calling"] + weights["calling, cost"] * (callee.cost - EVEN_COST)
    new_body = 0 if callee.linked_bytes else overhead + max(copy, 0)
    return callee.copies * copy - new_body - weights["least to forbid"]
