from array import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from es.errors import InputError
from es.policy.arithmetic import BoundNetwork
from es.policy.initial import fit_feature, initial_network
from es.policy.policy import Feature, Network, Prior
from tests.support import randomised

NAMES = ("cost_estimate", "callee_users", "rare", "constant", "node_count")


def some_rows(seed, count=300):
    rng = np.random.default_rng(seed)
    rare = rng.integers(1, 500, count) * (rng.random(count) > 0.97)
    columns = [5 * rng.integers(-10, 60, count), rng.integers(1, 9, count), rare]
    return np.stack([*columns, np.full(count, 7), rng.integers(1, 99, count)], axis=1)


def test_a_score_worked_out_on_paper():
    users = Feature("callee_users", (2, 5), ((10.0, 20.0, 30.0),))
    weights = array("f", [1, -1, 0.5, 25, 2, 3, -60])
    network = Network((users,), (2, 1), weights, Prior("cost_estimate", 5, 1.0))
    bound = BoundNetwork(network, ["cost_estimate", "callee_users"])
    # One user: 2 * 10.5 + 3 * 15 - 60 + 1. Five users, and too dear: 2 * 30.5 + 3 * 0 - 60 - 1.
    rows = np.array([[4, 1], [5, 5]])
    assert bound.scores(rows).tolist() == [7, 0]
    assert [bound.decider()(row) for row in rows] == [True, False]


def test_the_first_network_decides_as_oz():
    rows = some_rows(0)
    scores = BoundNetwork(initial_network(NAMES, rows, (8, 8), seed=0), NAMES).scores(rows)
    assert ((scores > 0) == (rows[:, 0] < 5)).all()


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0.01, 0.3, 30.0]))
def test_the_quick_decider_equals_the_reference(seed, scale):
    network = initial_network(NAMES, some_rows(seed), (16, 8), seed)
    bound = BoundNetwork(randomised(network, seed, scale).network, NAMES)
    rows, decide = some_rows(seed + 1, 60), bound.decider()
    assert [decide(row) for row in rows] == (bound.scores(rows) > 0).tolist()


def test_one_row_is_scored_as_it_is_among_many():
    rows = some_rows(0, 5000)
    bound = BoundNetwork(randomised(initial_network(NAMES, rows, (16, 8), 0)).network, NAMES)
    assert [bound.scores(row[None]).item() for row in rows[::97]] == list(bound.scores(rows)[::97])


def test_features_are_bound_by_name():
    rows = some_rows(0)
    network = randomised(initial_network(NAMES, rows, (8,), seed=0)).network
    reordered = BoundNetwork(network, ["added", *reversed(NAMES)])
    scores = reordered.scores(np.column_stack([rows[:, 0] * 3, rows[:, ::-1]]))
    assert (scores == BoundNetwork(network, NAMES).scores(rows)).all()
    with pytest.raises(InputError, match="reads callee_users, which this compiler does not"):
        BoundNetwork(network, [name for name in NAMES if name != "callee_users"])


def test_rare_values_stay_distinct():
    values = np.array([0] * 970 + list(range(10, 310, 10)))
    feature = fit_feature("rare", values)
    assert feature.boundaries == tuple(range(10, 310, 10))
    assert all((np.diff(table) > 0).all() for table in feature.tables)


@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_feature_gives_no_nan(value):
    assert fit_feature("constant", np.full(50, value)).tables == ((0.0,),)
