"""The size reward that the optimizers climb, and the figures that describe its spread."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from typing import Self

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.compilers.costs import Cost
from es.compilers.facts import reason_to_leave_alone
from es.distributed.rewards import noise_digest
from es.jobs import NO_COST, Job, ObjectSizes, Output, Point, Result, StepWeights
from es.learner.blackbox import Context, Evaluation
from es.optimizers import Batch, Group, Moments, Vector
from es.optimizers.sampling import Role
from es.policy.arithmetic import BoundNetwork
from es.policy.policy import COMPILER, Network, Policy
from es.runs.runner import JobRunner, ModulePoints
from es.training.draws import random_stream
from es.training.workload import Survey, Workload, own_cost_of

# Values of `ModuleDeck.baselines` that are not sizes.
UNKNOWN, UNUSABLE = np.nan, -1.0
JobMaker = Callable[[Module, Policy, Output], Job]
# For each module of a group's sample, its cost at each point: None for a failure, or NO_COST.
_GroupCosts = list[Sequence[float | None]]
# The place of each role's centre in `StepWeights`, and the sign of its noise.
_ROLES: dict[Role, tuple[int, int]] = {
    "plus": (0, 1),
    "minus": (0, -1),
    "centre": (0, 0),
    "incumbent": (1, 0),
}
_NOT_SHARED: Mapping[str, int] = {}
_DELTA = 0.01  # ml-compiler-opt adds this to a baseline, which may be empty.
_PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


@dataclass(frozen=True)
class SizeReward:
    """How a module's bytes are counted, and what a saving is measured against."""

    sharing: Mapping[Module, Mapping[str, int]]  # The sharing counts of each module's corpus.
    typical_bytes: float
    is_relative: bool = False  # If so, a saving counts as a share of its own modules' bytes.
    own_cost: Cost | None = None  # If set, it is counted in place of bytes, and is not scaled.

    @classmethod
    def of(cls, workload: Workload, survey: Survey) -> Self:
        kind = workload.settings.reward
        if own_cost := workload.settings.own_cost:
            return cls({}, typical_bytes=1.0, own_cost=own_cost)
        linked = workload.corpus_index if kind == "linked" else {}
        sharing = {module: survey.sharing[index] for module, index in linked.items()}
        return cls(sharing, survey.typical_bytes, is_relative=kind == "relative")

    @property
    def outputs(self) -> Output:
        return Output.OBJECT if self.own_cost else Output.NONE

    def cost(self, module: Module, result: Result) -> float | None:
        """What the result counts as, or None if it failed."""
        if self.own_cost is None:
            return self.share(module, result.sizes) if result.sizes else None
        return own_cost_of(self.own_cost, module, result)

    def share(self, module: Module, sizes: ObjectSizes) -> float:
        """What a module adds to the link: a group that k modules hold counts 1/k in each."""
        return sizes.share(self.sharing.get(module, _NOT_SHARED))

    def baseline(self, module: Module, plain: Result, policy: Policy) -> float:
        """The share of plain clang's object, or UNUSABLE if the policy cannot change it."""
        if plain.sizes is None or reason_to_leave_alone(policy, module.facts):
            return UNUSABLE
        cost = self.cost(module, plain)
        return UNUSABLE if cost is None else cost

    def plain_costs(
        self, runner: JobRunner, job_for: JobMaker, policy: Policy, modules: Mapping[int, Module]
    ) -> dict[int, float]:
        """Compiles the modules with no network, and returns the `baseline` of each."""
        results = runner.run([(m, job_for(m, COMPILER, self.outputs)) for m in modules.values()])
        plain = zip(modules, results, strict=True)
        return {index: self.baseline(modules[index], result, policy) for index, result in plain}


