"""Thompson sampling for many small problems that share their choices, such as functions' options.

Each part has its own effect for each choice. The effects scatter around a mean that all parts
share, and grow with the part's size. A trial flips a few choices, and shows only their sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from es.optimizers.effects import Array

USUAL_BYTES = 256  # A prior is in percent of a part of this size.
_GROWTH = 0.75  # Effects grow with this power of the size.
_SHARED_SPREAD = 0.5  # Of the shared mean, as a share of the parts' spread.
_FIRST_TRIALS = 6  # Of each part. Only these inform the shared mean, since later ones repeat them.
_INTERACTION = 0.15  # The share of a trial's variance that does not add up.
_AFTER_NO_EFFECT = 0.45  # Most choices do nothing in a part, so an equal size shrinks them all.
_AGEING = 0.08  # Each later trial adds this to the noise of an earlier one, as the part moves on.
_HEAT = 0.9


class PartTrial(NamedTuple):
    """One trial of one part."""

    signs: Array  # 1 for each choice that it took, and -1 for each that it gave up.
    growth: float  # In bytes.


def scale_of(size: float) -> float:
    """The bytes that one percent of a prior stands for, in a part of this size."""
    return USUAL_BYTES / 100 * (size / USUAL_BYTES) ** _GROWTH


def shared_mean(
    mean: Array, spread: Array, histories: Sequence[tuple[float, Sequence[PartTrial]]]
) -> Array:
    """The prior's mean, corrected by every part's size and trials."""
    rows = [(f.signs, f.growth / scale_of(n)) for n, own in histories for f in own[:_FIRST_TRIALS]]
    if not rows:
        return mean
    signs, growths = np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
    noise = signs**2 @ spread**2
    residuals = np.clip(growths - signs @ mean, -3 * np.sqrt(noise), 3 * np.sqrt(noise))
    precision = signs.T / noise @ signs + np.diag((_SHARED_SPREAD * spread) ** -2.0)
    return mean + np.linalg.solve(precision, signs.T @ (residuals / noise))


def drawn_effects(
    mean: Array,
    spread: Array,
    size: float,
    history: Sequence[PartTrial],
    rng: np.random.Generator,
    heat: float = _HEAT,
) -> Array:
    """A draw of the bytes that each choice adds to one part, given its trials (Matheron's rule)."""
    signs = np.array([each.signs for each in history]).reshape(len(history), len(mean))
    growths = np.array([each.growth for each in history])
    shrinking = scale_of(size) * _AFTER_NO_EFFECT ** np.abs(signs[growths == 0]).sum(axis=0)
    variance = (spread * shrinking) ** 2
    guess = mean * shrinking + heat * rng.normal(0, np.sqrt(variance))
    if not history:
        return guess
    age = 1 + _AGEING * np.arange(len(history))[::-1]
    noise = _INTERACTION * age * (signs**2 @ variance + growths**2) + 0.01
    expected = signs @ guess + heat * rng.normal(0, np.sqrt(noise))
    covariance = signs * variance @ signs.T + np.diag(noise)
    return guess + variance * (signs.T @ np.linalg.solve(covariance, growths - expected))
