"""Fits the Hessian of a quadratic model to a step's outcomes.

The Hessian is a multiple of the identity plus the smallest correction that explains the data, as in
Powell's least-Frobenius-norm models. The Monte Carlo estimate, a weighted sum of outer products, is
unbiased, but with few samples its noise exceeds the true curvature by a factor of the dimension.
Both fits are kernel ridge regressions, solved in the samples' space.
"""

import numpy as np

from es.optimizers.rewards import Outcomes
from es.optimizers.sampling import Matrix, Vector
from es.optimizers.subproblem import DiagonalModel, LowRankModel

# Candidate noise levels, relative to the kernel's mean eigenvalue, most cautious first.
_NOISE_LEVELS = np.logspace(3, -9, 25)


def diagonal_model(outcomes: Outcomes, sigma: float) -> tuple[DiagonalModel, Vector]:
    """Returns a model with no gradient yet, and its gain for each perturbation."""
    squares = outcomes.perturbations**2
    shift, dual, gains = _fit(outcomes, squares @ squares.T, squares.sum(axis=1), sigma)
    return DiagonalModel(np.zeros(squares.shape[1]), shift + dual @ squares), gains


def full_model(outcomes: Outcomes, sigma: float) -> tuple[LowRankModel, Vector]:
    """Returns a model with no gradient yet, and its gain for each perturbation."""
    rows = outcomes.perturbations
    gram = rows @ rows.T
    shift, dual, gains = _fit(outcomes, gram**2, np.diag(gram), sigma)
    return LowRankModel(np.zeros(rows.shape[1]), shift, rows, dual, gram), gains


def _fit(
    outcomes: Outcomes, quadratic: Matrix, squared_lengths: Vector, sigma: float
) -> tuple[float, Vector, Vector]:
    """Fits `p·Hp = shift * squared_lengths + quadratic @ dual`, with no penalty on `shift`."""
    bends, kernel = 2 * outcomes.gains().mean(axis=1), quadratic
    if not outcomes.antithetic:
        # A forward difference holds the slope too. A linear kernel takes that part.
        kernel = quadratic + 4 * sigma**2 * (outcomes.perturbations @ outcomes.perturbations.T)
    beyond_shift = np.linalg.qr(squared_lengths[:, None], mode="complete").Q[:, 1:]
    reduced = beyond_shift.T @ kernel @ beyond_shift
    dual = np.zeros_like(bends)
    # With one weight or one sample the shift explains all, and `reduced` is only rounding.
    if np.trace(reduced) > 1e-10 * np.trace(kernel):
        dual = beyond_shift @ _ridge(reduced, bends @ beyond_shift)
    shift = float(squared_lengths @ (bends - kernel @ dual) / (squared_lengths @ squared_lengths))
    return shift, dual, (shift * squared_lengths + quadratic @ dual) / 2


def _ridge(kernel: Matrix, target: Vector) -> Vector:
    """Kernel ridge regression, with the noise level that makes the target most likely."""
    spectrum, axes = np.linalg.eigh(kernel)
    spectrum, target = np.maximum(spectrum, 0), target @ axes
    if not target.any():
        return np.zeros_like(target)
    variances = spectrum + spectrum.mean() * _NOISE_LEVELS[:, None]
    shape = target / np.abs(target).max()
    surprise = np.log((shape**2 / variances).mean(axis=1)) + np.log(variances).mean(axis=1)
    # Levels that the data cannot tell apart go to the most cautious, not to rounding.
    level = np.argmax(surprise <= surprise.min() + 1 / len(target))
    return axes @ (target / variances[level])
