"""Giving the next round to the pass that is paying."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from es.search.passes import Pass

_MEMORY_BUILDS = 4  # After this many more builds, a measured rate counts for half.
_PROMISE_BUILDS = 4  # After this many, a pass's promise does.


@dataclass(frozen=True)
class PassSchedule:
    """For each pass by name: the bytes that it saved, its builds, and its recent rate.

    A rate is the share of the size that one build saves. Gains come in bursts, so a pass is also
    credited with its promise, which fades as it spends builds. Passes that find nothing therefore
    share the budget in proportion to their promises.
    """

    saved: Mapping[str, int] = field(default_factory=dict)
    builds: Mapping[str, int] = field(default_factory=dict)
    rates: Mapping[str, float] = field(default_factory=dict)

    def choose(self, ready: Sequence[Pass[Any]]) -> Pass[Any]:
        def expected(each: Pass[Any]) -> float:
            fading = _PROMISE_BUILDS / (_PROMISE_BUILDS + self.builds.get(each.name, 0))
            return self.rates.get(each.name, 0) + each.promise * fading

        return max(ready, key=expected)

    def after_round(self, played: Pass[Any], saved: int, builds: int, size: int) -> "PassSchedule":
        """A first round takes what is easy, so a rate above the promise lasts for one round."""
        name, builds = played.name, max(builds, 1)
        kept = 0.5 ** (builds / _MEMORY_BUILDS)
        earlier = min(self.rates.get(name, 0), played.promise)
        rate = kept * earlier + (1 - kept) * saved / builds / max(size, 1)
        return replace(
            self.with_saving(name, saved),
            builds={**self.builds, name: self.builds.get(name, 0) + builds},
            rates={**self.rates, name: rate},
        )

    def with_saving(self, name: str, saved: int) -> "PassSchedule":
        return replace(self, saved={**self.saved, name: self.saved.get(name, 0) + saved})
