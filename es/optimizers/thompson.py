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

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from es.optimizers.blas import one_thread
from es.optimizers.effects import (
    ChoiceEffect,
    Choices,
    ChoiceSpace,
    EffectModel,
    Observation,
    Prior,
)

_GAIN_DRAWS = 64
_HALVING_TURNS = 15


@dataclass(frozen=True)
class ThompsonState:
    """All that the search has been told. `era` counts the calls of `Thompson.rebase`."""

    observations: tuple[Observation, ...] = ()
    era: int = 0

    @property
    def best(self) -> Observation | None:
        """The smallest result of this era; of equals, the one with the fewest choices."""
        current = [o for o in self.observations if o.era == self.era and o.size is not None]
        return min(current, key=lambda o: (o.size, len(o.choices)), default=None)

    def to_json(self) -> dict[str, Any]:
        return {"era": self.era, "observations": [asdict(each) for each in self.observations]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> ThompsonState:
        return cls(tuple(Observation(**each) for each in stored["observations"]), stored["era"])


@dataclass(frozen=True)
class Thompson:
    """A search for the choices that give the smallest size, in tens of trials.

    The prior is also the space. It may differ from call to call with the same state: to drop a
    choice, make a search whose prior lacks it.
    """

    prior: Prior
    seed: int = 0
    temperature: float = 1.0  # Scales each draw's distance from the model's mean.
    exploit_every: int = 4  # One trial in this many is drawn close to the mean.
    # A trial changes this many of the best choices at first, and fewer later, down to the second.
    reach: tuple[int, int] = (8, 3)

    def init(self) -> ThompsonState:
        return ThompsonState()

    def ask(self, state: ThompsonState, count: int = 1) -> list[dict[str, str]]:
        """Choices that are new in this era: fewer than `count` only if the space has run out.

        The first that is ever asked for is the prior's best guess.
        """
        rng = np.random.default_rng([self.seed, len(state.observations)])
        seen = [dict(o.choices) for o in state.observations if o.era == state.era]
        tried = sum(bool(o.choices) for o in state.observations)
        asked: list[dict[str, str]] = []
        suspects, best = self.suspects(state), state.best.choices if state.best else {}
        with one_thread():
            model = self._model(state)
            for turn in range(tried, tried + count):
                exploiting = turn % self.exploit_every == 0
                heat = 0.0 if exploiting else self.temperature
                for _ in range(40):
                    effects = model.draw(rng, heat)
                    choices = model.space.toward_cheapest(effects, best, self._changes(turn))
                    choices = _without_some(choices, suspects, rng)
                    if choices not in seen and choices not in asked:
                        asked.append(choices)
                        break
                    heat = 1.25 * heat + 0.1
        return asked

    def tell(
        self, state: ThompsonState, asked: Sequence[Choices], sizes: Sequence[float | None]
    ) -> ThompsonState:
        """Takes the size of any choices, asked for or not. None is a trial that failed."""
        told = [Observation(dict(c), s, state.era) for c, s in zip(asked, sizes, strict=True)]
        return ThompsonState((*state.observations, *told), state.era)

    def rebase(self, state: ThompsonState, choices: Choices, size: float) -> ThompsonState:
        """Starts an era, because something else changed the program and these choices' size.

        Earlier trials still inform the effects, but their sizes are no longer rivals.
        """
        return self.tell(ThompsonState(state.observations, state.era + 1), [choices], [size])

    def effects(self, state: ThompsonState) -> dict[str, dict[str, ChoiceEffect]]:
        """What each value adds to the size against the default, beside the best choices."""
        with one_thread():
            return self._model(state).effects()

    def expected_gain(self, state: ThompsonState) -> float:
        """The percent that the model expects to be left, if every effect were known."""
        rng = np.random.default_rng([self.seed, len(state.observations)])
        with one_thread():
            model = self._model(state)
            draws = [model.draw(rng, 1.0) for _ in range(_GAIN_DRAWS)]
        best = model.space.encode(state.best.choices if state.best else {})
        gains = [draw @ (best - model.space.encode(model.space.cheapest(draw))) for draw in draws]
        return max(0.0, float(np.mean(gains)))

    def suspects(self, state: ThompsonState) -> Counter[tuple[str, str]]:
        """Each choice that has been in failed trials only, and in how many."""
        sound = {c for o in state.observations if o.size is not None for c in o.choices.items()}
        failed = (c for o in state.observations if o.size is None for c in o.choices.items())
        return Counter(choice for choice in failed if choice not in sound)

    def _changes(self, turn: int) -> int:
        """Effects do not quite add up, so a trial far from the best seldom beats it."""
        first, last = self.reach
        return (
            round(last + (first - last) * 0.5 ** (turn / _HALVING_TURNS))
            if turn
            else len(self.prior)
        )

    def _model(self, state: ThompsonState) -> EffectModel:
        centre = state.best.choices if state.best else {}
        return EffectModel(ChoiceSpace(self.prior), state.observations, centre)


def _without_some(
    choices: Choices, suspects: Counter[tuple[str, str]], rng: np.random.Generator
) -> dict[str, str]:
    """Each failure halves a suspect's odds, so trials narrow down the culprit and then avoid it."""
    return {
        name: value
        for name, value in choices.items()
        if (name, value) not in suspects or rng.random() < 0.5 ** suspects[name, value]
    }
