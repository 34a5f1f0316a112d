"""Acceptance, the radius, and the effect of each parameter."""

import tracemalloc
from dataclasses import fields, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from es.learner.blackbox import BlackboxLearner
from es.optimizers import Sampling, TrustRegion
from es.optimizers.trust_region import TrustRegionState

OPTIMIZER = TrustRegion(
    sampling=Sampling(directions=8),
    grow_threshold=0.25,
    grow_factor=2,
    shrink_neg_threshold=0.1,
    shrink_factor=0.8,
    reject_threshold=0.5,
    reject_factor=0.25,
    minimum_radius=0.01,
)
PENDING = TrustRegionState(np.zeros(2), np.array([1.0, 0.0]), radius=1.0, predicted_gain=2.0)


def after_test(gains, state=PENDING):
    """The candidate beats the incumbent by `gains`, on samples that differ far more."""
    rng = np.random.default_rng(0)
    batch = OPTIMIZER.ask(state, rng)
    rewards = [
        [level + (role != "incumbent") * gain for role in batch.roles]
        for level, gain in zip(1000 * rng.normal(size=8), np.broadcast_to(gains, 8), strict=True)
    ]
    return OPTIMIZER.tell(state, batch, rewards)


@pytest.mark.parametrize(
    ("gain", "accepted", "radius"),
    [(0.6, True, 2), (0.4, True, 1), (-0.1, True, 1), (-0.3, True, 0.8), (-1.1, False, 0.25)],
)
def test_growth_shrinking_and_rejection(gain, accepted, radius):
    state = after_test(gain)
    assert_array_equal(state.weights, [accepted, 0])
    assert (state.radius, state.rejected) == (radius, not accepted)
    assert state.gain_ratio == pytest.approx(gain / 2)


@pytest.mark.parametrize("mean", [-1.1, 0.6])
def test_a_difference_within_the_noise_leaves_the_radius(mean):
    state = after_test(mean + np.tile([5, -5], 4))
    assert (state.radius, state.rejected) == (1, False)


def test_a_step_inside_the_region_does_not_grow_it():
    assert after_test(2, replace(PENDING, radius=3.0)).radius == 3


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.01), (0.005, 0.005)])
def test_shrinking_stops_at_the_minimum_and_never_enlarges(before, after):
    assert after_test(-9, replace(PENDING, radius=before)).radius == after


def test_a_rejection_returns_to_the_incumbent():
    batch = OPTIMIZER.ask(after_test(-9), np.random.default_rng(1))
    assert_array_equal(batch.centre, PENDING.weights)
    assert "incumbent" not in batch.roles


def test_a_candidate_that_cannot_be_evaluated_is_given_up():
    optimizer = TrustRegion(sampling=Sampling(sigma=0.01), init_radius=50)
    learner = BlackboxLearner(optimizer, lambda x: None if x[0] > 2 else x[0], [0.0, 0.0])
    steps = list(learner.steps(25))
    assert steps[1].skipped
    assert 1.5 < steps[-1].weights[0] <= 2


def test_a_quadratic_is_solved_in_one_step_whatever_its_units():
    hessian, optimum = np.array([[-20.0, 3], [3, -1]]), np.array([1.0, -2.0])
    optimizer = TrustRegion(grad_type="regression", grad_reg_type="linear", init_radius=10)
    learner = BlackboxLearner(
        optimizer, lambda x: 1e4 * (x - optimum) @ hessian @ (x - optimum), [0, 0]
    )
    _, second = learner.steps(2)
    assert_allclose(second.weights, optimum, atol=1e-5)
    assert second.diagnostics["gain_ratio"] == pytest.approx(1)


BUSY = TrustRegion(
    sampling=Sampling(sigma=0.2, directions=6), grad_type="regression", reject_threshold=1
)
CHANGES = {
    "sampling": Sampling(sigma=0.2, directions=6, estimator="forward"),
    "normalisation": "rank",
    "grad_type": "mc",
    "grad_reg_type": "lasso",
    "grad_reg_alpha": 0.5,
    "dense_hessian": False,
    "init_radius": 0.05,
    "minimum_radius": 0.5,
    "grow_threshold": 5,
    "grow_factor": 3,
    "shrink_neg_threshold": 1,
    "shrink_factor": 0.2,
    "reject_threshold": 0,
    "reject_factor": 0.1,
    "sub_termination": 0.5,
    "subproblem_maxiter": 1,
}


@pytest.mark.parametrize("name", [field.name for field in fields(TrustRegion)])
def test_every_parameter_takes_effect(name):
    def path(optimizer):
        def reward(x):
            return -np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

        learner = BlackboxLearner(optimizer, reward, [-1.2, 1, -1, 1])
        return np.array([step.weights for step in learner.steps(30)])

    assert np.abs(path(BUSY) - path(replace(BUSY, **{name: CHANGES[name]}))).max() > 1e-6


def test_the_full_model_holds_no_square_matrix():
    dimension, directions = 20_000, 10
    optimizer = TrustRegion(sampling=Sampling(directions=directions))
    learner = BlackboxLearner(optimizer, lambda x: -np.sum((x - 1) ** 2), np.zeros(dimension))
    tracemalloc.start()
    try:
        *_, last = learner.steps(2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.weights.any()
    assert peak < 3 * directions * dimension * 8
