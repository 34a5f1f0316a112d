"""Thompson sampling over categorical choices, from a Bayesian linear model with a prior.

    search = Thompson(prior, seed=1)
    state = search.tell(search.init(), [{}], [baseline_bytes])
    for _ in range(50):
        asked = search.ask(state, count=2)
        state = search.tell(state, asked, [size_of(choices) for choices in asked])

Unlike the optimizers over weights, this one minimises. A name left out of the choices keeps its
default. Effects are in percent of the size, so that a prior carries from program to program.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from es.optimizers.blas import one_thread
from es.optimizers.effects import (
    LEAST_SAVING,
    MAX_OBSERVATIONS,
    USUAL_BYTES,
    ChoiceEffect,
    Choices,
    ChoiceSpace,
    EffectModel,
    Observation,
    Prior,
)
from es.optimizers.risks import risks

_TEMPERATURE = 0.5  # Scales each draw's distance from the model's mean.
# A trial changes so many choices at first, and in the end half as many.
_MOST_CHANGES, _ENOUGH_PARTS, _HALVING_TURNS = 14, 16, 15
# Between those, a trial makes the few changes that are expected to save this percent.
SURE_CHANGES, _WORTH_A_TRIAL = 6, 0.15
_PENDING_PER_SURE = 16  # Such trials would be much alike, so few are pending at once.


@dataclass(frozen=True)
class ThompsonState:
    """All that the search has been told. `era` counts the calls of `Thompson.rebase`."""

    observations: tuple[Observation, ...] = ()
    era: int = 0

    @property
    def best(self) -> Observation | None:
        """The smallest result of this era; of equals, the one with the fewest choices."""
        current = [o for o in self.observations if o.era == self.era and o.size is not None]
        current = [each for each in current if each.is_sound is not False]
        return min(current, key=lambda o: (o.size, len(o.choices)), default=None)

    def after(self, *observations: Observation) -> ThompsonState:
        return ThompsonState((*self.observations, *observations), self.era)

    def to_json(self) -> dict[str, Any]:
        return {"era": self.era, "observations": [asdict(each) for each in self.observations]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> ThompsonState:
        rows = ({**row, "growths": tuple(row.get("growths", ()))} for row in stored["observations"])
        return cls(tuple(Observation(**row) for row in rows), stored["era"])


@dataclass(frozen=True)
class Thompson:
    """A search for the choices that give the smallest size, in tens of trials.

    The prior is also the space. It may differ from call to call with the same state: to drop a
    choice, make a search whose prior lacks it.
    """

    prior: Prior
    seed: int = 0
    part_bytes: Sequence[float] = (USUAL_BYTES,)  # The parts whose growths the trials show.
    costly: Collection[str] = ()  # Every second trial leaves these names alone, and is quicker.
    # How likely a name is to break a rule, as a multiple of the usual odds.
    dangers: Mapping[str, float] = field(default_factory=dict)

    def init(self) -> ThompsonState:
        return ThompsonState()

    def ask(
        self,
        state: ThompsonState,
        count: int = 1,
        start: Choices | None = None,
        pending: Sequence[Choices] = (),
    ) -> list[dict[str, str]]:
        """Choices that are new in this era: fewer than `count` only if the space has run out.

        They are changes of `start`, by default the best so far. `pending` are those that have been
        asked for and not yet told. The first that is ever asked for is the prior's best guess.
        """
        rng = np.random.default_rng([self.seed, len(state.observations), len(pending)])
        seen = [*(o.choices for o in state.observations if o.era == state.era), *pending]
        tried = sum(bool(o.choices) for o in state.observations) + len(pending)
        start = (state.best.choices if state.best else {}) if start is None else start
        asked: list[dict[str, str]] = []
        with one_thread():
            model, risky = self._model(state), self.risks(state)
            sure = sum(_distance(each, start) <= SURE_CHANGES for each in pending)
            if not tried:
                asked.append(model.space.toward_cheapest(model.mean, start, len(self.prior), {}))
            elif sure <= len(pending) // _PENDING_PER_SURE:
                asked.append(_surest(model, start, risky, _WORTH_A_TRIAL))
            asked = [each for each in asked if each not in seen and each != start]
            quick = risky | dict.fromkeys(self.costly, 1.0)
            for turn in range(tried + len(asked), tried + count):
                heat, changes = _TEMPERATURE, self._changes(turn)
                for attempt in range(40):
                    avoided = quick if turn % 2 and attempt < 8 else risky
                    effects = model.draw(rng, heat)
                    choices = model.space.toward_cheapest(effects, start, changes, avoided)
                    if choices not in seen and choices not in asked:
                        asked.append(choices)
                        break
                    heat = 1.2 * heat + 0.05
        return asked

    def surest(self, state: ThompsonState, start: Choices) -> dict[str, str]:
        """`start`, with the few changes that the model expects to save, for a last trial."""
        with one_thread():
            return _surest(self._model(state), start, self.risks(state), LEAST_SAVING)

    def tell(
        self, state: ThompsonState, asked: Sequence[Choices], sizes: Sequence[float | None]
    ) -> ThompsonState:
        """Takes the size of any choices, asked for or not. None is a trial that failed."""
        told = [Observation(dict(c), s, state.era) for c, s in zip(asked, sizes, strict=True)]
        return state.after(*told)

    def rebase(self, state: ThompsonState, choices: Choices, size: float) -> ThompsonState:
        """Starts an era, because something else changed the program and these choices' size.

        Earlier trials still inform the effects, but their sizes are no longer rivals.
        """
        first = Observation(dict(choices), size, state.era + 1, is_sound=True)
        return ThompsonState((*state.observations, first), first.era)

    def effects(self, state: ThompsonState) -> dict[str, dict[str, ChoiceEffect]]:
        """What each value adds to the size against the default."""
        with one_thread():
            return self._model(state).effects()

    def risks(self, state: ThompsonState) -> dict[str, float]:
        return risks(self._space(), state.observations[-MAX_OBSERVATIONS:], self.dangers)

    def _changes(self, turn: int) -> int:
        """The more parts there are to tell effects apart, the more a trial can change."""
        width = _MOST_CHANGES * min(len(self.part_bytes) / _ENOUGH_PARTS, 1) ** 0.25
        return round(width * (1 + 0.5 ** (turn / _HALVING_TURNS)) / 2)

    def _space(self) -> ChoiceSpace:
        return ChoiceSpace(self.prior)

    def _model(self, state: ThompsonState) -> EffectModel:
        return EffectModel(self._space(), state.observations, self.part_bytes)


def _surest(
    model: EffectModel, start: Choices, risky: Mapping[str, float], least_gain: float
) -> dict[str, str]:
    """Effects do not quite add up, so only a trial close to the best is likely to beat it."""
    space = model.space
    choices = space.toward_cheapest(model.mean, start, SURE_CHANGES, risky)
    pays = model.mean @ (space.encode(start) - space.encode(choices)) > least_gain
    return choices if pays else dict(start)


def _distance(one: Choices, other: Choices) -> int:
    return len({name for name, _ in one.items() ^ other.items()})
