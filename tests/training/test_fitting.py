import numpy as np
import pytest

from es.policy.arithmetic import BoundNetwork
from es.policy.initial import initial_network
from es.policy.policy import Network
from es.training.fitting import Examples, Fit

NAMES = ("cost_estimate", "callee_users")
ROWS = np.array([(cost, users) for cost in range(-20, 100, 5) for users in range(1, 6)])


def with_two_outputs(network):
    shaped = Network(network.features, (8, 2), network.weights)
    return shaped.with_weights(np.random.default_rng(0).normal(0, 0.3, shaped.weight_count))


@pytest.mark.parametrize("reshape", [lambda network: network, with_two_outputs])
def test_it_learns_a_rule_that_oz_lacks(reshape):
    wanted = (ROWS[:, 1] == 1) | (ROWS[:, 0] < -10)
    start = reshape(initial_network(NAMES, ROWS, (16,), seed=0))
    fit = Fit(updates=500, step_size=0.03, weight_decay=0, input_noise=0)
    fitted = fit(start, Examples(NAMES, ROWS, wanted - 0.5), np.random.default_rng(0))
    assert ((BoundNetwork(fitted, NAMES).scores(ROWS) > 0) == wanted).all()


def test_bytes_decide_not_votes():
    rows = np.repeat(ROWS[:1], 6, axis=0)
    examples = Examples(NAMES, rows, np.array([2, 2, 2, 2, 2, -100.0]))
    start = initial_network(NAMES, ROWS, (8,), seed=0)
    fitted = Fit(updates=200)(start, examples, np.random.default_rng(0))
    assert (
        BoundNetwork(start, NAMES).scores(rows)[0] > 0 > BoundNetwork(fitted, NAMES).scores(rows)[0]
    )
