"""The optimizers learn from the rewards of parts, and the phase that pays gets the rounds."""

from dataclasses import replace

import numpy as np
import pytest

from es.config.load import configure
from es.learner.blackbox import BlackboxLearner, Context
from es.policy.arithmetic import BoundNetwork, split_layers
from es.policy.initial import initial_network
from es.runs.runner import JobRunner
from es.training.backpropagation import quick_scores, unstacked
from es.training.coordinates import Coordinates
from es.training.first_state import first_state
from es.training.fitting import Examples
from es.training.objective import reward_spread
from es.training.parts import PartRewards
from es.training.request import TrainingRequest
from es.training.schedule import Schedule
from es.training.state import OPTIMIZER, WARM_START
from es.training.workload import Workload

NAMES = ["cost_estimate", "callee_users"]
ROWS = np.random.default_rng(0).integers((-20, 1), (60, 6), (400, 2))
KNOWN = Examples(NAMES, ROWS, np.where((ROWS[:, 1] == 1) | (ROWS[:, 0] < 5), 30.0, -10.0))
NETWORK = initial_network(NAMES, ROWS, (16,), seed=0)


def share_right(network):
    is_right = (BoundNetwork(network, NAMES).scores(ROWS) > 0) == (KNOWN.worth > 0)
    return np.average(is_right, weights=np.abs(KNOWN.worth))


@pytest.mark.parametrize("name", ["monte_carlo", "regression", "trust_region"])
def test_each_optimizer_learns_what_was_measured(name):
    settings = configure([name]).settings
    coordinates = Coordinates(NETWORK, settings.hidden_scale, settings.first_stride)
    objective, start = PartRewards(coordinates, KNOWN), coordinates.point(NETWORK)
    *_, last = BlackboxLearner(settings.optimizer, objective, start).steps(120)
    assert share_right(NETWORK) < 0.8 < 0.9 < share_right(coordinates.network_at(last.weights))


def test_the_points_of_a_group_share_their_calls_and_other_groups_do_not():
    coordinates = Coordinates(NETWORK, 1.0)
    point = coordinates.point(NETWORK)
    rewards = PartRewards(coordinates, KNOWN).evaluate([(point, point)] * 8, Context(0, 0)).rewards
    assert all(plus == minus for plus, minus in rewards)
    assert len({plus for plus, _ in rewards}) > 1
    assert np.mean(rewards) == pytest.approx(share_right(NETWORK), abs=0.05)


def test_the_phase_that_gained_more_takes_the_next_round(corpus, toolchain, pool, tmp_path):
    settings = configure().settings
    request = TrainingRequest(corpora=[corpus], settings=settings, seed=0, output_path=tmp_path)
    workload = Workload(request, toolchain, JobRunner(pool), module_cap=2)
    course, (state, _) = Schedule(workload), first_state(workload)

    def chosen(stale_rounds=0, **gains):
        return course.next_phase(replace(state, gains=gains, stale_rounds=stale_rounds)).name

    assert chosen() == chosen(warm_start=0.02) == WARM_START
    assert chosen(warm_start=0.001) == chosen(warm_start=0.001, optimizer=0.002) == OPTIMIZER
    assert chosen(warm_start=0.001, optimizer=0.0005) == WARM_START
    assert chosen(settings.warm_start.patience, warm_start=0.001, optimizer=0.0) == OPTIMIZER


def test_the_spread_of_rewards():
    spread = reward_spread([(100, 90), (100, 100), (200, 220), (50, 25), (0, 0)])
    assert (spread["win_rate"], spread["regression_rate"]) == (0.5, 0.25)
    assert spread["reward_p50"] == pytest.approx(0.05)
    assert spread["reward_p1"] < 0 < 0.4 < spread["reward_p99"]
    assert reward_spread([]) == {}


def test_stacked_networks_score_exactly_as_each_does_alone():
    coordinates, inputs = Coordinates(NETWORK, 0.1), KNOWN.inputs(NETWORK)
    points = np.random.default_rng(1).normal(size=(3, NETWORK.weight_count))
    (layers,) = unstacked(coordinates.layers_at([list(points)]))
    networks = [coordinates.network_at(point) for point in points]
    alone = [
        quick_scores(split_layers(n, np.array(n.weights, np.float32)), inputs) for n in networks
    ]
    assert np.array_equal(quick_scores(layers, inputs), alone)
