"""Searching for each function's attributes. One build tries an attribute on all of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from es.policy.names import FunctionKey
from es.policy.policy import Policy
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.trials import Trials

_MOST_FUNCTIONS = 500  # The largest. Taking an attribute away costs a flag for each.
_ATTRIBUTES_PER_ROUND = 3
_SWEEPS = 2  # Through all the attributes. Other levers change the functions meanwhile.


@dataclass(frozen=True, kw_only=True)
class AttributesPass:
    """A pass that keeps an attribute on the functions it shrinks. Its state counts tries."""

    attributes: Sequence[str]
    least_gain: int = 0  # The bytes that each changed attribute must save.
    name = "attributes"
    promise = 0.001

    def start(self, trials: Trials, earlier: Policy) -> int:
        return 0

    def can_go_on(self, state: int, trials: Trials) -> bool:
        has_more = state < _SWEEPS * len(self.attributes) and trials.best.sizes
        return bool(has_more) and trials.meter.allows(2)

    def is_midway(self, state: int) -> bool:
        return False

    def round(self, state: int, trials: Trials) -> int:
        best, functions = trials.best, _functions(trials)
        winners: dict[FunctionKey, tuple[int, str]] = {}  # The bytes saved, and by which.
        width = trials.meter.batch_size
        count = min(-(-_ATTRIBUTES_PER_ROUND // width) * width, len(self.attributes))
        count = next((n for n in range(count, 0, -1) if trials.meter.has_room(n + 1)), 0)
        tried = [
            self.attributes[turn % len(self.attributes)] for turn in range(state, state + count)
        ]
        policies = [_toggled(best.policy, [(f, each) for f in functions]) for each in tried]
        builds = trials.attempt_all(policies, best, call_sites=False)
        for attribute, built in zip(tried, builds, strict=True):
            sizes = built.sizes if isinstance(built, Build) else {}
            # A function that left the image was inlined, and its callers paid for that.
            for function in sizes.keys() & functions:
                saved = best.sizes[function] - sizes[function]
                if saved > winners.get(function, (self.least_gain,))[0]:
                    winners[function] = saved, attribute
        ranked = sorted(winners, key=lambda function: (-winners[function][0], function))
        _confirm([(function, winners[function][1]) for function in ranked], trials)
        return state + count

    def reserve(self, trials: Trials) -> int:
        return 0

    def finish(self, state: int, trials: Trials) -> None:
        """Each attribute was measured on its own function, so there is nothing to take out."""

    def encode(self, state: int) -> Checkpoint:
        return Checkpoint({self.name: state})

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> int:
        return checkpoint.values.get(self.name, 0)


def _confirm(winners: Sequence[tuple[FunctionKey, str]], trials: Trials) -> None:
    """Builds the winners, which come best first. If the whole grows, half may still pay."""
    best = trials.best
    for count in sorted({len(winners), len(winners) // 2} - {0}, reverse=True):
        if not trials.meter.has_room(1):
            return
        built = trials.attempt(_toggled(best.policy, winners[:count]), best)
        if isinstance(built, Build) and built.linked_bytes < best.linked_bytes:
            if failure := trials.accept(built):
                trials.say(f"{failure}\nThe search goes on without this round's attributes.")
            return


def _functions(trials: Trials) -> Sequence[FunctionKey]:
    project, best = trials.project, trials.best
    free = [
        function
        for function in best.sizes
        if project.modules_of([function])
        and function not in trials.limits.protected_bodies
        and function not in best.folds
        and not (project.is_lto and project.catalog.is_ambiguous(function))
    ]
    return sorted(free, key=lambda function: (-best.sizes[function], function))[:_MOST_FUNCTIONS]


def _toggled(policy: Policy, changes: Iterable[tuple[FunctionKey, str]]) -> Policy:
    given = dict(policy.attributes)
    for function, attribute in changes:
        given[function] = given.get(function, frozenset()) ^ {attribute}
    return replace(policy, attributes={f: names for f, names in given.items() if names})
