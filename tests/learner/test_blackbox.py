import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from es.errors import InputError
from es.learner.blackbox import BlackboxLearner, Evaluation, state_from_arrays, state_to_arrays
from es.optimizers import Moments, Momentum, MonteCarlo, Regression, Sampling, TrustRegion

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPTIMIZERS = [
    MonteCarlo(),
    MonteCarlo(ascent=Momentum()),
    Regression(method="lasso"),
    TrustRegion(init_radius=3),
    TrustRegion(dense_hessian=False, grad_type="regression"),
]
START = np.linspace(-1, 1, 6)


def reward(x):
    return -np.abs(x - 0.3).sum()


class Observing:
    """Noisy, failing now and then, and dependent on the running statistics of its inputs."""

    def __init__(self):
        self.contexts, self.inputs = [], []

    def evaluate(self, groups, context):
        rng = np.random.default_rng([context.seed, context.step])
        inputs = rng.normal([1e9, 0, 0.1], [1, 5, 0], size=(3 + context.step, 3))
        self.contexts.append(context)
        self.inputs.append(inputs)
        scale = 1 if context.input_std is None else context.input_std[0]
        rewards = [
            [None if rng.random() < 0.05 else level + reward(scale * point) for point in group]
            for group, level in zip(groups, rng.normal(size=len(groups)), strict=True)
        ]
        return Evaluation(rewards, Moments(len(inputs), inputs.mean(axis=0), inputs.var(axis=0)))


class Fixed:
    def __init__(self, rewards):
        self.rewards = rewards

    def evaluate(self, groups, context):
        return Evaluation(self.rewards)


def through_a_file(state):
    file = io.BytesIO()
    np.savez(file, **state_to_arrays(state))
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        return state_from_arrays(arrays)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resuming_after_every_step_changes_no_bit(optimizer):
    state = BlackboxLearner(optimizer, Observing(), START, seed=3).state
    for expected in BlackboxLearner(optimizer, Observing(), START, seed=3).steps(12):
        resumed = BlackboxLearner(optimizer, Observing(), START, 3, state=through_a_file(state))
        (step,) = resumed.steps(1)
        assert (step.index, step.diagnostics) == (expected.index, expected.diagnostics)
        assert step.weights.tobytes() == expected.weights.tobytes()
        state = resumed.state
    assert reward(state.weights) > reward(START)


