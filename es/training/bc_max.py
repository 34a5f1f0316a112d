"""BC-Max (Marinov et al. 2024): explore, keep each module's best trajectory, clone, and repeat."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from es.compilers.base import Module
from es.jobs import Output, Result
from es.policy.policy import Network, Policy
from es.project.project import Project
from es.runs.runner import JobRunner
from es.training.best_trajectories import BestTrajectories
from es.training.cloning import Curve, Demonstrations, imitating
from es.training.draws import random_stream
from es.training.probing import REFERENCE, Flip, Probe
from es.training.settings import Cloning
from es.trajectories.replay import replay_job


@dataclass(frozen=True)
class Measured:
    """A clone, with the linked bytes of all projects and each module's compile under it."""

    network: Network
    linked_bytes: int
    compiles: Sequence[Mapping[Module, Result]]  # For each project.


@dataclass(kw_only=True)
class BcMax:
    """The state of the loop: each module's best trajectory, and its weight in the next fit."""

    projects: Sequence[Project]
    runner: JobRunner
    best: dict[Module, Result]  # Replays, with their observations.
    store: BestTrajectories
    settings: Cloning
    explorations: int  # Of each module, in each round.
    seed: int
    curve: Curve
    _regrets: dict[Module, float] = field(default_factory=dict, init=False)
    _tried: Counter[int] = field(default_factory=Counter, init=False)
    _rounds: int = field(default=0, init=False)

    def measure(self, network: Network) -> Measured:
        outputs, linked_bytes, compiles = REFERENCE | Output.TRAJECTORY, 0, []
        for project in self.projects:
            build = project.build(Policy(network), outputs=outputs)
            parts = zip(project.modules, build.parts, strict=True)
            compiles.append({m: p.result for m, p in parts if p.policy.network and p.result.sizes})
            linked_bytes += build.linked_bytes
        self.curve.add({"linked_bytes": linked_bytes, "trajectory_bytes": self.trajectory_bytes})
        return Measured(network, linked_bytes, compiles)

    def next_round(self, last: Measured) -> Measured:
        self._rounds += 1
        rng = random_stream(self.seed, "bc-max", self._rounds)
        for compiles in last.compiles:
            self._keep_smallest([compiles, *self._explore(last.network, compiles, rng)])
        self.store.save()
        shown = replace(Demonstrations.of(self.best), weights=self._weights(last))
        return self.measure(imitating(last.network, shown, self.settings, rng, self.curve))

    @property
    def trajectory_bytes(self) -> int:
        return sum(map(_size, self.best.values()))

    def _explore(
        self, network: Network, compiles: Mapping[Module, Result], rng: np.random.Generator
    ) -> list[dict[Module, Result]]:
        """Compiles that reverse the least sure decisions, and a last one with all that paid."""
        if not (probe := Probe(network, compiles)):
            return []

        def compiled(flips: Sequence[Flip]) -> dict[Module, Result]:
            tasks = [
                (module, replace(job, outputs=job.outputs | Output.TRAJECTORY))
                for module, job in probe.tasks(flips)
            ]
            results = zip(tasks, self.runner.run(tasks), strict=True)
            return {module: result for (module, _), result in results if result.sizes}

        trials = []
        for _ in range(self.explorations):
            flips = probe.choose(self._tried, rng)
            self._tried.update(flip.tag for flip in flips)
            trials.append(compiled(flips))
            probe.examples(flips, trials[-1])
        return [*trials, compiled(probe.paying())]

    def _keep_smallest(self, trials: Sequence[Mapping[Module, Result]]) -> None:
        """Only a replay shows a trajectory's true features, and proves its size."""
        tasks = []
        for module, known in self.best.items():
            smallest = min([known, *(each[module] for each in trials if module in each)], key=_size)
            if smallest is not known:
                tasks.append((module, replay_job(module, smallest.trajectory, Output.OBSERVATIONS)))
        for (module, _), result in zip(tasks, self.runner.run(tasks), strict=True):
            if result.sizes and _size(result) < _size(self.best[module]):
                self.best[module] = result
        for module, result in self.best.items():
            self.store.note(module, result)

    def _weights(self, last: Measured) -> list[float]:
        """A module's weight grows with the bytes by which the clones have missed its best.

        This is an exponentiated gradient, whose step shrinks with the square root of the rounds.
        """
        regrets = {
            module: max(_size(result) - _size(self.best[module]), 0)
            for compiles in last.compiles
            for module, result in compiles.items()
            if module in self.best
        }
        largest = max(regrets.values(), default=0) or 1
        for module, regret in regrets.items():
            self._regrets[module] = self._regrets.get(module, 0) + regret / largest
        return [math.exp(self._regrets.get(m, 0) / math.sqrt(self._rounds)) for m in self.best]


def _size(result: Result) -> int:
    assert result.sizes
    return result.sizes.total
