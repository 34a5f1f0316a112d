"""Steps recorded from ml-compiler-opt, replayed through `tell`."""

import json
from pathlib import Path

import numpy as np
import pytest

from es.optimizers import Adam, Batch, Momentum, MonteCarlo, Regression, Sampling, TrustRegion
from es.optimizers.rewards import Outcomes

VECTORS = Path(__file__).parents[3] / "shared/reference/optimizer_vectors.json"
if not VECTORS.exists():
    pytest.skip("../shared/reference is not beside the checkout", allow_module_level=True)
REFERENCE = json.loads(VECTORS.read_text())
SETTINGS = REFERENCE["hyperparameters"]


def cases(algorithm):
    found = [case for case in REFERENCE["cases"] if case["algorithm"] == algorithm]
    assert found
    names = ["-".join(str(v) for k, v in case.items() if k != "steps") for case in found]
    return pytest.mark.parametrize("case", found, ids=names)


def shared_parameters(case):
    estimator = "antithetic" if case["estimator"] == "antithetic" else "forward"
    return {
        "sampling": Sampling(sigma=SETTINGS["precision_parameter"], estimator=estimator),
        "normalisation": "standardise" if case["normalize"] else "none",
    }


def ascent(case):
    parameters = dict(SETTINGS["ascent"][case["ascent"]])
    return {"momentum": Momentum, "adam": Adam}[parameters.pop("type")](**parameters)


def batch_and_rewards(case, recorded, weights):
    rows, values = np.array(recorded["perturbations"]), recorded["function_values"]
    centre = recorded["current_value"]
    if case["estimator"] == "antithetic":
        rewards = [[*pair, centre] for pair in zip(values[::2], values[1::2], strict=True)]
        return Batch(weights, rows[::2], ("plus", "minus", "centre")), rewards
    return Batch(weights, rows, ("plus", "centre")), [[value, centre] for value in values]


def assert_replays(optimizer, case, tolerance):
    state = optimizer.init(REFERENCE["initial_input"])
    for recorded, expected in zip(REFERENCE["inputs"][case["inputs"]], case["steps"], strict=True):
        batch, rewards = batch_and_rewards(case, recorded, state.weights)
        gradient = optimizer.gradient(Outcomes.of(batch, rewards))
        state = optimizer.tell(state, batch, rewards)
        np.testing.assert_allclose(gradient, expected["gradient"], rtol=0, atol=tolerance)
        np.testing.assert_allclose(state.weights, expected["new_input"], rtol=0, atol=tolerance)


@cases("monte_carlo")
def test_monte_carlo(case):
    top = case["num_top_directions"]
    optimizer = MonteCarlo(**shared_parameters(case), ascent=ascent(case), top_directions=top)
    assert_replays(optimizer, case, 1e-6)


@cases("regression")
def test_regression(case):
    method, alpha = case["method"], case["regularizer"]
    optimizer = Regression(
        **shared_parameters(case), ascent=ascent(case), method=method, alpha=alpha
    )
    assert_replays(optimizer, case, 2e-3 if method == "lasso" else 1e-6)


@cases("trust_region")
def test_trust_region_gradient_has_the_same_direction(case):
    """Its length differs by design: the recorded one is halved, or in normalised units."""
    kind = case["gradient_type"]
    regression = {} if kind == "mc" else {"grad_type": "regression", "grad_reg_type": kind}
    optimizer = TrustRegion(**shared_parameters(case), **regression)
    first = batch_and_rewards(case, REFERENCE["inputs"][case["inputs"]][0], np.zeros(6))
    ours, theirs = optimizer.gradient(Outcomes.of(*first)), np.array(case["steps"][0]["gradient"])
    np.testing.assert_allclose(
        ours / np.linalg.norm(ours),
        theirs / np.linalg.norm(theirs),
        atol=2e-3 if kind == "lasso" else 1e-6,
    )
