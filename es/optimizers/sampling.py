"""Which points a step evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args, overload

import numpy as np
from numpy.typing import NDArray

from es.optimizers import checks
from es.optimizers.blas import one_thread

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Group = tuple[Vector, ...]
Estimator = Literal["antithetic", "forward"]
Role = Literal["plus", "minus", "centre", "incumbent"]


class Seeds(NamedTuple):
    """What another machine needs to draw a batch's perturbations: `deviations * seeded_noise`."""

    values: Sequence[bytes]  # For each perturbation, the state of the generator before it.
    deviations: Vector | float


def seeded_noise(seed: bytes, dimension: int) -> Vector:
    state, increment = divmod(int.from_bytes(seed), 1 << 128)
    bits = np.random.PCG64(0)
    # With an even increment, which NumPy never makes, the generator could stand still.
    bits.state = {**bits.state, "state": {"state": state, "inc": increment | 1}}
    return np.random.Generator(bits).standard_normal(dimension)


def _seed_of(bits: np.random.PCG64) -> bytes:
    state = bits.state["state"]
    return state["state"].to_bytes(16) + state["inc"].to_bytes(16)


@dataclass(frozen=True, eq=False)
class Batch(Sequence[Group]):
    """One group of points for each perturbation; `roles` names the points of a group, in order.

    The points of a group must be evaluated on the same random sample. They are built when the
    group is indexed, so a batch holds only the perturbations.
    """

    centre: Vector
    perturbations: Matrix
    roles: tuple[Role, ...]
    incumbent: Vector | None = None
    seeds: Seeds | None = None

    def scaled(self, scales: Vector) -> "Batch":
        """The batch with each perturbation multiplied by `scales`, weight by weight."""
        seeds = self.seeds and Seeds(self.seeds.values, self.seeds.deviations * scales)
        return replace(self, perturbations=self.perturbations * scales, seeds=seeds)

    def __len__(self) -> int:
        return len(self.perturbations)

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

    def batch(
        self,
        centre: Vector,
        rng: np.random.Generator,
        roles: tuple[Role, ...],
        incumbent: Vector | None = None,
    ) -> Batch:
        """The perturbations of `draw`, with their seeds unless they depend on each other."""
        bits = rng.bit_generator
        if self.orthogonal or not isinstance(bits, np.random.PCG64):
            return Batch(centre, self.draw(centre.size, rng), roles, incumbent)
        rows, seeds = np.empty((self.directions, centre.size)), []
        for row in rows:
            seeds.append(_seed_of(bits))
            rng.standard_normal(out=row)
            row *= self.sigma
        return Batch(centre, rows, roles, incumbent, Seeds(seeds, self.sigma))

    def draw(self, dimension: int, rng: np.random.Generator) -> Matrix:
        """Returns one perturbation a row, `sigma` included."""
        noise = rng.standard_normal((self.directions, dimension))
        if self.orthogonal:
            for start in range(0, self.directions, dimension):
                _orthogonalise(noise[start : start + dimension])
        noise *= self.sigma
        return noise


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