@dataclass(frozen=True)
class ModuleDeck:
    """The training modules as a deck of cards, dealt from one shuffled pass after another."""

    baselines: Vector  # For each module, its share under plain clang, UNKNOWN or UNUSABLE.
    cursor: int = 0  # How many modules were dealt or passed over.

    def deal(self, count: int, seed: int) -> tuple[list[int], Self]:
        """The next usable modules, and the deck after them."""
        dealt: list[int] = []
        cursor, size = self.cursor, len(self.baselines)
        is_usable = self.baselines != UNUSABLE
        while len(dealt) < count and is_usable.any():
            lap, position = divmod(cursor, size)
            order = random_stream(seed, "modules", lap).permutation(size)[position:]
            places = np.flatnonzero(is_usable[order])[: count - len(dealt)]
            dealt += order[places].tolist()
            cursor += int(places[-1]) + 1 if len(dealt) == count else len(order)
        return dealt, replace(self, cursor=cursor)

    def deal_distinct(self, most: int, seed: int) -> tuple[list[int], Self]:
        """Deals as `deal` does, but no module twice, so there may be fewer than `most`."""
        dealt, deck = self.deal(min(most, int((self.baselines != UNUSABLE).sum())), seed)
        return list(dict.fromkeys(dealt)), deck

    def unknown(self, dealt: Sequence[int], modules: Sequence[Module]) -> dict[int, Module]:
        return {
            index: modules[index]
            for index in dict.fromkeys(dealt)
            if np.isnan(self.baselines[index])
        }

    def with_baselines(self, found: Mapping[int, float]) -> Self:
        baselines = self.baselines.copy()
        baselines[list(found)] = list(found.values())
        return replace(self, baselines=baselines)


