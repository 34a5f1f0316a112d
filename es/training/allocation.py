"""Training for the register allocator, in which every function is an episode of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import all_modules
from es.jobs import Job, Output
from es.learner.blackbox import Context, Evaluation
from es.optimizers import Group
from es.policy.names import Choices, path_suffixes, shortest_unique_suffixes, stable_name
from es.policy.policy import AllocationChoices, Allocator, Network, Policy
from es.policy.scope import longest_suffix
from es.project.build import Build
from es.register_choices import BUILDS_PER_ROUND, ChoiceSearch, answered
from es.safety.protecting import find_protections
from es.safety.protections import Protections
from es.training.draws import random_stream
from es.training.objective import UNUSABLE, SizeObjective, reward_spread
from es.training.phase import Phase
from es.training.state import CHOICES, Metrics, RunState
from es.training.workload import ValidatedNetwork, Workload

_MOST_POINTS = 4  # In a group of a bundled optimizer.


class AllocationWorkload(Workload):
    """A workload whose policies hold the network as an allocator. It changes no inlining."""

    @property
    def makes_choices(self) -> bool:
        """Whether the run ends with choices by name, which serve one project and use any budget."""
        is_one_project = len(self.request.corpora) == 1 and not self.request.eval_corpora
        is_wanted = self.settings.choices_by_name and self.settings.total_steps is None
        return self.has_parts and is_one_project and is_wanted

    def policy(
        self,
        network: Network | None,
        choices: AllocationChoices | None = None,
        held: Choices | None = None,
    ) -> Policy:
        base, problem = self.base, self.settings.problem
        if network is None:
            return replace(base, trained_on=base.trained_on or self.trained_on)
        allocator = Allocator(network, self._unprotected if choices is None else choices)
        made_for = base.trained_on if base.network else self.trained_on
        allocators = {**base.allocators, problem: allocator}
        return replace(base, allocators=allocators, problem=problem, trained_on=made_for)

    def on_base(self, module: Module, job: Job) -> Job:
        share = apply(self.base if job.policy.is_compiler else job.policy, module.facts).policy
        return replace(job, policy=share, problem=self.settings.problem)

    @cached_property
    def protections(self) -> list[Protections]:
        return [find_protections(project, allow=self.request.allow) for project in self.validation]

    @cached_property
    def modules_by_corpus(self) -> list[list[Module]]:
        return [list(corpus.modules) for corpus in self.request.corpora]

    @cached_property
    def _unprotected(self) -> AllocationChoices | None:
        """Choices that limit an allocator to the unprotected files, or None if that is all."""
        protected = {
            source
            for protections in self.all_protections
            for source in protections.protected_sources
        }
        if not protected:
            return None
        modules = all_modules([*self.request.corpora, *self.request.eval_corpora])
        ends = shortest_unique_suffixes({module.source for module in modules})
        return {
            end: {} for path, end in sorted(ends.items()) if not longest_suffix(path, protected)
        }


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


@dataclass(frozen=True)
class ChoicePhase(Phase):
    """Rounds of the search for each function's own weights, which start from the best network."""

    workload: AllocationWorkload
    name, always_validates = CHOICES, True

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
