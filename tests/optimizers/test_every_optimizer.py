"""What every optimizer must do: converge, ignore the samples' own levels, and refuse bad input."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from es.errors import InputError
from es.learner.blackbox import BlackboxLearner, Evaluation
from es.optimizers import Adam, Momentum, MonteCarlo, Regression, Sampling, TrustRegion

PAIRS = Sampling(sigma=0.02, directions=12)
FORWARD = replace(PAIRS, estimator="forward")
ADAM = Adam(step_size=0.05, beta2=0.9)
OPTIMIZERS = {
    "monte carlo": MonteCarlo(sampling=PAIRS, ascent=ADAM),
    "monte carlo, forward": MonteCarlo(sampling=FORWARD, ascent=ADAM),
    "monte carlo, top": MonteCarlo(sampling=PAIRS, ascent=ADAM, top_directions=6),
    "monte carlo, ranks, orthogonal, momentum": MonteCarlo(
        sampling=replace(PAIRS, orthogonal=True), normalisation="rank", ascent=Momentum(0.003)
    ),
    "ridge": Regression(sampling=PAIRS, ascent=ADAM, alpha=1e-4),
    "lasso": Regression(sampling=FORWARD, ascent=ADAM, method="lasso", alpha=1e-4),
    "linear": Regression(sampling=PAIRS, ascent=ADAM, method="linear"),
    "trust region": TrustRegion(sampling=PAIRS),
    "trust region, forward": TrustRegion(sampling=FORWARD),
    "trust region, diagonal": TrustRegion(sampling=PAIRS, dense_hessian=False),
    "trust region, ridge": TrustRegion(sampling=PAIRS, grad_type="regression", grad_reg_alpha=1e-4),
}
QUICK = ("monte carlo", "ridge", "trust region")
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5))).Q
SCALES = np.logspace(-1, 2, 5)


def sphere(x):
    return x @ x


def ill_conditioned(x):
    return SCALES @ (ROTATION @ x) ** 2


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


@dataclass
class Sampled:
    """Each group has a level of its own, which dwarfs what a perturbation changes."""

    loss: object
    levels: float = 0.0
    noise: float = 0.0
    failure_rate: float = 0.0

    def evaluate(self, groups, context):
        rng = np.random.default_rng([context.seed, context.step])
        rewards = np.array([[-self.loss(point) for point in group] for group in groups])
        rewards += self.levels * rng.normal(size=(len(groups), 1))
        rewards += self.noise * rng.normal(size=rewards.shape)
        rewards[rng.random(rewards.shape) < self.failure_rate] = np.nan
        return Evaluation(rewards)


# Rosenbrock's loss falls to 4 on merely reaching the valley; 0.25 takes following it round.
@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param(optimizer, id=name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name, optimizer in OPTIMIZERS.items()
    ],
)
@pytest.mark.parametrize(
    ("loss", "start", "goal"),
    [(sphere, [1] * 8, 0.01), (ill_conditioned, [1] * 5, 0.1), (rosenbrock, [-1.2, 1], 0.25)],
)
@pytest.mark.parametrize(
    "trouble",
    [{}, {"levels": 10, "noise": 0.005}, {"failure_rate": 0.15}],
    ids=["clean", "noise", "failures"],
)
def test_converges(optimizer, loss, start, goal, trouble):
    learner = BlackboxLearner(optimizer, Sampled(loss, **trouble), start)
    in_a_row = 0
    for step in learner.steps(1000):
        in_a_row = in_a_row + 1 if loss(step.weights) < goal else 0
        if in_a_row == 5:
            return
    pytest.fail(f"The loss is still {loss(learner.state.weights)}.")


def weights_after(optimizer, objective, steps=3):
    *_, last = BlackboxLearner(optimizer, objective, np.ones(5)).steps(steps)
    return last.weights


@every_optimizer
def test_scaled_rewards_give_the_same_update(optimizer):
    plain = weights_after(optimizer, lambda x: -ill_conditioned(x))
    assert np.abs(plain - 1).max() > 0.01
    assert_allclose(weights_after(optimizer, lambda x: -1e6 * ill_conditioned(x)), plain, rtol=1e-6)


@every_optimizer
def test_the_samples_own_levels_change_nothing(optimizer):
    optimizer = replace(optimizer, normalisation="none")
    plain = weights_after(optimizer, Sampled(ill_conditioned))
    assert_allclose(weights_after(optimizer, Sampled(ill_conditioned, 1000)), plain, rtol=1e-5)


@every_optimizer
@pytest.mark.parametrize("normalisation", ["none", "standardise", "rank"])
@pytest.mark.parametrize("reward", [0.0, 0.1])
@pytest.mark.filterwarnings("error")
def test_equal_rewards_leave_the_weights(optimizer, normalisation, reward):
    optimizer = replace(optimizer, normalisation=normalisation)
    assert_array_equal(weights_after(optimizer, lambda x: reward), np.ones(5))


@every_optimizer
@pytest.mark.parametrize("dimension", [1, 40])
@pytest.mark.filterwarnings("error")
def test_two_directions_are_enough(optimizer, dimension):
    optimizer = replace(optimizer, sampling=replace(optimizer.sampling, directions=2))
    learner = BlackboxLearner(optimizer, Sampled(sphere, failure_rate=0.1), np.ones(dimension))
    *_, last = learner.steps(20)
    assert sphere(last.weights) < dimension


@every_optimizer
def test_a_batch_is_what_was_announced(optimizer):
    state, rng = optimizer.init([1.0, 2.0, 3.0]), np.random.default_rng(0)
    for _ in range(3):
        batch = optimizer.ask(state, rng)
        assert sum(map(len, batch)) == optimizer.batch_size(state)
        state = optimizer.tell(state, batch, [[-sphere(p) for p in group] for group in batch])


def test_an_antithetic_pair_is_one_group_around_the_weights():
    optimizer = MonteCarlo(sampling=Sampling(sigma=0.5, directions=3))
    weights = np.linspace(-1, 1, 4000)
    batch = optimizer.ask(optimizer.init(weights), np.random.default_rng(0))
    assert len(batch) == 3
    assert len(batch[1:]) == 2
    for plus, minus in batch:
        assert_allclose((plus + minus) / 2, weights, atol=1e-15)
        assert np.std(plus - weights) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Sampling, "sigma", 0),
        (Sampling, "sigma", float("nan")),
        (Sampling, "sigma", "0.1"),
        (Sampling, "directions", 0),
        (Sampling, "directions", 2.5),
        (Sampling, "directions", True),
        (Sampling, "estimator", "central"),
        (Sampling, "orthogonal", "no"),
        (Momentum, "momentum", 1),
        (Momentum, "step_size", -1),
        (Adam, "beta1", -0.1),
        (Adam, "beta2", 1),
        (Adam, "epsilon", 0),
        (MonteCarlo, "top_directions", -1),
        (MonteCarlo, "normalisation", True),
        (MonteCarlo, "ascent", Adam),
        (MonteCarlo, "sampling", None),
        (Regression, "method", "elastic"),
        (Regression, "alpha", -1),
        (TrustRegion, "grad_type", "ridge"),
        (TrustRegion, "grad_reg_type", "mc"),
        (TrustRegion, "init_radius", float("inf")),
        (TrustRegion, "minimum_radius", 0),
        (TrustRegion, "grow_factor", 0.9),
        (TrustRegion, "shrink_factor", 1.1),
        (TrustRegion, "reject_factor", 0),
        (TrustRegion, "reject_threshold", -1),
        (TrustRegion, "subproblem_maxiter", 0),
    ],
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(InputError, match=f"^{name} is .* It must be"):
        kind(**{name: value})


def test_regression_needs_two_directions():
    with pytest.raises(InputError, match="at least 2"):
        Regression(sampling=Sampling(directions=1))
    with pytest.raises(InputError, match="at least 2"):
        TrustRegion(sampling=Sampling(directions=1), grad_type="regression")
