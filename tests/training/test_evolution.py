import numpy as np
import pytest

from es.config.load import configure
from es.learner.blackbox import Evaluation
from es.runs.runner import JobRunner
from es.training.evolution import EvolutionPhase
from es.training.first_state import first_state
from es.training.request import TrainingRequest
from es.training.workload import Workload
from tests.support import randomised

SIGMA, EPSILON, STEP = 0.5, 0.02, 0.001
BINDINGS = [
    f"BlackboxLearnerConfig.precision_parameter = {SIGMA}",
    f"BlackboxLearnerConfig.step_size = {STEP}",
    f"train.perturbation_scale_epsilon = {EPSILON}",
    "BlackboxLearnerConfig.total_num_perturbations = 2000",
    "WarmStart.rounds = 0",
]


class FirstWeightPays:
    """Takes the place of the compiles, and keeps the points that it is given."""

    def __call__(self, groups, context):
        self.points = np.array([plus for plus, _ in groups])
        return Evaluation([[point[0] for point in group] for group in groups])


@pytest.fixture
def one_step(corpus, toolchain, pool, tmp_path):
    """The weights before a step, the weights that it tried, and the weights after it."""

    def one_step(start, *bindings):
        settings = configure([], [*BINDINGS, *bindings]).settings
        request = TrainingRequest(
            corpora=[corpus], settings=settings, seed=0, output_path=tmp_path, start=start
        )
        workload = Workload(request, toolchain, JobRunner(pool), module_cap=3)
        phase, (state, _) = EvolutionPhase(workload), first_state(workload)
        learner, objective = phase.learner(state)
        objective.evaluate = FirstWeightPays()
        step, units = next(learner.steps()), phase.coordinates(state).units
        before = np.array(state.network.weights)
        return before, objective.evaluate.points * units, step.weights * units

    return one_step


def test_a_starting_policy_is_perturbed_in_proportion_to_each_weight(one_step, network):
    before, tried, _ = one_step(randomised(network))
    assert (tried - before).std(axis=0) == pytest.approx(SIGMA * (abs(before) + EPSILON), rel=0.1)


def test_adams_step_is_not_scaled_with_the_perturbations(one_step, network):
    before, _, after = one_step(randomised(network), "Training.hidden_scale = 1")
    assert after[0] - before[0] == pytest.approx(STEP, rel=0.01)


def test_without_a_starting_policy_all_weights_are_perturbed_alike(one_step):
    before, tried, _ = one_step(
        None, "Training.hidden_scale = 1", "ActorDistributionNetwork.fc_layer_params = (4,)"
    )
    assert (tried - before).std(axis=0) == pytest.approx(SIGMA, rel=0.1)
