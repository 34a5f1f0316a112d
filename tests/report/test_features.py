import numpy as np

from es.policy.initial import RULE_ONLY, initial_network
from es.report.features import influences

NAMES = ("callee_users", "cost_estimate", "unused")


def test_the_oz_rule_is_driven_by_cost_alone():
    rows = np.random.default_rng(1).integers(0, 10, (1000, 3))
    (only,) = influences(initial_network(NAMES, rows, (4,), seed=0), NAMES, rows)
    assert (only.feature, only.rising) == ("cost_estimate", 0)
    assert 0.45 < only.flipped < 0.55


def test_a_feature_that_favours_inlining_is_found_wherever_its_column_is():
    rows = np.random.default_rng(1).integers(0, 10, (1000, 3))
    network = initial_network(NAMES, rows, (), seed=0)
    network = network.with_weights([50] + [0] * (network.weight_count - 1))
    strongest = influences(network, NAMES[::-1], rows[:, ::-1])[0]
    assert (strongest.feature, strongest.rising) == ("callee_users", 1)


def test_constant_features_drive_nothing():
    assert influences(RULE_ONLY, NAMES, np.zeros((5, 3), np.int64)) == []
