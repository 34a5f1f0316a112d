"""Giving the next round to the pass that is paying."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from es.tuning.passes import Pass

_LATEST_WEIGHT = 0.6
# A pass that waits looks better each round, since the others change what it works on.
_GROWTH_WHILE_WAITING = 1.12
_LEAST_RATE = 0.00003


@dataclass(frozen=True)
class Schedule:
    """The bytes that each pass has saved, and the share that its next builds should each save."""

    saved: Mapping[str, int] = field(default_factory=dict)
    rates: Mapping[str, float] = field(default_factory=dict)

    def choose(self, ready: Sequence[Pass[Any]]) -> Pass[Any]:
        return max(ready, key=lambda each: self.rates.get(each.name, each.promise))

    def after_round(self, played: Pass[Any], saved: int, builds: int, size: int) -> "Schedule":
        """A first round takes what is easy, so no pass is expected to beat its promise for long."""
        measured = saved / max(builds, 1) / max(size, 1)
        expected = min(self.rates.get(played.name, played.promise), played.promise)
        rates = {name: rate * _GROWTH_WHILE_WAITING for name, rate in self.rates.items()}
        rate = _LATEST_WEIGHT * measured + (1 - _LATEST_WEIGHT) * expected
        rates[played.name] = max(rate, _LEAST_RATE)
        return Schedule(self.with_saving(played.name, saved).saved, rates)

    def with_saving(self, name: str, saved: int) -> "Schedule":
        return Schedule({**self.saved, name: self.saved.get(name, 0) + saved}, self.rates)
