"""Evolution strategies: the gradient of the Gaussian-smoothed reward, by Monte Carlo."""

from dataclasses import dataclass

import numpy as np

from es.optimizers import checks
from es.optimizers.first_order import FirstOrder
from es.optimizers.rewards import Outcomes
from es.optimizers.sampling import Matrix, Role, Vector


def monte_carlo_gradient(perturbations: Matrix, slopes: Vector, sigma: float) -> Vector:
    # einsum does not call BLAS, so the order of the sum is fixed.
    return np.einsum("i,ij->j", slopes, perturbations) / (sigma**2 * len(slopes))


@dataclass(frozen=True, kw_only=True)
class MonteCarlo(FirstOrder):
    """An optimizer that estimates the gradient as a reward-weighted mean of perturbations.

    `top_directions` keeps only the directions with the best points; 0 keeps them all.
    """

    top_directions: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("top_directions", self.top_directions, minimum=0)

    def roles(self) -> tuple[Role, ...]:
        # Without the centre, the "best" directions would be those that drew the easiest samples.
        return self.sampling.roles(with_centre=0 < self.top_directions < self.sampling.directions)

    def gradient(self, outcomes: Outcomes) -> Vector:
        perturbations, slopes = outcomes.perturbations, outcomes.slopes(self.normalisation)
        if 0 < self.top_directions < len(slopes):
            best = np.argsort(-outcomes.gains().max(axis=1), kind="stable")[: self.top_directions]
            # ml-compiler-opt doubles this one estimate; doing the same keeps its step sizes valid.
            scale = 2 if outcomes.antithetic else 1
            perturbations, slopes = perturbations[best], scale * slopes[best]
        return monte_carlo_gradient(perturbations, slopes, self.sampling.sigma)
