"""Monte Carlo and regression steps against values worked out by hand or from the definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from es.optimizers import Adam, Batch, Momentum, MonteCarlo, Regression, Sampling
from es.optimizers.regression import regression_gradient

PLAIN = Momentum(step_size=1, momentum=0)  # The step is the gradient.
PAIR = ("plus", "minus")


def step(rewards, roles=PAIR, **parameters):
    """One step from 0, where direction i is 0.5 along axis i, and sigma is 0.5."""
    settings = {"normalisation": "none", "ascent": PLAIN, **parameters}
    optimizer = MonteCarlo(sampling=Sampling(sigma=0.5), **settings)
    state = optimizer.init(np.zeros(len(rewards)))
    batch = Batch(state.weights, np.eye(len(rewards)) / 2, roles)
    return optimizer.tell(state, batch, rewards).weights


def test_antithetic_differences():
    assert_allclose(step([[3, 1], [10, 14]]), [1, -2])


def test_forward_differences_use_each_groups_own_centre():
    assert_allclose(step([[3, 1], [110, 114]], ("plus", "centre")), [2, -4])


def test_standardising_pools_the_rewards_with_their_mean():
    # 3, 1, 0, 4 and their mean 2 have variance 10 / 5.
    assert_allclose(step([[3, 1], [0, 4]], normalisation="standardise"), np.array([1, -2]) / 2**0.5)


def test_ranks_are_of_differences_and_ties_share():
    rewards = [[1, 1], [52, 50], [0, 2], [1e9, 0]]
    assert_allclose(step(rewards, normalisation="rank"), np.array([0, 2.5, -2.5, 4]) / 8)


def test_the_top_direction_is_the_pair_with_the_best_point():
    assert_allclose(step([[-1, 0], [0.05, 0.01]], top_directions=1), [0, 0.08])


def test_top_directions_are_not_won_by_an_easy_sample():
    optimizer = MonteCarlo(top_directions=1)
    roles = optimizer.ask(optimizer.init([0.0]), np.random.default_rng(0)).roles
    assert_allclose(step([[9, 10, 10], [0.05, 0.01, 0]], roles, top_directions=1), [0, 0.08])


@pytest.mark.parametrize("failure", [None, np.nan, np.inf, -np.inf])
def test_a_pair_is_dropped_together(failure):
    assert_allclose(step([[3, 1], [1e6, failure]]), [2, 0])


def test_momentum_over_two_steps():
    ascent, state = Momentum(step_size=0.5, momentum=0.75), MonteCarlo().init([1.0])
    state = ascent.step(ascent.step(state, np.array([4.0])), np.array([-8.0]))
    assert_allclose(state.weights, [1 + 0.5 * 1 + 0.5 * (0.75 - 2)])


def test_adam_moves_by_its_step_size_under_a_constant_gradient():
    ascent, state = Adam(step_size=0.1, epsilon=1e-12), MonteCarlo().init([0.0, 0.0])
    for _ in range(3):
        state = ascent.step(state, np.array([500.0, -0.02]))
    assert_allclose(state.weights, [0.3, -0.3])


@pytest.mark.parametrize("orthogonal", [False, True])
@pytest.mark.parametrize("estimator", ["antithetic", "forward"])
@pytest.mark.parametrize(("kind", "tolerance"), [(MonteCarlo, 0.2), (Regression, 1e-3)])
def test_the_estimate_is_the_true_gradient(kind, tolerance, estimator, orthogonal):
    slope = np.array([1.0, -2.0, 0.5, 0.0])
    sampling = Sampling(sigma=0.3, directions=2000, estimator=estimator, orthogonal=orthogonal)
    optimizer = kind(sampling=sampling, normalisation="none", ascent=PLAIN)
    state = optimizer.init(np.zeros(4))
    batch = optimizer.ask(state, np.random.default_rng(0))
    rewards = [[7 * i + slope @ point for point in group] for i, group in enumerate(batch)]
    assert_allclose(optimizer.tell(state, batch, rewards).weights, slope, atol=tolerance)


@pytest.mark.parametrize(("directions", "dimension"), [(5, 200), (9, 10), (10, 10), (25, 10)])
def test_orthogonal_directions_keep_their_lengths(directions, dimension):
    plain, rows = (
        Sampling(directions=directions, orthogonal=o).draw(dimension, np.random.default_rng(0))
        for o in (False, True)
    )
    for start in range(0, directions, dimension):
        block = slice(start, start + dimension)
        squares = np.diag((plain[block] ** 2).sum(axis=1))
        assert_allclose(rows[block] @ rows[block].T, squares, atol=1e-12)


def regression_problem(samples, weights):
    rng = np.random.default_rng(weights)
    rows, slopes = rng.normal(size=(samples, weights)), rng.normal(size=samples) + 3
    return rows, slopes, rows - rows.mean(axis=0), slopes - slopes.mean()


SHAPES = pytest.mark.parametrize("shape", [(30, 5), (12, 12), (12, 20), (20, 600)])


@SHAPES
def test_ridge_solves_the_normal_equations(shape):
    rows, slopes, design, target = regression_problem(*shape)
    expected = np.linalg.solve(design.T @ design + 0.7 * np.eye(shape[1]), design.T @ target)
    assert_allclose(regression_gradient(rows, slopes, "ridge", 0.7), expected, atol=1e-10)


@SHAPES
@pytest.mark.parametrize(("method", "alpha"), [("linear", 1), ("ridge", 0), ("lasso", 0)])
def test_least_squares_is_the_shortest_best_fit(shape, method, alpha):
    rows, slopes, design, target = regression_problem(*shape)
    expected = np.linalg.pinv(design, rcond=1e-10) @ target
    assert_allclose(regression_gradient(rows, slopes, method, alpha), expected, atol=1e-9)


@SHAPES
@pytest.mark.parametrize("alpha", [0.01, 0.1])
def test_lasso_on_a_working_set_is_as_good_as_on_all_weights(shape, alpha):
    rows, slopes, design, target = regression_problem(*shape)

    def loss(gradient):
        return np.mean((target - design @ gradient) ** 2) / 2 + alpha * np.abs(gradient).sum()

    converged = Lasso(alpha, tol=1e-8, max_iter=100_000).fit(rows, slopes).coef_
    assert loss(regression_gradient(rows, slopes, "lasso", alpha)) < 1.002 * loss(converged)


def test_lasso_finds_the_few_weights_that_matter():
    rows = np.random.default_rng(0).normal(size=(40, 2000))
    gradient = regression_gradient(rows, 2 * rows[:, 7] - 3 * rows[:, 1500], "lasso", 0.1)
    assert_array_equal(np.flatnonzero(gradient), [7, 1500])
