"""Training for the register allocator, in which every function is an episode of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from es.jobs import Job, Output
from es.learner.blackbox import Context, Evaluation
from es.optimizers import Group
from es.policy.names import path_suffixes, stable_name
from es.policy.policy import Allocator
from es.project.build import Build
from es.register_choices import BUILDS_PER_ROUND, ChoiceSearch, answered
from es.training.allocation_workload import AllocationWorkload
from es.training.draws import random_stream
from es.training.evolution import EvolutionPhase
from es.training.objective import UNUSABLE, SizeObjective
from es.training.spread import reward_spread
from es.training.state import CHOICES, Metrics, RunState
from es.training.workload import ValidatedNetwork

_MOST_POINTS = 4  # In a group of a bundled optimizer.


@dataclass(kw_only=True)
class FunctionRewards(SizeObjective):
    """The objective that gives each function of a module to one group of points.

    One compile then tries a point of every group, and a point's reward is minus the bytes of its
    group's functions. A step takes as many modules as it has groups, if there are so many.
    """

    def most_compiles(self, points: int) -> int:
        usable = int((self.deck.baselines != UNUSABLE).sum())
        return min(super().most_compiles(points), (_MOST_POINTS + 1) * usable)

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        policies = [[self.policy_at(point, context) for point in group] for group in groups]
        problem = policies[0][0].problem
        weights = [[each.allocators[problem].network.weights for each in row] for row in policies]
        dealt, deck = self.deck.deal_distinct(len(groups) * self.modules_per_group, context.seed)
        deck = self._with_plain_costs(deck, dealt, policies[0][0])
        dealt = [index for index in dealt if deck.baselines[index] != UNUSABLE]
        rng, points = random_stream(context.seed, "functions", context.step), len(groups[0])
        owners = {}
        for index in dealt:
            contents = self.modules[index].facts.contents
            names = sorted(set(map(stable_name, contents.functions if contents else ())))
            owners[index] = dict(
                zip(names, rng.integers(len(groups), size=len(names)), strict=True)
            )

        def job(index: int, point: int) -> Job:
            module, policy = self.modules[index], policies[0][0]
            if not policy.allocators[problem].for_source(module.source):
                return self.job_for(module, policy, Output.NONE)
            choices = {name: weights[group][point] for name, group in owners[index].items()}
            source = path_suffixes(module.source)[-1]
            allocator = Allocator(policy.allocators[problem].network, {source: choices})
            policy = replace(policy, allocators={**policy.allocators, problem: allocator})
            return self.job_for(module, policy, Output.FUNCTION_SIZES)

        tasks = [(self.modules[i], job(i, point)) for i in dealt for point in range(points)]
        results, rewards = self.runner.run(tasks), np.zeros((len(groups), points))
        idle = []
        for place, index in enumerate(dealt):
            own = results[place * points : (place + 1) * points]
            if not all(result.sizes for result in own):
                continue  # No group has all its points on this module.
            idle += [index] * (not own[0].decision_count)
            for point, result in enumerate(own):
                assert result.sizes
                share = self.reward.share(self.modules[index], result.sizes)
                self.costs.append((deck.baselines[index], share))
                for symbol, size in result.sizes.functions.items():
                    if (group := owners[index].get(stable_name(symbol))) is not None:
                        rewards[group, point] -= size
        self.deck = deck.with_baselines(dict.fromkeys(idle, UNUSABLE))
        return Evaluation((rewards / max(self.reward.typical_bytes, 1.0)).tolist())


class FunctionsPhase(EvolutionPhase):
    """The optimizer's steps, with a perturbation and a reward for each function."""

    objective_type = FunctionRewards


@dataclass
class ChoicePhase:
    """Rounds of the search for each function's own weights, which start from the best network."""

    workload: AllocationWorkload
    name: ClassVar[str] = CHOICES
    always_validates: ClassVar[bool] = True

    def most_compiles(self, state: RunState) -> int:
        return (BUILDS_PER_ROUND + (not state.search)) * self.workload.validation_cost

    def catch_up(self, state: RunState) -> None:
        _ = self.workload.base_builds

    def step(self, state: RunState) -> tuple[RunState, Metrics]:
        workload, network = self.workload, (state.best or state).network
        (project,), (plain,) = workload.validation, workload.base_builds

        def build(allocator: Allocator | None, reuse_from: Build) -> Build:
            chosen = (allocator.network, allocator.choices) if allocator else (None, None)
            return project.build(workload.policy(*chosen), reuse_from)

        search = state.search or answered(
            ChoiceSearch.start(network, workload.protections[0], plain), project, build
        )
        rng = random_stream(workload.request.seed, "choices", state.step)
        search, built = answered(search.after_round(project, plain, rng), project, build)
        after = replace(state, search=search)
        allocator = search.allocator
        if not allocator or built.failures or workload.protections[0].violation(built):
            return after, {}
        validated = ValidatedNetwork(
            search.network, [project.summary(built)], choices=allocator.choices
        )
        metrics = validated.metrics | reward_spread(state.module_costs(validated))
        return after.after_validating(validated), metrics
