"""A network with memory: its arithmetic, its gradient, and what it can learn that others cannot."""

import json
from dataclasses import replace

import numpy as np
import pytest

from es.config.load import configure
from es.errors import InputError
from es.learner.blackbox import BlackboxLearner
from es.optimizers.blas import one_thread
from es.policy.arithmetic import BoundNetwork, split_layers, unflatten
from es.policy.file import policy_from_json, policy_to_json, read_policy
from es.policy.initial import initial_network, with_memory
from es.policy.policy import Policy, RecurrentCell
from es.training.backpropagation import quick_scores, weight_gradient
from es.training.cloning import Curve, Demonstrations, clone_inlining
from es.training.coordinates import Coordinates
from es.training.fitting import Examples
from es.training.histories import Histories
from es.training.parts import PartRewards
from es.training.policy_gradient import SampledAnswers, improved
from es.training.settings import Cloning, Ppo
from tests.support import FIXTURES, randomised

NAMES = ("cost_estimate", "callee_users")
LENGTHS = [1, 150, 2, 247]
ROWS = np.random.default_rng(0).integers(0, 10, (sum(LENGTHS), 2))
DENSE = initial_network(NAMES, ROWS, (6, 5), seed=0)
every_depth = pytest.mark.parametrize("depth", [0, 1, 2])


def recurrent(depth, dense=DENSE):
    return with_memory(dense, RecurrentCell(3, depth), np.random.default_rng(1))


def noisy(depth):
    return randomised(recurrent(depth), scale=0.5).network


def examples_of(network, worth, steps=4):
    return Examples(NAMES, ROWS, worth, Histories.of(network, NAMES, ROWS, LENGTHS, steps))


def modules(rows):
    return np.split(rows, np.cumsum(LENGTHS)[:-1])


@every_depth
def test_a_new_memory_changes_no_score(depth):
    dense = randomised(DENSE).network
    expected = BoundNetwork(dense, NAMES).scores(ROWS)
    assert (BoundNetwork(recurrent(depth, dense), NAMES).scores(ROWS) == expected).all()


def test_the_scores_are_those_of_the_documented_cell():
    network, rows = noisy(1), ROWS[:30]
    bound, (first, cell, hidden, last) = BoundNetwork(network, NAMES), unflatten(network)
    output, contents, expected = np.zeros(3), np.zeros(3), []
    for inputs, prior in zip(bound.inputs(rows).astype(float), bound.prior(rows), strict=True):
        read = np.maximum(inputs @ first[0] + first[1], 0)
        sums = np.concatenate([read, output]) @ cell[0] + cell[1]
        takes, keeps, shows, news = np.split(sums / (1 + abs(sums)), 4)
        contents = (keeps + 1) / 2 * contents + (takes + 1) / 2 * news
        output = 4 * (shows + 1) / 2 * contents / (1 + abs(contents))
        values = np.maximum(np.concatenate([read, output]) @ hidden[0] + hidden[1], 0)
        expected.append((values @ last[0] + last[1]).item() + prior)
    assert bound.scores(rows) == pytest.approx(expected, abs=1e-5)


@every_depth
def test_questions_score_alike_one_by_one_together_and_in_training(depth):
    network = noisy(depth)
    bound = BoundNetwork(network, NAMES)
    one_by_one = [each for rows in modules(ROWS) for each in map(bound.scorer(), rows)]
    assert bound.scores(ROWS, bound.states(ROWS, LENGTHS)).tolist() == one_by_one
    assert bound.scores(ROWS, bound.first_states(len(ROWS))).tolist() != one_by_one

    whole = examples_of(network, np.ones(len(ROWS)))
    parts = Examples.joined([whole.taken(slice(200, None, 7)), whole.taken(slice(0, 200, 3))])
    scores = quick_scores(unflatten(network), parts.inputs(network))
    assert scores == pytest.approx(one_by_one[200::7] + one_by_one[:200:3], abs=1e-5)


@every_depth
def test_the_gradient_goes_back_through_the_window(depth):
    network = noisy(depth)
    inputs = examples_of(network, np.ones(len(ROWS))).inputs(network)[np.r_[:6, 150:160]]
    weights, pulls = np.array(network.weights, float), np.linspace(-1, 2, len(inputs))

    def objective(point):
        return np.mean(pulls * quick_scores(split_layers(network, point), inputs))

    steps = 1e-6 * np.eye(len(weights))
    expected = [(objective(weights + step) - objective(weights - step)) / 2e-6 for step in steps]
    found = weight_gradient(unflatten(network), inputs, lambda scores: pulls)
    assert found == pytest.approx(expected, abs=1e-5)
    assert split_layers(network, found)[depth][0][-3:].any()


