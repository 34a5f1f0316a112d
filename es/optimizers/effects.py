"""A Bayesian model of how categorical choices change a size, and the size of each of its parts.

A choice leaves most parts as they are, and its effects on the others scatter around a shared mean.
A trial changes many choices, and shows only their sum in each part. But a part whose size stays the
same rules them all out there, so the parts tell much more than their total would.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Choices = Mapping[str, str]

LEAST_SAVING = 0.025
LEAST_SAFETY = 0.5  # A trial that is as likely to be spoilt as not tells most about the cause.
SIBLING_CORRELATION = 0.4  # Between the effects of one name's values.
USUAL_BYTES = 16_000  # Of the programs on which priors are measured.
SHARED_SPREAD = 0.3  # Of the mean that the parts share, as a share of the prior's spread.
USUAL_ACTIVITY = 0.3  # The odds that a choice of the next size changes a part of the one after.
USUAL_EFFECT, USUAL_PART_BYTES = 0.25, 600
UNNOTICED = 0.2  # The odds that a choice changes a part, and a trial leaves its size the same.
INTERACTION = 0.075  # The share of a trial's variance that does not add up.
AGEING = 0.05  # Each later trial adds this to the noise of an earlier one, as the program moves on.
TAIL_DEGREES = 3.0  # Effects follow Student's t, as a few are far larger than their prior says.
MAX_OBSERVATIONS = 200  # Only the latest are fitted, since the cost grows with the cube.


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
    base: Choices | None = None  # The choices from which it was made, if its parts were measured.
    growths: tuple[float, ...] = ()  # The bytes by which each part grew from there.
    is_sound: bool | None = None  # Whether it keeps the rules, if that was checked.


class ChoiceSpace:
    """The choices of a prior, as the columns of a matrix."""

    def __init__(self, prior: Prior) -> None:
        self.columns = [(name, value) for name in sorted(prior) for value in sorted(prior[name])]
        effects = np.array([prior[n][v] for n, v in self.columns], dtype=float).reshape(-1, 2)
        self.mean, self.spread = effects[:, 0], np.maximum(effects[:, 1], 1e-3)
        names = np.array([name for name, _ in self.columns])
        self.siblings = names[:, None] == names
        self._places = {column: place for place, column in enumerate(self.columns)}

    def encode(self, choices: Choices) -> Array:
        row = np.zeros(len(self.columns))
        row[[self._places[each] for each in choices.items() if each in self._places]] = 1
        return row

    def cheapest(self, effects: Array) -> dict[str, str]:
        """For each name, the value that saves most, if that saves enough to be worth naming."""
        order = np.argsort(-effects, kind="stable")
        saving = [self.columns[i] for i in order if effects[i] < -LEAST_SAVING]
        return dict(sorted(dict(saving).items()))

    def toward_cheapest(
        self, effects: Array, start: Choices, changes: int, risks: Mapping[str, float]
    ) -> dict[str, str]:
        """`start`, with only the few changes on the way to `cheapest` that save the most.

        `risks` has the odds that a name's change spoils the trial. Their sum stays moderate.
        """
        target, effect = self.cheapest(effects), dict(zip(self.columns, effects, strict=True))
        start = dict(choice for choice in start.items() if choice in effect)

        def saving(name: str) -> float:
            old, new = (effect.get((name, each.get(name, "")), 0.0) for each in (start, target))
            return old - new

        differing = sorted({name for name, _ in start.items() ^ target.items()})
        chosen, safety = list[str](), 1.0
        for name in sorted(differing, key=saving, reverse=True):
            if len(chosen) < changes and (left := safety * (1 - risks.get(name, 0))) > LEAST_SAFETY:
                chosen, safety = [*chosen, name], left
        kept = {name: value for name, value in start.items() if name not in chosen}
        return dict(sorted((kept | {n: target[n] for n in chosen if n in target}).items()))


class EffectModel:
    """The posterior of what each choice adds to the total, in percent."""

    def __init__(
        self, space: ChoiceSpace, observations: Sequence[Observation], part_bytes: Sequence[float]
    ) -> None:
        self.space, sizes = space, np.maximum(np.array(part_bytes, dtype=float), 1)
        signs, growths, vagueness = _steps(space, observations, sizes)
        usual = _usual_activity(space, sizes)
        activity = odds_of_acting(usual, np.abs(signs), growths != 0, UNNOTICED) / usual
        shares = activity * (sizes / sizes.sum())[:, None]
        # In a larger program, the luck of single parts evens out.
        scatter = shares * space.spread**2 * min(USUAL_BYTES / sizes.sum(), 1) ** 0.5
        ages = vagueness * (1 + AGEING * np.arange(len(signs))[::-1])
        first = _Posterior(space, signs, growths, ages, shares, scatter)
        scatter = (TAIL_DEGREES * scatter + first.squared_scatter()) / (TAIL_DEGREES + 1)
        self.mean, covariance = _Posterior(space, signs, growths, ages, shares, scatter).total()
        self._root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(self.mean)))

    def draw(self, rng: np.random.Generator, temperature: float) -> Array:
        return self.mean + temperature * (self._root @ rng.standard_normal(len(self.mean)))

    def effects(self) -> dict[str, dict[str, ChoiceEffect]]:
        effects: dict[str, dict[str, ChoiceEffect]] = {}
        spreads = np.linalg.norm(self._root, axis=1)
        for (name, value), mean, spread in zip(self.space.columns, self.mean, spreads, strict=True):
            effects.setdefault(name, {})[value] = ChoiceEffect(float(mean), float(spread))
        return effects


def _steps(
    space: ChoiceSpace, observations: Sequence[Observation], sizes: Array
) -> tuple[Array, Array, Array]:
    """For each trial: the sign of each choice's change, each part's growth, and a factor of noise.

    A trial that has only its total is set beside the best before it, with every part growing alike.
    """
    steps, bests = [], dict[int, tuple[float, Choices]]()
    for each in observations:
        if each.size is None:
            continue
        if each.base is not None and len(each.growths) == len(sizes):
            steps.append((each.choices, each.base, 100 * np.array(each.growths) / each.size, 1))
        elif each.era in bests:
            size, base = bests[each.era]
            percent = 100 * np.log(max(each.size, 1) / max(size, 1))
            steps.append((each.choices, base, percent * sizes / sizes.sum(), len(sizes)))
        if each.era not in bests or each.size < bests[each.era][0]:
            bests[each.era] = each.size, each.choices
    steps = steps[-MAX_OBSERVATIONS:]
    signs = np.array([space.encode(step[0]) - space.encode(step[1]) for step in steps])
    growths = np.array([step[2] for step in steps]).reshape(len(steps), len(sizes))
    vagueness = np.array([step[3] for step in steps], dtype=float)
    return signs.reshape(len(steps), len(space.columns)), growths.T, vagueness


def _usual_activity(space: ChoiceSpace, sizes: Array) -> Array:
    """By part and choice, the odds of any effect. They grow with the part and with the prior."""
    strength = (np.hypot(space.mean, space.spread) / USUAL_EFFECT) ** 0.6
    reach = np.clip((sizes / USUAL_PART_BYTES) ** 0.6, 0.05, 6)
    return np.minimum(
        1 - (1 - np.clip(USUAL_ACTIVITY * strength, 0.03, 0.9)) ** reach[:, None], 0.99
    )


def odds_of_acting(
    usual: Array, changed: Array, has_effect: NDArray[np.bool_], unnoticed: float
) -> Array:
    """By part and choice, the odds of any effect after the trials, from the `usual` ones.

    Where a trial had an effect, one of its changes acted. Belief propagation shares that blame.
    """
    alibis = np.minimum(~has_effect @ changed, 2)
    log_odds = np.log(usual / (1 - usual)) + np.log(unnoticed) * alibis
    trials, choices = np.nonzero(changed)
    by_trial, by_choice = np.eye(len(changed))[trials], np.eye(usual.shape[1])[choices]
    blame = np.zeros((len(usual), len(trials)))
    for _ in range(2):
        idle = -np.logaddexp(0, (log_odds + blame @ by_choice)[:, choices] - blame)
        others_idle = np.exp((idle @ by_trial)[:, trials] - idle)
        blame = (blame - has_effect[:, trials] * np.log1p((unnoticed - 1) * others_idle)) / 2
    return 1 / (1 + np.exp(-log_odds - blame @ by_choice))


class _Posterior:
    """Gaussian effects: each part's share of a common mean, plus its own scatter."""

    def __init__(
        self,
        space: ChoiceSpace,
        signs: Array,
        growths: Array,
        ages: Array,
        shares: Array,
        scatter: Array,
    ) -> None:
        self._shares, self._scatter = shares, scatter
        self._correlation = np.where(space.siblings, SIBLING_CORRELATION, 0.0)
        np.fill_diagonal(self._correlation, 1.0)
        roots = np.sqrt(scatter)[:, None]
        # Arrays run by part, then by trial, then by choice.
        self._cross, loadings = (signs * roots) @ self._correlation * roots, signs * shares[:, None]
        noise = INTERACTION * ages * (scatter @ (signs**2).T + growths**2) + 1e-6
        self._weights = np.linalg.inv(self._cross @ signs.T + noise[:, None] * np.eye(len(signs)))
        self._weighted = self._weights @ loadings
        spread = SHARED_SPREAD * space.spread
        precision = np.linalg.inv(self._correlation * np.outer(spread, spread))
        self._covariance = np.linalg.inv(precision + _summed(loadings, self._weighted))
        pull = np.tensordot(growths - loadings @ space.mean, self._weighted, 2)
        self._shared = space.mean + self._covariance @ pull
        residuals = self._weights @ (growths - loadings @ self._shared)[..., None]
        self._own = (self._cross * residuals).sum(axis=1)

    def squared_scatter(self) -> Array:
        explained = (self._cross * (self._weights @ self._cross)).sum(axis=1)
        return self._own**2 + np.maximum(self._scatter - explained, 0)

    def total(self) -> tuple[Array, Array]:
        """The mean and covariance of the effects, summed over the parts."""
        roots, shares = np.sqrt(self._scatter), self._shares.sum(axis=0)
        slope = np.diag(shares) - _summed(self._cross, self._weighted)
        own = roots.T @ roots * self._correlation - _summed(
            self._cross, self._weights @ self._cross
        )
        return shares * self._shared + self._own.sum(
            axis=0
        ), own + slope @ self._covariance @ slope.T


def _summed(left: Array, right: Array) -> Array:
    """The products of two choices' columns, added over all parts and trials."""
    return np.tensordot(left, right, ([0, 1], [0, 1]))
