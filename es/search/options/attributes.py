"""Searching for each function's attributes. One build tries an attribute on all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from es.policy.names import FunctionKey
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.passes import (
    Steps,
    Trial,
    View,
    build,
    keep_winners,
)

_MOST_FUNCTIONS = 500  # The largest. Taking an attribute away costs a flag for each.
_ATTRIBUTES_PER_ROUND = 3
_SWEEPS = 2  # Through all the attributes. Other levers change the functions meanwhile.


@dataclass(frozen=True, kw_only=True)
class AttributesPass:
    """A pass that keeps an attribute on the functions it shrinks. Its state counts tries."""

    attributes: Sequence[str]
    least_gain: int = 0  # The bytes that each changed attribute must save.
    name = "attributes"
    promise = 0.0003

    def start(self, view: View, stored: Checkpoint) -> int:
        return int(stored.values.get(self.name, 0))

    def can_go_on(self, state: int, view: View) -> bool:
        has_more = state < _SWEEPS * len(self.attributes) and view.best.sizes
        return bool(has_more) and view.meter.allows(2)

    def round(self, state: int, view: View) -> Steps[int]:
        best, functions = view.best, _functions(view)
        winners: dict[FunctionKey, tuple[int, str]] = {}  # The bytes saved, and by which.
        width = view.meter.batch_size
        count = min(-(-_ATTRIBUTES_PER_ROUND // width) * width, len(self.attributes))
        count = next((n for n in range(count, 0, -1) if view.meter.has_room(n + 1)), 0)
        tried = [
            self.attributes[turn % len(self.attributes)] for turn in range(state, state + count)
        ]
        policies = [_toggled(best.policy, [(f, each) for f in functions]) for each in tried]
        builds = yield from build(*(Trial.of(each, best, call_sites=False) for each in policies))
        for attribute, built in zip(tried, builds, strict=True):
            sizes = built.sizes if isinstance(built, Build) else {}
            # A function that left the image was inlined, and its callers paid for that.
            for function in sizes.keys() & functions:
                saved = best.sizes[function] - sizes[function]
                if saved > winners.get(function, (self.least_gain,))[0]:
                    winners[function] = saved, attribute
        ranked = sorted(winners, key=lambda function: (-winners[function][0], function))
        changes = [(function, winners[function][1]) for function in ranked]
        yield from keep_winners(changes, partial(_trial_with, best), view)
        return state + count

    def checkpoint(self, state: int) -> Checkpoint:
        return Checkpoint({self.name: state})


def _trial_with(best: Build, winners: Sequence[tuple[FunctionKey, str]]) -> Trial:
    """A fault is traced to an attribute, on all the functions that it changes."""
    names = {f"the attribute {attribute}": attribute for _, attribute in winners}

    def policy_with(changes: Sequence[str]) -> Policy:
        chosen = {names[change] for change in changes}
        return _toggled(best.policy, [each for each in winners if each[1] in chosen])

    return Trial(list(names), policy_with, best)


def _functions(view: View) -> Sequence[FunctionKey]:
    project, best = view.project, view.best
    free = [
        function
        for function in best.sizes
        if project.modules_of([function])
        and function not in view.limits.protected_bodies
        and function not in best.folds
        and not (project.is_lto and project.catalog.is_ambiguous(function))
    ]
    return sorted(free, key=lambda function: (-best.sizes[function], function))[:_MOST_FUNCTIONS]


def _toggled(policy: Policy, changes: Sequence[tuple[FunctionKey, str]]) -> Policy:
    given = dict(policy.attributes)
    for function, attribute in changes:
        given[function] = given.get(function, frozenset()) ^ {attribute}
    return replace(policy, attributes={f: names for f, names in given.items() if names})