@dataclass(kw_only=True)
class SizeObjective:
    """The objective that rewards a point for the bytes it saves on the next modules of a deck.

    An evaluation replaces `deck` with the deck that the next one deals from.
    """

    modules: Sequence[Module]
    runner: JobRunner
    policy_at: Callable[[Vector, Context], Policy]
    reward: SizeReward
    deck: ModuleDeck
    modules_per_group: int = 1
    observed_inputs: Network | None = None  # If set, the moments of its inputs are reported.
    job_for: JobMaker = lambda module, policy, outputs: module.job(policy, outputs)
    # If set, a point's weights are the point times these, so that seeds can stand for points.
    units: Vector | None = None
    chores: Iterable[Callable[[], object]] = ()  # For while the pool compiles such points.
    # For each compile so far, its module's plain cost and its own.
    costs: list[tuple[float, float]] = field(default_factory=list, init=False)

    def most_compiles(self, points: int) -> int:
        jobs = points * self.modules_per_group
        return jobs + min(jobs, int(np.isnan(self.deck.baselines).sum()))

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        has_units = self.units is not None
        seeded = groups if has_units and isinstance(groups, Batch) and groups.seeds else None
        policy = self.policy_at(seeded.centre if seeded else groups[0][0], context)
        dealt, deck = self.deck.deal(len(groups) * self.modules_per_group, context.seed)
        deck = self._with_plain_costs(deck, dealt, policy)
        baselines = deck.baselines.tolist()
        samples = [
            [index for index in dealt[start :: len(groups)] if baselines[index] != UNUSABLE]
            for start in range(len(groups))
        ]
        if seeded:
            count, moments = len(seeded.roles), None
            costs = self._costs_by_seed(seeded, samples, policy)
        else:
            count = len(groups[0])
            costs, moments = self._costs_by_weights(groups, samples, context)
        rewards, idle = [], set[int]()
        for sample, found in zip(samples, costs, strict=True):
            plain = [baselines[index] for index in sample]
            rewards.append([self._saving(plain, [own[p] for own in found]) for p in range(count)])
            idle.update(index for index, own in zip(sample, found, strict=True) if NO_COST in own)
        self.deck = deck.with_baselines(dict.fromkeys(idle, UNUSABLE))
        return Evaluation(rewards, moments)

    def _costs_by_seed(
        self, batch: Batch, samples: Sequence[Sequence[int]], policy: Policy
    ) -> list[_GroupCosts]:
        """Names the weights once and a seed for each perturbation, and gets back only costs."""
        seeds, units = batch.seeds, self.units
        assert seeds and units is not None

        def as_weights(vector: Vector | float) -> "array[float]":
            return array("f", (vector * units).astype(np.float32).tobytes())

        centres = [each for each in (batch.centre, batch.incumbent) if each is not None]
        weights = StepWeights(
            tuple(map(as_weights, centres)), as_weights(seeds.deviations), noise_digest()
        )
        roles, points = [_ROLES[role] for role in batch.roles], defaultdict[int, list[Point]](list)
        for seed, sample in zip(seeds.values, samples, strict=True):
            group = [Point(centre, sign, seed) for centre, sign in roles]
            for index in sample:
                points[index] += group
        modules, sharing = [self.modules[index] for index in points], self.reward.sharing
        asked = [
            ModulePoints(module, own, sharing.get(module, _NOT_SHARED))
            for module, own in zip(modules, points.values(), strict=True)
        ]
        found = self.runner.costs(
            weights, asked, lambda module: self.job_for(module, policy, Output.NONE), self.chores
        )
        by_group = {
            index: zip(*[iter(own)] * len(roles), strict=True)
            for index, own in zip(points, found, strict=True)
        }
        return [[next(by_group[index]) for index in sample] for sample in samples]

    def _costs_by_weights(
        self, groups: Sequence[Group], samples: Sequence[Sequence[int]], context: Context
    ) -> tuple[list[_GroupCosts], Moments | None]:
        """Sends each point's weights, for points that have no seed or need more than a cost."""

        @lru_cache(maxsize=64)
        def policies(group: int) -> list[Policy]:
            return [self.policy_at(point, context) for point in groups[group]]

        outputs = Output.OBSERVATIONS if self.observed_inputs else Output.NONE
        outputs |= self.reward.outputs
        points = range(len(groups[0]))
        plan = [(i, g, p) for g, sample in enumerate(samples) for p in points for i in sample]

        def job_at(place: int) -> Job:
            index, group, point = plan[place]
            return self.job_for(self.modules[index], policies(group)[point], outputs)

        def cost(index: int, result: Result) -> float | None:
            is_idle = result.sizes and not result.decision_count
            return NO_COST if is_idle else self.reward.cost(self.modules[index], result)

        results = self.runner.run_lazily([self.modules[index] for index, _, _ in plan], job_at)
        remaining = iter(results)
        by_point = ([[cost(i, next(remaining)) for i in each] for _ in points] for each in samples)
        return [list(zip(*rows, strict=True)) for rows in by_point], self._moments(results)

    def _with_plain_costs(self, deck: ModuleDeck, dealt: list[int], policy: Policy) -> ModuleDeck:
        fresh = deck.unknown(dealt, self.modules)
        return deck.with_baselines(
            self.reward.plain_costs(self.runner, self.job_for, policy, fresh)
        )

    def _saving(self, baselines: Sequence[float], costs: Sequence[float | None]) -> float | None:
        saved = 0.0
        for baseline, cost in zip(baselines, costs, strict=True):
            if cost is None:
                return None
            if cost != NO_COST:
                saved += baseline - cost
                self.costs.append((baseline, cost))
        if self.reward.is_relative:
            return saved / (sum(baselines) + _DELTA)
        return saved / (max(self.reward.typical_bytes, 1.0) * self.modules_per_group)

    def _moments(self, results: Sequence[Result]) -> Moments | None:
        seen = [r.observations for r in results if r.observations and r.observations.data]
        if not seen or self.observed_inputs is None:
            return None
        bound = BoundNetwork(self.observed_inputs, seen[0].feature_names)
        tables = (bound.inputs(feature_rows(each)).astype(np.float64) for each in seen)
        return reduce(Moments.merged, (Moments(len(t), t.mean(0), t.var(0)) for t in tables))


def reward_spread(costs: Iterable[tuple[float, float]]) -> dict[str, float]:
    """Metrics from pairs of a module's cost under plain clang and under a policy.

    A reward is the share of the plain cost that is saved. A win saves some, and a regression adds.
    """
    rewards = np.array([1 - cost / plain for plain, cost in costs if plain > 0])
    if not rewards.size:
        return {}
    values = np.percentile(rewards, _PERCENTILES).tolist()
    return {
        **{f"reward_p{p}": value for p, value in zip(_PERCENTILES, values, strict=True)},
        "win_rate": float(np.mean(rewards > 0)),
        "regression_rate": float(np.mean(rewards < 0)),
    }
