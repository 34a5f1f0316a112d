"""Which points a step evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args, overload

import numpy as np
from numpy.typing import NDArray

from es.optimizers import checks
from es.optimizers.blas import one_thread

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Group = tuple[Vector, ...]
Estimator = Literal["antithetic", "forward"]
Role = Literal["plus", "minus", "centre", "incumbent"]


def seeded_noise(seed: int, dimension: int) -> Vector:
    return np.random.Generator(np.random.PCG64(seed)).standard_normal(dimension)


@dataclass(frozen=True, eq=False)
class SeededNoise:
    """Perturbations that each follow from a seed, so that another machine can draw them too."""

    seeds: Sequence[int]
    deviations: Vector  # For each weight.

    def __len__(self) -> int:
        return len(self.seeds)

    @cached_property
    def rows(self) -> Matrix:
        """They are drawn when first needed, which may be while the points are evaluated."""
        rows = np.empty((len(self.seeds), len(self.deviations)))
        for row, seed in zip(rows, self.seeds, strict=True):
            np.multiply(seeded_noise(seed, len(row)), self.deviations, out=row)
        return rows


@dataclass(frozen=True, eq=False)
class Batch(Sequence[Group]):
    """One group of points for each perturbation; `roles` names the points of a group, in order.

    The points of a group must be evaluated on the same random sample. They are built when the
    group is indexed, so a batch holds only the perturbations.
    """

    centre: Vector
    noise: Matrix | SeededNoise
    roles: tuple[Role, ...]
    incumbent: Vector | None = None

    @property
    def perturbations(self) -> Matrix:
        return self.noise.rows if isinstance(self.noise, SeededNoise) else self.noise

    def scaled(self, scales: Vector) -> "Batch":
        """The batch with each perturbation multiplied by `scales`, weight by weight."""
        if isinstance(self.noise, SeededNoise):
            return replace(
                self, noise=SeededNoise(self.noise.seeds, self.noise.deviations * scales)
            )
        return replace(self, noise=self.noise * scales)

    def __len__(self) -> int:
        return len(self.noise)

    @overload
    def __getitem__(self, index: int) -> Group: ...
    @overload
    def __getitem__(self, index: slice) -> list[Group]: ...
    def __getitem__(self, index: int | slice) -> Group | list[Group]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        perturbation = self.perturbations[index]
        return tuple(self._point(role, perturbation) for role in self.roles)

    def _point(self, role: Role, perturbation: Vector) -> Vector:
        if role == "plus":
            return self.centre + perturbation
        if role == "minus":
            return self.centre - perturbation
        shared = (self.centre if role == "centre" else np.asarray(self.incumbent)).view()
        shared.flags.writeable = False
        return shared


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Gaussian perturbations: `directions` of them a step, with deviation `sigma` per weight."""

    sigma: float = 0.1
    directions: int = 16
    estimator: Estimator = "antithetic"
    orthogonal: bool = False

    def __post_init__(self) -> None:
        checks.positive("sigma", self.sigma)
        checks.count("directions", self.directions, minimum=1)
        checks.choice("estimator", self.estimator, get_args(Estimator))
        checks.switch("orthogonal", self.orthogonal)

    def roles(self, with_centre: bool = False) -> tuple[Role, ...]:
        if self.estimator == "forward":
            return ("plus", "centre")
        return ("plus", "minus", "centre") if with_centre else ("plus", "minus")

    def draw(self, dimension: int, rng: np.random.Generator) -> Matrix | SeededNoise:
        """Returns one perturbation a row, `sigma` included."""
        noise = rng.standard_normal((self.directions, dimension))
        if self.orthogonal:
            for start in range(0, self.directions, dimension):
                _orthogonalise(noise[start : start + dimension])
        noise *= self.sigma
        return noise


class SeededSampling(Sampling):
    """The same distribution, with a seed for each perturbation that is not made orthogonal."""

    def draw(self, dimension: int, rng: np.random.Generator) -> Matrix | SeededNoise:
        if self.orthogonal:
            return super().draw(dimension, rng)
        seeds = rng.integers(1 << 64, size=self.directions, dtype=np.uint64)
        return SeededNoise(seeds.tolist(), np.full(dimension, float(self.sigma)))


def _orthogonalise(rows: Matrix) -> None:
    """Gram-Schmidt in place. Each row keeps its length, so each is still Gaussian."""
    with one_thread():
        gram = rows @ rows.T
        lengths = np.sqrt(np.diag(gram))[:, None]
        if 2 * len(rows) <= rows.shape[1]:
            # Several times faster than QR, and as accurate: wide Gaussian rows are near orthogonal.
            rows[:] = (lengths * np.linalg.inv(np.linalg.cholesky(gram))) @ rows
        else:
            q, r = np.linalg.qr(rows.T)
            rows[:] = lengths * (q * np.sign(np.diag(r))).T
