import numpy as np
import pytest

from es.policy.arithmetic import BoundNetwork
from es.policy.initial import initial_network
from es.training.first_state import with_soft_threshold

NAMES = ("callee_users", "cost_estimate", "is_multiple_blocks")


def rows(costs):
    rng = np.random.default_rng(0)
    others = rng.integers(0, (90, 2), (len(costs), 2))
    return np.column_stack([others[:, 0], costs, others[:, 1]])


@pytest.mark.parametrize("layers", [(), (1,), (8, 4, 4)])
@pytest.mark.parametrize("seen", [range(-300, 2000, 7), [-15000, 4, 5, 6], [40]])
def test_it_decides_exactly_as_the_rule(layers, seen):
    network = with_soft_threshold(initial_network(NAMES, rows(list(seen)), layers, seed=0))
    costs = np.array([-(2**31), *range(-400, 2100), 2**31 - 1])
    scores = BoundNetwork(network, NAMES).scores(rows(costs))
    assert ((scores > 0) == (costs < 5)).all()


def test_it_is_surer_far_from_the_threshold():
    costs = [-500, -45, 0, 10, 105, 505]
    network = with_soft_threshold(initial_network(NAMES, rows(costs), (8, 8), seed=0))
    scores = BoundNetwork(network, NAMES).scores(rows(costs))
    assert (np.diff(scores) < 0).all()
    assert scores[-2:] == pytest.approx([-5, -25], abs=0.05)
