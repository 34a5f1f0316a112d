"""Running statistics of a policy's inputs, for state normalisation."""

from dataclasses import dataclass

import numpy as np

from es.errors import InputError
from es.optimizers.sampling import Vector


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the population variance of `count` input vectors."""

    count: int
    mean: Vector
    variance: Vector

    def __post_init__(self) -> None:
        for name in ("mean", "variance"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=np.float64))
        finite = np.isfinite(self.mean).all() and np.isfinite(self.variance).all()
        if self.count < 0 or self.mean.shape != self.variance.shape or (self.count and not finite):
            raise InputError(
                "Moments need a count of at least 0, and a finite mean and variance of one shape."
            )

    @property
    def std(self) -> Vector:
        """Safe to divide by: it is 1 for an input that has been constant, up to rounding."""
        deviation = np.sqrt(np.maximum(self.variance, 0))
        return np.where(deviation > 1e-12 * np.maximum(np.abs(self.mean), 1), deviation, 1.0)

    def merged(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's update, which stays accurate when the mean is large."""
        if not self.count or not other.count:
            return self if self.count else other
        if other.mean.shape != self.mean.shape:
            raise InputError(
                f"The inputs had {self.mean.size} features and now have {other.mean.size}. "
                "State normalisation needs the same features at every step."
            )
        count = self.count + other.count
        share, shift = other.count / count, other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        return Moments(count, self.mean + share * shift, within + share * (1 - share) * shift**2)
