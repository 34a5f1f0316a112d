from dataclasses import replace

import numpy as np
import pytest

from es.jobs import ObjectSizes
from es.learner.blackbox import Context
from es.optimizers import Sampling
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy
from es.runs.runner import JobRunner
from es.training.coordinates import Coordinates
from es.training.draws import sample_evenly
from es.training.objective import UNKNOWN, UNUSABLE, ModuleDeck, SizeObjective, SizeReward
from tests.support import randomised

AS_OZ, INLINE_NONE = np.zeros(2), np.array([0, -10.0])


class Watching(JobRunner):
    def run_lazily(self, modules, job_at):
        self.last = [module.name for module in modules]
        return super().run_lazily(modules, job_at)


@pytest.fixture
def objective(corpus, pool):
    def policy_at(point, context):
        return Policy(RULE_ONLY.with_weights(point))

    return SizeObjective(
        modules=corpus.modules,
        runner=Watching(pool),
        policy_at=policy_at,
        reward=SizeReward({}, 500.0),
        deck=ModuleDeck(np.full(len(corpus.modules), UNKNOWN)),
    )


def test_deciding_as_the_compiler_earns_nothing(objective):
    objective.modules_per_group = 3
    assert objective.evaluate([(AS_OZ, AS_OZ)] * 2, Context(0, 0)).rewards == [[0, 0], [0, 0]]


def test_both_halves_of_a_pair_compile_the_same_modules(objective):
    objective.modules_per_group = 2
    ((same, worse),) = objective.evaluate([(AS_OZ, INLINE_NONE)], Context(0, 0)).rewards
    assert objective.runner.last[:2] == objective.runner.last[2:]
    assert worse < same == 0


def test_the_relative_reward_is_the_share_of_object_bytes_saved(objective, corpus, pool):
    objective.reward, objective.modules_per_group = SizeReward({}, 500.0, is_relative=True), 2
    ((reward,),) = objective.evaluate([(INLINE_NONE,)], Context(0, 0)).rewards
    drawn = [module for module in corpus.modules if module.name in objective.runner.last]
    plain, changed = (
        sum(result.sizes.total for result in pool.run([module.job(policy) for module in drawn]))
        for policy in (Policy(), Policy(RULE_ONLY.with_weights(INLINE_NONE)))
    )
    assert changed != plain
    assert reward == pytest.approx(1 - (changed + 0.01) / (plain + 0.01))


def test_every_module_is_drawn_but_one_without_decisions_only_once(objective, corpus):
    objective.evaluate([(AS_OZ,)] * 5, Context(0, 0))
    assert sorted(objective.runner.last) == [module.name for module in corpus.modules]
    idle = [corpus.modules[index].name for index in np.flatnonzero(objective.deck.baselines < 0)]
    assert idle == ["scramble.c"]
    objective.evaluate([(AS_OZ,)] * 4, Context(0, 1))
    assert len(set(objective.runner.last) - {"scramble.c"}) == 4


def test_seeds_earn_what_their_points_earn_and_find_the_same_idle_module(objective):
    objective.modules_per_group = 2
    roles, rng = ("plus", "minus", "incumbent"), np.random.default_rng(0)
    batch = Sampling(directions=3).batch(AS_OZ, rng, roles, INLINE_NONE).scaled(np.array([0, 200]))
    by_seed = replace(objective, runner=JobRunner(objective.runner.pool), units=np.ones(2))
    rewards = objective.evaluate(list(batch), Context(0, 0)).rewards
    by_seed.policy_at = lambda point, context: Policy(RULE_ONLY)  # Only the seeds can vary it.
    assert by_seed.evaluate(batch, Context(0, 0)).rewards == rewards
    assert any(plus != minus for plus, minus, _ in rewards)
    assert by_seed.deck.baselines.tolist() == objective.deck.baselines.tolist()


def test_with_no_usable_module_it_still_returns(objective):
    objective.deck.baselines[:] = UNUSABLE
    assert objective.evaluate([(AS_OZ,)], Context(0, 0)).rewards == [[0]]


def test_a_shared_group_is_shared_out():
    reward = SizeReward({"a": {"shared": 3}}, 500.0)
    assert reward.share("a", ObjectSizes(100, {"shared": 60, "own": 10})) == pytest.approx(60)


def test_an_evaluation_leaves_the_deck_that_it_was_given(objective):
    deck = objective.deck
    objective.evaluate([(AS_OZ,)] * 2, Context(0, 0))
    assert (deck.cursor, objective.deck.cursor) == (0, 2)
    assert np.isnan(deck.baselines).all()


def test_small_projects_leave_their_share_to_large_ones():
    samples = sample_evenly([range(1000), range(3), range(50)], 23, np.random.default_rng(0))
    assert [len(set(sample)) for sample in samples] == [10, 3, 10]


def test_normalised_inputs_are_folded_into_the_first_layer(network):
    network = randomised(network).network
    coordinates = Coordinates(network, hidden_scale=0.1)
    width, hidden = network.shapes[0]
    scale, shift, inputs = np.random.default_rng(0).normal(size=(3, width))
    folded = coordinates.network_at(coordinates.point(network), (scale, shift))

    def first_layer(each, values):
        kernel, bias = np.split(np.array(each.weights)[: (width + 1) * hidden], [width * hidden])
        return values @ kernel.reshape(width, hidden) + bias

    expected = first_layer(network, inputs * scale + shift)
    assert first_layer(folded, inputs) == pytest.approx(expected, abs=1e-4)