@pytest.mark.parametrize("depth", [0, 1])
def test_a_drift_of_the_inputs_reaches_the_memory_too(depth):
    network = noisy(depth)
    coordinates, width = Coordinates(network, 1.0), DENSE.shapes[0][0]
    scale, shift = np.linspace(0.5, 2, width), np.linspace(-1, 1, width)
    drifted = coordinates.network_at(coordinates.point(network), (scale, shift))
    inputs = examples_of(network, np.ones(len(ROWS)), steps=1).inputs(network)
    moved = replace(inputs, values=inputs.values * scale + shift)
    expected = quick_scores(unflatten(network), moved)
    assert quick_scores(unflatten(drifted), inputs) == pytest.approx(expected, abs=1e-4)


def test_the_file_names_the_memory_as_a_need():
    policy = Policy(noisy(1))
    document = json.loads(json.dumps(policy_to_json(policy)))
    assert (document["needs"], document["memory"]) == (["memory"], {"units": 3, "depth": 1})
    assert policy_from_json(document, "p") == policy
    for memory in ({"units": 3, "depth": 3}, {"units": 0, "depth": 1}, {"units": 4, "depth": 1}):
        with pytest.raises(InputError, match="p cannot be used"):
            policy_from_json(document | {"memory": memory}, "p")


def test_a_stored_policy_with_memory_keeps_its_scores():
    network = read_policy(FIXTURES / "policy_v1_memory.json").network
    scores = BoundNetwork(network, NAMES).scores(np.array([[3, 7], [3, 7], [3, 7], [8, 1]]))
    assert scores.tolist() == [
        0.9710862636566162,
        1.0020359754562378,
        1.0202370882034302,
        -1.6367766857147217,
    ]


# The right answer depends only on the three questions before, so it takes a memory to know it.
WANTED = np.concatenate(
    [np.convolve(m[:, 1] - 4.5, [0, 1, 1, 1])[: len(m)] > 0 for m in modules(ROWS)]
)
SHOWN = Demonstrations(NAMES, ROWS, WANTED, LENGTHS)


def test_only_a_clone_with_memory_learns_what_depends_on_earlier_questions():
    dense = Cloning(hidden_layers=(8,), updates=250, batch_size=64, learning_rate=0.03)
    assert clone_inlining(SHOWN, dense, 0, Curve()).agreement < 0.68
    assert clone_inlining(SHOWN, replace(dense, network="recurrent"), 0, Curve()).agreement > 0.9


def unbiased():
    """A network with no rule under it, and a memory that feeds its output."""
    dense = replace(initial_network(NAMES, ROWS, (), seed=0), prior=None)
    return with_memory(dense, RecurrentCell(4), np.random.default_rng(0))


def test_ppo_teaches_the_memory():
    network, ascent, rng = unbiased(), None, np.random.default_rng(0)
    settings = Ppo(updates=20, batch_size=64, learning_rate=0.03)
    for _ in range(12):
        bound = BoundNetwork(network, NAMES)
        drawn = bound.scores(ROWS, bound.states(ROWS, LENGTHS)) + rng.logistic(size=len(ROWS)) > 0
        answers = SampledAnswers.of_examples(SHOWN.examples(network, 4), drawn)
        ascent, _ = improved(settings, network, ascent, answers, rng)
        network = network.with_weights(ascent.weights)
    assert SHOWN.agreement(network) > 0.85


@pytest.mark.parametrize("name", ["monte_carlo", "regression", "trust_region"])
def test_each_optimizer_teaches_the_memory(name):
    settings = configure([name, "recurrent"], ["Training.parts = False"]).settings  # Long steps.
    network = unbiased()
    coordinates = Coordinates(network, hidden_scale=1.0)
    rewards, start = (
        PartRewards(coordinates, SHOWN.examples(network, 4)),
        coordinates.point(network),
    )
    with one_thread():
        steps = list(BlackboxLearner(settings.optimizer, rewards, start, 0).steps(80))
    trained = coordinates.network_at(np.mean([step.weights for step in steps[40:]], axis=0))
    assert SHOWN.agreement(trained) > 0.7
    assert (unflatten(trained)[0][0] != unflatten(network)[0][0]).all()