THREADS_SCRIPT = """
import hashlib, numpy as np
from es import BlackboxLearner, MonteCarlo, Regression, Sampling, TrustRegion
sampling = Sampling(directions=40, orthogonal=True)
for optimizer in [
    MonteCarlo(sampling=sampling),
    TrustRegion(sampling=sampling),
    TrustRegion(sampling=sampling, dense_hessian=False),
    *(Regression(sampling=sampling, method=method) for method in ("ridge", "lasso", "linear")),
]:
    learner = BlackboxLearner(optimizer, lambda x: -np.abs(x - 1).sum(), np.zeros(12_001))
    *_, last = learner.steps(2)
    print(hashlib.sha256(last.weights).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.slow
def test_blas_threads_change_no_bit():
    def digests(threads):
        limits = {f"{name}_NUM_THREADS": threads for name in ("OPENBLAS", "OMP", "MKL")}
        command = [sys.executable, "-c", THREADS_SCRIPT]
        return subprocess.check_output(command, env=os.environ | limits, text=True).split()

    alone = digests("1")
    assert len(set(alone)) == 6
    assert digests("4") == alone


def test_noise_depends_on_both_seed_and_step():
    def first_points(seed):
        seen = []
        optimizer = MonteCarlo(sampling=Sampling(directions=1))
        list(BlackboxLearner(optimizer, lambda x: seen.append(x[0]), [0.0], seed).steps(2))
        return seen[::2]

    assert first_points(0) == first_points(0)
    assert len({*first_points(0), *first_points(1)}) == 4


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_interrupted_step_leaves_no_trace(optimizer):
    calls = []

    def interrupted_once(x):
        calls.append(x)
        if len(calls) == 50:
            raise KeyboardInterrupt
        return reward(x)

    learner = BlackboxLearner(optimizer, interrupted_once, START)
    with pytest.raises(KeyboardInterrupt):
        list(learner.steps())
    assert learner.state.step == 1
    *_, last = learner.steps(3)
    *_, expected = BlackboxLearner(optimizer, reward, START).steps(4)
    assert_array_equal(last.weights, expected.weights)


@pytest.mark.parametrize(("whole_pairs", "skipped"), [(0, True), (3, True), (4, False)])
def test_a_step_is_skipped_when_under_40_percent_succeed(whole_pairs, skipped):
    rewards = [[2.0, 1.0]] * whole_pairs + [[None, None]] * (10 - whole_pairs)
    learner = BlackboxLearner(MonteCarlo(sampling=Sampling(directions=10)), Fixed(rewards), START)
    (step,) = learner.steps(1)
    assert (step.skipped, step.evaluations, step.failures) == (skipped, 20, 20 - 2 * whole_pairs)
    assert (step.mean_reward, step.best_reward) == ((1.5, 2.0) if whole_pairs else (None, None))
    assert np.array_equal(step.weights, START) == skipped
    assert learner.state.step == 1


def test_a_step_with_no_whole_pair_is_skipped():
    (step,) = BlackboxLearner(MonteCarlo(), Fixed([[1.0, None]] * 16), START).steps(1)
    assert step.skipped
    assert_array_equal(step.weights, START)


def test_a_function_sees_a_repeated_point_once():
    calls = []
    optimizer = TrustRegion(sampling=Sampling(directions=5))
    learner = BlackboxLearner(optimizer, lambda x: calls.append(x) or reward(x), START)
    for points, distinct in [(15, 11), (20, 12)]:
        calls.clear()
        assert learner.next_batch_size() == points
        assert next(learner.steps()).evaluations == points
        assert len(calls) == distinct


def test_callers_cannot_change_the_state_through_their_arrays():
    def scribbling(x):
        value = reward(x)
        x[:] = 99
        return value

    optimizer, start = MonteCarlo(sampling=Sampling(estimator="forward")), START.copy()
    learner = BlackboxLearner(optimizer, scribbling, start)
    start[:] = 99
    for step in learner.steps(2):
        step.weights[:] = 99
    *_, expected = BlackboxLearner(optimizer, reward, START).steps(2)
    assert_array_equal(learner.state.weights, expected.weights)


def test_state_normalisation_covers_all_earlier_inputs():
    objective = Observing()
    list(BlackboxLearner(MonteCarlo(), objective, START).steps(5))
    first, last = objective.contexts[0], objective.contexts[-1]
    seen = np.concatenate(objective.inputs[:-1])
    assert (first.input_mean, first.input_std) == (None, None)
    assert_allclose(last.input_mean, seen.mean(axis=0))
    assert_allclose(last.input_std, [*seen.std(axis=0)[:2], 1], rtol=1e-6)


def test_bad_moments_are_refused():
    with pytest.raises(InputError, match="finite mean"):
        Moments(2, [np.nan], [1.0])
    with pytest.raises(InputError, match="had 1 features and now have 2"):
        Moments(2, [0.0], [1.0]).merged(Moments(2, [0.0, 0.0], [1.0, 1.0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial_weights": []}, "non-empty"),
        ({"initial_weights": [[1.0]]}, "flat"),
        ({"initial_weights": ["a"]}, "numbers"),
        ({"initial_weights": [np.nan]}, "finite"),
        ({"seed": -1}, "seed"),
        ({"optimizer": MonteCarlo}, "optimizer"),
        ({"objective": 3}, "objective"),
        ({"objective": lambda x: x}, "16 groups of 2"),
        ({"objective": Fixed([[1.0, 2.0], [3.0]])}, "16 groups of 2"),
        ({"state": BlackboxLearner(TrustRegion(), reward, START).state}, "kind of optimizer"),
        ({"state": BlackboxLearner(MonteCarlo(), reward, [1, 2]).state}, "2 weights, not 6"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"optimizer": MonteCarlo(), "objective": reward, "initial_weights": START}
    with pytest.raises(InputError, match=message):
        next(BlackboxLearner(**arguments | change).steps())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": np.array(2)}, "Upgrade"),
        ({"kind": np.array("other")}, "damaged"),
        ({"optimizer.mean_gradient": np.zeros(2)}, "damaged"),
    ],
)
def test_a_foreign_state_is_refused(change, message):
    arrays = state_to_arrays(BlackboxLearner(MonteCarlo(), reward, START).state)
    with pytest.raises(InputError, match=message):
        state_from_arrays(arrays | change)


@pytest.mark.parametrize(
    ("name", "optimizer"), [("ascent", MonteCarlo()), ("trust_region", TrustRegion())]
)
def test_states_of_format_1_still_resume(name, optimizer):
    """Each fixture is the state after three steps of the run below."""
    with np.load(FIXTURES / f"learner_state_v1_{name}.npz") as arrays:
        state = state_from_arrays(arrays)
    *_, last = BlackboxLearner(optimizer, Observing(), START, state=state).steps(2)
    *_, expected = BlackboxLearner(optimizer, Observing(), START).steps(5)
    assert_allclose(last.weights, expected.weights, atol=1e-6)
