"""The second phase of a run: steps of a blackbox optimizer on the network's weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from es.learner.blackbox import BlackboxLearner, Context
from es.optimizers import Optimizer, Vector
from es.policy.policy import Policy
from es.training.coordinates import Coordinates
from es.training.objective import SizeObjective, SizeReward
from es.training.scaled_noise import ScaledNoise
from es.training.state import Metrics, RunState
from es.training.workload import Workload


@dataclass(frozen=True)
class EvolutionPhase:
    """The optimizer's steps as steps of a run, with a validation after every few."""

    workload: Workload

    def most_compiles(self, state: RunState) -> int:
        learner, objective = self.learner(state)
        due = (learner.state.step + 1) % self.workload.settings.validate_every == 0
        validation = due * self.workload.validation_cost
        return objective.most_compiles(learner.next_batch_size()) + validation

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
            validated=False,
            memory=None,
            learner=learner.state,
            first_moments=first,
        )
        metrics: Metrics = {"phase": "optimizer", "optimizer_step": learner.state.step}
        metrics |= {"mean_reward": step.mean_reward, "best_reward": step.best_reward}
        metrics |= {"skipped": step.skipped, **step.diagnostics}
        if learner.state.step % self.workload.settings.validate_every:
            return after, metrics
        validated, _ = self.workload.validate(after.network)
        metrics["validation_bytes"] = validated.linked_bytes
        if validated.own_reward is not None:
            metrics["validation_reward"] = validated.own_reward
        return after.after_validating(validated), metrics

    def learner(self, state: RunState) -> tuple[BlackboxLearner, SizeObjective]:
        """The learner as this state leaves it. Its first step starts from the best network."""
        workload, settings = self.workload, self.workload.settings
        coordinates = self.coordinates(state)

        def policy_at(point: Vector, context: Context) -> Policy:
            drift = _drift(state.first_moments, context.input_mean, context.input_std)
            return workload.policy(coordinates.network_at(point, drift))

        objective = SizeObjective(
            modules=list(workload.corpus_index),
            runner=workload.runner,
            policy_at=policy_at,
            reward=SizeReward.of(workload, state.survey),
            deck=state.deck,
            modules_per_group=settings.modules_per_perturbation,
            observed_inputs=state.network if settings.normalise_inputs else None,
        )
        start = coordinates.point(state.best.network if state.best else state.network)
        optimizer, seed = self._optimizer(coordinates), workload.request.seed
        return BlackboxLearner(optimizer, objective, start, seed, state=state.learner), objective

    def coordinates(self, state: RunState) -> Coordinates:
        return Coordinates(state.network, self.workload.settings.hidden_scale)

    def _optimizer(self, coordinates: Coordinates) -> Optimizer[Any]:
        settings, start = self.workload.settings, self.workload.request.start
        if settings.perturbation_scale_epsilon is None or not start or not start.network:
            return settings.optimizer
        scales = np.abs(start.network.weights) + settings.perturbation_scale_epsilon
        return ScaledNoise(settings.optimizer, scales / coordinates.units)


def _drift(
    first: Vector | None, mean: Vector | None, std: Vector | None
) -> tuple[Vector, Vector] | None:
    """The scale and shift that give today's inputs the moments that they had at first."""
    if first is None or mean is None or std is None:
        return None
    scale = first[1] / std
    return scale, first[0] - mean * scale
