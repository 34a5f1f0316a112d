"""Steps of a blackbox optimizer on the network's weights, each point in compiles of its own."""

from dataclasses import dataclass, replace

import numpy as np

from es.learner.blackbox import BlackboxLearner, Context
from es.optimizers import Vector
from es.policy.policy import INLINING, Policy
from es.training.coordinates import Coordinates
from es.training.objective import SizeObjective, SizeReward, reward_spread
from es.training.phase import Phase
from es.training.state import OPTIMIZER, Metrics, RunState


@dataclass(frozen=True)
class EvolutionPhase(Phase):
    """The optimizer's steps as steps of a run, with a validation after every few."""

    name = OPTIMIZER
    objective_type: type[SizeObjective] = SizeObjective

    def most_compiles(self, state: RunState) -> int:
        learner, objective = self.learner(state)
        return objective.most_compiles(learner.next_batch_size()) + self.validation_compiles(state)

    def step(self, state: RunState) -> tuple[RunState, Metrics]:
        learner, objective = self.learner(state)
        step = next(learner.steps())
        moments, first = learner.state.moments, state.first_moments
        if moments and first is None:
            first = np.array([moments.mean, moments.std])
        drift = _drift(first, moments.mean, moments.std) if moments else None
        after = replace(
            state,
            network=self.coordinates(state).network_at(step.weights, drift),
            deck=objective.deck,
            memory=None,
            learner=learner.state,
            first_moments=first,
        )
        metrics: Metrics = {"mean_reward": step.mean_reward, "best_reward": step.best_reward}
        metrics |= {"skipped": step.skipped, **step.diagnostics, **reward_spread(objective.costs)}
        return self.validated_if_due(after, metrics)

    def learner(self, state: RunState) -> tuple[BlackboxLearner, SizeObjective]:
        """The learner as this state leaves it. Its first step starts from the best network."""
        workload, settings = self.workload, self.workload.settings
        coordinates = self.coordinates(state)

        def policy_at(point: Vector, context: Context) -> Policy:
            drift = _drift(state.first_moments, context.input_mean, context.input_std)
            return workload.policy(coordinates.network_at(point, drift))

        objective = self.objective_type(
            modules=list(workload.corpus_index),
            runner=workload.runner,
            policy_at=policy_at,
            reward=SizeReward.of(workload, state.survey),
            deck=state.deck,
            modules_per_group=settings.modules_per_perturbation,
            observed_inputs=state.network if settings.normalise_inputs else None,
            job_for=workload.job,
            chores=workload.validation_chores(state.network),
        )
        start = coordinates.point(state.best.network if state.best else state.network)
        optimizer, seed = workload.optimizer(coordinates), workload.request.seed
        # The other cases need each compile's object, its inputs or the sizes of its functions.
        if settings.problem == INLINING and not (settings.own_cost or settings.normalise_inputs):
            objective.units = coordinates.units
        return BlackboxLearner(optimizer, objective, start, seed, state=state.learner), objective

    def coordinates(self, state: RunState) -> Coordinates:
        return Coordinates(state.network, self.workload.settings.hidden_scale)


def _drift(
    first: Vector | None, mean: Vector | None, std: Vector | None
) -> tuple[Vector, Vector] | None:
    """The scale and shift that give today's inputs the moments that they had at first."""
    if first is None or mean is None or std is None:
        return None
    scale = first[1] / std
    return scale, first[0] - mean * scale
