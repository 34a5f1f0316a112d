"""From a batch's rewards to differences within groups, where the sample's own effect cancels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from es.errors import InputError
from es.optimizers.sampling import Batch, Matrix, Role, Vector

Rewards = Sequence[Sequence[float | None]]
Normalisation = Literal["none", "standardise", "rank"]

MINIMUM_SUCCESS_RATE = 0.4
DEVIATION_FLOOR = 1e-5


def reward_table(batch: Sequence[Sequence[Vector]], rewards: Rewards | Matrix) -> Matrix:
    """One row a group, with NaN for each failure: None, NaN or an infinity."""
    shape = (len(batch), len(batch.roles if isinstance(batch, Batch) else batch[0]))
    expected = f"The rewards must be {shape[0]} groups of {shape[1]}, each a number or None"
    try:
        table = np.array(rewards, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}: {error}") from None
    if table.shape != shape:
        raise InputError(f"{expected}, but they have shape {table.shape}.")
    table[np.isinf(table)] = np.nan
    return table


def too_few_succeeded(table: Matrix) -> bool:
    succeeded = ~np.isnan(table)
    return bool(succeeded.mean() < MINIMUM_SUCCESS_RATE or not succeeded.all(axis=1).any())


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The groups in which every point succeeded."""

    perturbations: Matrix
    rewards: Mapping[Role, Vector]

    @staticmethod
    def of(batch: Batch, rewards: Rewards) -> "Outcomes | None":
        """Returns None when the step must be skipped."""
        table = reward_table(batch, rewards)
        if too_few_succeeded(table):
            return None
        whole = ~np.isnan(table).any(axis=1)
        perturbations = batch.perturbations if whole.all() else batch.perturbations[whole]
        return Outcomes(perturbations, dict(zip(batch.roles, table[whole].T, strict=True)))

    @property
    def antithetic(self) -> bool:
        return "minus" in self.rewards

    def gains(self) -> Matrix:
        """The perturbed points' rewards, a row a group, over the group's centre if it has one."""
        signs: tuple[Role, ...] = ("plus", "minus") if self.antithetic else ("plus",)
        return np.stack([self.rewards[s] - self.rewards.get("centre", 0.0) for s in signs], axis=1)

    def slopes(self, normalisation: Normalisation = "none") -> Vector:
        """The change in reward along each perturbation."""
        if self.antithetic:
            slopes = (self.rewards["plus"] - self.rewards["minus"]) / 2
        else:
            slopes = self.rewards["plus"] - self.rewards["centre"]
        if normalisation == "standardise":
            return slopes / max(self._deviation(), DEVIATION_FLOOR)
        return _signed_ranks(slopes) if normalisation == "rank" else slopes

    def _deviation(self) -> float:
        """Of the gains and the centre's own; their mean stands in for a centre not evaluated."""
        gains = self.gains()
        return float(np.append(gains, 0.0 if "centre" in self.rewards else gains.mean()).std())


def _signed_ranks(slopes: Vector) -> Vector:
    """Ranks by size, in [-1, 1], ties sharing. Ranking raw rewards would rank the samples."""
    sizes = np.abs(slopes)
    ordered = np.sort(sizes)
    first, last = np.searchsorted(ordered, sizes) + 1, np.searchsorted(ordered, sizes, "right")
    return np.sign(slopes) * (first + last) / (2 * len(slopes))
