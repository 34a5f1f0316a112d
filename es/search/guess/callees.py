"""Deciding for each callee whether to inline it, to forbid that, or to leave it alone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from es.policy.names import FunctionKey, is_cxx_name
from es.project.costs import EVEN_COST
from es.search.guess.link_facts import LinkedCallee

_HIGHEST_COST = 100  # The compiler stops counting soon after its threshold.
_LONG_BODY = 256


class Advice(NamedTuple):
    """A decision on some twins, and the bytes that it is expected to save."""

    twins: frozenset[FunctionKey]
    inline: bool
    saved: float  # Less the policy's margin, so that the decision is made if this is above zero.


def advice_on(
    callees: Iterable[LinkedCallee], weights: Mapping[str, float], overhead: int
) -> Iterator[Advice]:
    """The better decision for each. Callees come first, and grow the callers that take them in."""
    grown: Counter[FunctionKey] = Counter()
    for callee in callees:
        choices = []
        if callee.calls and callee.linked_bytes:
            body = max(callee.linked_bytes + grown[min(callee.twins)] - overhead, 0)
            saved = _sum(inlining_terms(callee, body, overhead), weights)
            saved -= weights["least to inline"]
            choices.append(Advice(callee.twins, True, saved))
            if saved > 0:
                each = body if callee.calls == 1 else _sum(_copy_terms(callee, body), weights)
                grown.update({caller: round(n * each) for caller, n in callee.callers.items()})
        if callee.copies:
            choices.append(
                Advice(callee.twins, False, _saved_by_calling(callee, overhead, weights))
            )
        if choices:
            yield max(choices, key=lambda each: each.saved)


def inlining_terms(callee: LinkedCallee, body: int, overhead: int) -> dict[str, float]:
    """What each weight is multiplied by, in the bytes saved by inlining every call."""
    further_copies = callee.calls - callee.can_leave
    leaving = {
        "leaving": 1,
        "leaving, overhead": overhead,
        "leaving, body bytes": min(body, _LONG_BODY),
        "leaving, long body": max(body - _LONG_BODY, 0),
        "leaving, library": callee.is_library,
    }
    return {
        **{term: -further_copies * value for term, value in _copy_terms(callee, body).items()},
        **{term: callee.can_leave * value for term, value in leaving.items()},
    }


def _copy_terms(callee: LinkedCallee, body: int) -> dict[str, float]:
    return {
        "copy": 1,
        "copy, body bytes": body,
        "copy, body bytes of C++": body * is_cxx_name(min(callee.twins).name),
        "copy, own calls": callee.own_calls,
        "copy, arguments": callee.arguments,
        "copy, constant arguments": callee.constant_arguments,
        "copy, exception table": callee.has_exception_table,
        "copy, cost": min(callee.cost, _HIGHEST_COST),
    }


def _sum(terms: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return sum(weights[term] * value for term, value in terms.items())


def _saved_by_calling(callee: LinkedCallee, overhead: int, weights: Mapping[str, float]) -> float:
    copy = weights["calling"] + weights["calling, cost"] * (callee.cost - EVEN_COST)
    new_body = 0 if callee.linked_bytes else overhead + max(copy, 0)
    return callee.copies * copy - new_body - weights["least to forbid"]
