"""The gradient as the coefficients of a linear fit of slopes to perturbations."""

import warnings
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from es.optimizers import checks
from es.optimizers.blas import one_thread
from es.optimizers.first_order import FirstOrder
from es.optimizers.rewards import Outcomes
from es.optimizers.sampling import Matrix, Sampling, Vector

Method = Literal["ridge", "lasso", "linear"]

# The lasso is done when no weight left out has a correlation this far above `alpha`.
_LASSO_SLACK = 1.01
_LASSO_ROUNDS = 10


@dataclass(frozen=True, kw_only=True)
class Regression(FirstOrder):
    """An optimizer that estimates the gradient by regressing rewards on perturbations.

    `alpha` is scikit-learn's penalty for ridge and lasso; "linear" is plain least squares.
    """

    method: Method = "ridge"
    alpha: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("method", self.method, get_args(Method))
        checks.not_negative("alpha", self.alpha)
        check_directions(self.sampling)

    def gradient(self, outcomes: Outcomes) -> Vector:
        slopes = outcomes.slopes(self.normalisation)
        return regression_gradient(outcomes.perturbations, slopes, self.method, self.alpha)


def check_directions(sampling: Sampling) -> None:
    expected = "at least 2 for regression, which also fits an intercept"
    checks.require(sampling.directions >= 2, "directions", sampling.directions, expected)


def regression_gradient(
    perturbations: Matrix, slopes: Vector, method: Method, alpha: float
) -> Vector:
    """Fits with an intercept, and drops it."""
    import sklearn.linear_model

    # Centring fits the intercept, and spares scikit-learn its own copies of the matrix.
    design, target = perturbations - perturbations.mean(axis=0), slopes - slopes.mean()
    if not target.any():
        return np.zeros(design.shape[1])
    with one_thread(), sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        if method == "linear" or alpha == 0:
            return _least_squares(design, target)
        if method == "lasso":
            return _lasso(design, target, alpha)
        # This solver works in the samples' space when there are more weights than samples.
        return sklearn.linear_model.ridge_regression(design, target, alpha, solver="cholesky")


def _least_squares(design: Matrix, target: Vector) -> Vector:
    """The shortest of the best fits."""
    from sklearn.linear_model import LinearRegression

    model = LinearRegression(fit_intercept=False)
    samples, weights = design.shape
    if weights < 2 * samples:
        return model.fit(design, target).coef_
    return model.fit(design @ design.T, target).coef_ @ design


def _lasso(design: Matrix, target: Vector, alpha: float) -> Vector:
    """Fits a working set of weights, since a solution uses no more weights than there are samples.

    Each round adds the weights that most violate the optimality condition, until none does.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    samples = len(target)
    gradient, residual = np.zeros(design.shape[1]), target
    in_set = np.zeros(len(gradient), dtype=bool)
    for _ in range(_LASSO_ROUNDS):
        correlation = np.where(in_set, 0.0, np.abs(residual @ design) / samples)
        violators = np.flatnonzero(correlation > _LASSO_SLACK * alpha)
        if not violators.size:
            break
        in_set = gradient != 0
        in_set[violators[np.argsort(-correlation[violators], kind="stable")[: 2 * samples]]] = True
        if len(gradient) <= 3 * samples:
            in_set[:] = True
        columns = np.asfortranarray(design[:, in_set])
        with warnings.catch_warnings():
            # The last digits of a noisy gradient are not worth more iterations.
            warnings.simplefilter("ignore", ConvergenceWarning)
            _, path, _ = lasso_path(
                columns, target, alphas=[alpha], coef_init=gradient[in_set], precompute=False
            )
        gradient[in_set] = path[:, 0]
        residual = target - columns @ path[:, 0]
    return gradient
