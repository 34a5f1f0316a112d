"""The size reward that the optimizers climb."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from es.compiler.answers import feature_rows
from es.compiler.corpus import Module
from es.compiler.job import Job, ObjectSizes, Output, Result
from es.learner.blackbox import Context, Evaluation
from es.optimizers import Group, Moments, Vector
from es.policy.arithmetic import BoundNetwork
from es.policy.policy import Network, Policy
from es.project.project import reason_to_leave_alone
from es.runs.runner import JobRunner
from es.training.survey import stream

# Values of `baselines` that are not sizes.
UNKNOWN, UNUSABLE = np.nan, -1.0


def linked_share(sizes: ObjectSizes, sharing: Mapping[str, int]) -> float:
    """What a module adds to the link: a group that k modules hold counts 1/k in each."""
    return sizes.total - sum(
        size * (1 - 1 / sharing[name]) for name, size in sizes.groups.items() if name in sharing
    )


@dataclass
class SizeObjective:
    """Bytes saved over `typical_bytes`, so that each byte counts alike in any module.

    Modules are dealt from one shuffled pass after another. `baselines`, one for each module,
    and `cursor`, the number dealt, change as it runs.
    """

    modules: Sequence[Module]
    runner: JobRunner
    policy_at: Callable[[Vector, Context], Policy]
    sharing: Callable[[Module], Mapping[str, int]]
    typical_bytes: float
    baselines: Vector
    cursor: int = 0
    modules_per_group: int = 1
    observed_inputs: Network | None = None  # Set, to report the moments of its inputs.

    def most_compiles(self, points: int) -> int:
        jobs = points * self.modules_per_group
        return jobs + min(jobs, int(np.isnan(self.baselines).sum()))

    def note_baseline(self, index: int, result: Result, policy: Policy) -> None:
        module = self.modules[index]
        if result.sizes is None or reason_to_leave_alone(module, result, policy):
            self.baselines[index] = UNUSABLE
        else:
            self.baselines[index] = linked_share(result.sizes, self.sharing(module))

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        @lru_cache(maxsize=64)
        def policies(group: int) -> list[Policy]:
            return [self.policy_at(point, context) for point in groups[group]]

        dealt = self._deal(len(groups) * self.modules_per_group, context.seed)
        fresh = [index for index in dict.fromkeys(dealt) if np.isnan(self.baselines[index])]
        plain = self.runner.run([(self.modules[i], self.modules[i].job()) for i in fresh])
        for index, result in zip(fresh, plain, strict=True):
            self.note_baseline(index, result, policies(0)[0])

        hands = [
            [index for index in dealt[start :: len(groups)] if self.baselines[index] != UNUSABLE]
            for start in range(len(groups))
        ]
        outputs = Output.OBSERVATIONS if self.observed_inputs else Output.NONE
        points = range(len(groups[0]))
        plan = [
            (self.modules[index], group, point)
            for group, hand in enumerate(hands)
            for point in points
            for index in hand
        ]

        def job_at(place: int) -> Job:
            module, group, point = plan[place]
            return module.job(policies(group)[point], outputs)

        results = self.runner.run_lazily([module for module, _, _ in plan], job_at)
        remaining = iter(results)
        rewards = [
            [self._reward(hand, [next(remaining) for _ in hand]) for _ in points] for hand in hands
        ]
        return Evaluation(rewards, self._moments(results))

    def _deal(self, count: int, seed: int) -> list[int]:
        dealt: list[int] = []
        while len(dealt) < count and (self.baselines != UNUSABLE).any():
            lap, position = divmod(self.cursor, len(self.modules))
            for index in stream(seed, "modules", lap).permutation(len(self.modules))[position:]:
                if len(dealt) == count:
                    break
                self.cursor += 1
                if self.baselines[index] != UNUSABLE:
                    dealt.append(int(index))
        return dealt

    def _reward(self, hand: Sequence[int], results: Sequence[Result]) -> float | None:
        saved = 0.0
        for index, result in zip(hand, results, strict=True):
            if result.sizes is None:
                return None
            if result.decision_count:
                share = linked_share(result.sizes, self.sharing(self.modules[index]))
                saved += self.baselines[index] - share
            else:
                self.baselines[index] = UNUSABLE
        return float(saved) / (max(self.typical_bytes, 1.0) * self.modules_per_group)

    def _moments(self, results: Sequence[Result]) -> Moments | None:
        seen = [r.observations for r in results if r.observations and r.observations.data]
        if not seen or self.observed_inputs is None:
            return None
        bound = BoundNetwork(self.observed_inputs, seen[0].feature_names)
        tables = (bound.inputs(feature_rows(each)).astype(np.float64) for each in seen)
        return reduce(Moments.merged, (Moments(len(t), t.mean(0), t.var(0)) for t in tables))
