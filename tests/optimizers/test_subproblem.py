"""The subproblem against SciPy, and the fitted curvature against known Hessians."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from es.optimizers import Batch, Sampling
from es.optimizers.curvature import diagonal_model, full_model
from es.optimizers.rewards import Outcomes
from es.optimizers.subproblem import Ball, DiagonalModel, LowRankModel


def hessian_of(model):
    if isinstance(model, DiagonalModel):
        return np.diag(model.curvature)
    low_rank = model.rows.T @ np.diag(model.coefficients) @ model.rows
    return model.shift * np.eye(len(model.gradient)) + low_rank


def scipy_best_gain(gradient, hessian, radius, rng):
    """The best of several SLSQP runs on the dense problem, which may have a second maximum."""

    def loss(step):
        return -(gradient @ step + step @ hessian @ step / 2), -(gradient + hessian @ step)

    inside = {"type": "ineq", "fun": lambda s: radius**2 - s @ s, "jac": lambda s: -2 * s}
    starts = rng.normal(size=(3, len(gradient))) * radius / 4
    steps = [
        minimize(loss, start, jac=True, constraints=inside, method="SLSQP", tol=1e-13).x
        for start in (0 * gradient, *starts, *-starts)
    ]
    return max(-loss(step / max(1, np.linalg.norm(step) / radius))[0] for step in steps)


def random_model(kind, rng):
    dimension = int(rng.integers(2, 10))
    gradient, shift = rng.normal(size=dimension), rng.normal() * 2 - 1
    if kind in ("diagonal", "hard case"):
        curvature = rng.normal(size=dimension) + shift
        if kind == "hard case":
            curvature[0], gradient[0] = np.abs(curvature).max() + 1, 0
        return DiagonalModel(gradient, curvature)
    count = 2 * dimension if kind == "more rows than weights" else max(1, dimension // 2)
    rows = rng.normal(size=(count, dimension))
    if kind == "gradient within the rows":
        gradient, shift = rng.normal(size=count) @ rows, -abs(shift)
    return LowRankModel(gradient, shift, rows, rng.normal(size=count) / dimension, rows @ rows.T)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "kind",
    ["diagonal", "hard case", "low rank", "gradient within the rows", "more rows than weights"],
)
def test_the_step_matches_scipy(kind, seed):
    rng = np.random.default_rng(seed)
    model, radius = random_model(kind, rng), 10 ** rng.uniform(-1, 1)
    step, hessian = model.best_step(Ball(radius, 1e-10, 50)), hessian_of(model)
    assert np.linalg.norm(step) <= radius * (1 + 1e-9)
    assert model.gain(step) == pytest.approx(model.gradient @ step + step @ hessian @ step / 2)
    assert model.gain(step) == pytest.approx(
        scipy_best_gain(model.gradient, hessian, radius, rng), rel=1e-6
    )


@pytest.mark.parametrize(
    ("gradient", "curvature", "expected"),
    [
        ([1, 2], [-4, -4], [0.25, 0.5]),
        ([3, 4], [0, 0], [0.6, 0.8]),
        ([0, 0], [0, 0], [0, 0]),
        ([0, 0], [-1, 2], [0, 1]),
        ([1.2, 1e-30], [-1, 1], [0.6, 0.8]),
    ],
)
def test_known_steps(gradient, curvature, expected):
    model = DiagonalModel(np.array(gradient, float), np.array(curvature, float))
    assert_allclose(model.best_step(Ball(1, 1e-10, 50)), expected, atol=1e-9)


def fitted_hessian(fit, hessian, directions, estimator="antithetic", noise=0.0):
    rng = np.random.default_rng(0)
    sampling = Sampling(sigma=0.2, directions=directions, estimator=estimator)
    slope, centre = rng.normal(size=len(hessian)), np.zeros(len(hessian))
    batch = Batch(centre, sampling.draw(len(hessian), rng), sampling.roles(with_centre=True))
    rewards = [
        [5 * i + slope @ p + p @ hessian @ p / 2 + noise * rng.normal() for p in group]
        for i, group in enumerate(batch)
    ]
    return hessian_of(fit(Outcomes.of(batch, rewards), sampling.sigma)[0])


@pytest.mark.parametrize("estimator", ["antithetic", "forward"])
def test_enough_samples_recover_the_hessian(estimator):
    full = np.array([[-2.0, 1, 0], [1, -3, 0.5], [0, 0.5, 4]])
    diagonal = np.diag(np.diag(full))
    assert_allclose(fitted_hessian(full_model, full, 20, estimator), full, atol=1e-5)
    assert_allclose(fitted_hessian(diagonal_model, diagonal, 20, estimator), diagonal, atol=1e-5)


@pytest.mark.parametrize("fit", [full_model, diagonal_model])
@pytest.mark.parametrize(("dimension", "directions"), [(200, 10), (5, 1), (1, 6)])
def test_few_samples_recover_even_curvature(fit, dimension, directions):
    hessian = -3 * np.eye(dimension)
    assert_allclose(fitted_hessian(fit, hessian, directions), hessian, atol=1e-8)


def test_noise_is_not_mistaken_for_curvature():
    # 21 samples fix a 6 × 6 Hessian exactly, so interpolating them would magnify the noise.
    assert np.abs(fitted_hessian(full_model, -np.eye(6), 21, noise=0.02) + np.eye(6)).max() < 0.5
