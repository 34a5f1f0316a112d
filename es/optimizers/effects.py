"""A Bayesian model of how categorical choices change a size.

The size, in log percent, is a level for each era, plus an effect for each choice, plus a part that
does not add up. That part is a Gaussian process: the more two trials differ, the less they share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Choices = Mapping[str, str]

SIBLING_CORRELATION = 0.4  # Between the effects of one name's values.
INTERACTION_SPREAD = 1.0  # Of the part that does not add up, between unrelated trials.
INTERACTION_REACH = 30.0  # The summed size of changed effects at which trials become unrelated.
NOISE = 0.05
LEAST_SAVING = 0.025
TAIL_DEGREES = 3.0  # Effects follow Student's t, as a few are far larger than their prior says.
MISFIT = 0.1  # A trial's noise grows by this share of how far it is behind its era's best.
MAX_OBSERVATIONS = 600  # Only the latest are fitted, since the cost grows with the cube.
_LEVEL_SPREAD = 100.0


class ChoiceEffect(NamedTuple):
    """A belief about how many percent a choice adds to the size. Below zero is a saving."""

    mean: float
    spread: float


# A `ChoiceEffect` for each name and value.
Prior = Mapping[str, Mapping[str, tuple[float, float]]]


@dataclass(frozen=True)
class Observation:
    """One trial's choices, and its size unless it failed."""

    choices: Choices
    size: float | None
    era: int = 0


class ChoiceSpace:
    """The choices of a prior, as the columns of a matrix."""

    def __init__(self, prior: Prior) -> None:
        self.columns = [(name, value) for name in sorted(prior) for value in sorted(prior[name])]
        effects = np.array([prior[n][v] for n, v in self.columns], dtype=float).reshape(-1, 2)
        self.mean, self.spread = effects[:, 0], np.maximum(effects[:, 1], 1e-3)
        names = np.array([name for name, _ in self.columns])
        self.siblings = names[:, None] == names

    def encode(self, choices: Choices) -> Array:
        return np.array([choices.get(name) == value for name, value in self.columns], dtype=float)

    def cheapest(self, effects: Array) -> dict[str, str]:
        """For each name, the value that saves most, if that saves enough to be worth naming."""
        order = np.argsort(-effects, kind="stable")
        saving = [self.columns[i] for i in order if effects[i] < -LEAST_SAVING]
        return dict(sorted(dict(saving).items()))

    def toward_cheapest(self, effects: Array, start: Choices, changes: int) -> dict[str, str]:
        """`start`, with only the few changes on the way to `cheapest` that save the most."""
        target, effect = self.cheapest(effects), dict(zip(self.columns, effects, strict=True))
        start = dict(choice for choice in start.items() if choice in effect)

        def saving(name: str) -> float:
            old, new = (effect.get((name, each.get(name, "")), 0.0) for each in (start, target))
            return old - new

        differing = sorted({name for name, _ in start.items() ^ target.items()})
        chosen = sorted(differing, key=saving, reverse=True)[:changes]
        kept = {name: value for name, value in start.items() if name not in chosen}
        return dict(sorted((kept | {n: target[n] for n in chosen if n in target}).items()))


class EffectModel:
    """The posterior of each choice's effect, with every other name as it is in `centre`."""

    def __init__(
        self, space: ChoiceSpace, observations: Sequence[Observation], centre: Choices
    ) -> None:
        self.space = space
        known = [each for each in observations if each.size is not None][-MAX_OBSERVATIONS:]
        width = len(space.columns)
        trials = np.array([space.encode(each.choices) for each in known]).reshape(len(known), width)
        sizes = 100 * np.log(np.maximum([each.size or 0 for each in known], 1e-9))
        eras = np.array([each.era for each in known])
        same_era = eras[:, None] == eras
        behind = sizes - np.where(same_era, sizes, np.inf).min(axis=1, initial=np.inf)
        residuals = behind - trials @ space.mean
        rest = (
            self._interaction(trials, trials)
            + _LEVEL_SPREAD**2 * same_era
            + np.diag(NOISE**2 + (MISFIT * behind) ** 2)
        )
        linear = self._heavy_tailed(trials, residuals, rest)

        # Each effect is the difference between two points beside the centre, in both parts.
        without = space.encode(centre) * ~space.siblings
        within = without + np.eye(width)
        cross = linear @ trials.T
        cross += self._interaction(within, trials) - self._interaction(without, trials)
        mixed = self._interaction(within, without)
        local = self._interaction(within, within) + self._interaction(without, without)
        gain = np.linalg.solve(trials @ linear @ trials.T + rest, cross.T).T
        self.mean: Array = space.mean + gain @ residuals
        self.covariance: Array = linear + local - mixed - mixed.T - gain @ cross.T
        self._root = np.linalg.cholesky(self.covariance + 1e-8 * np.eye(width))

    def draw(self, rng: np.random.Generator, temperature: float) -> Array:
        return self.mean + temperature * (self._root @ rng.standard_normal(len(self.mean)))

    def effects(self) -> dict[str, dict[str, ChoiceEffect]]:
        effects: dict[str, dict[str, ChoiceEffect]] = {}
        spreads = np.linalg.norm(self._root, axis=1)
        for (name, value), mean, spread in zip(self.space.columns, self.mean, spreads, strict=True):
            effects.setdefault(name, {})[value] = ChoiceEffect(float(mean), float(spread))
        return effects

    def _heavy_tailed(self, trials: Array, residuals: Array, rest: Array) -> Array:
        """The effects' prior covariance, widened by EM where the trials show a large effect."""
        space = self.space
        correlation = np.where(space.siblings, SIBLING_CORRELATION, 0.0)
        np.fill_diagonal(correlation, 1.0)
        covariance = correlation * np.outer(space.spread, space.spread)
        for _ in range(4):
            cross = covariance @ trials.T
            gain = np.linalg.solve(trials @ cross + rest, cross.T).T
            squares = (gain @ residuals) ** 2 + np.diag(covariance) - (gain * cross).sum(axis=1)
            spread = np.sqrt((TAIL_DEGREES * space.spread**2 + squares) / (TAIL_DEGREES + 1))
            covariance = correlation * np.outer(spread, spread)
        return covariance

    def _interaction(self, left: Array, right: Array) -> Array:
        weights = np.hypot(self.space.mean, self.space.spread)
        shared = (left * weights) @ right.T
        distance = (left @ weights)[:, None] + right @ weights - 2 * shared
        return INTERACTION_SPREAD**2 * np.exp(-distance / INTERACTION_REACH)
