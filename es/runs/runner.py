"""Running jobs on a pool: the time limit, the count of compiles, and the record of failures."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from es.compilers.base import Module
from es.distributed.pool import Pool, gather
from es.errors import EsError, InputError
from es.jobs import (
    DEFAULT_CPU_SECONDS,
    FailureKind,
    Job,
    ObjectSizes,
    Output,
    Point,
    Result,
    RewardJob,
    SampleCosts,
    StepSample,
    StepWeights,
)
from es.runs.portions import Piece, portions

Task = tuple[Module, Job]

_counting = threading.Lock()  # The builds of a batch run in threads.


class ModulePoints(NamedTuple):
    """A module, the points of a step at which to compile it, and how its groups are shared."""

    module: Module
    points: Sequence[Point]
    sharing: Mapping[str, int]


@dataclass
class JobRunner:
    """A pool with a time limit on each job, and a count of its compiles and failures."""

    pool: Pool
    cpu_seconds: float = DEFAULT_CPU_SECONDS
    on_result: Callable[[Result], None] = lambda result: None
    on_failure: Callable[[Module, Job, Result], None] = lambda module, job, result: None
    on_success: Callable[[Module, Result], None] = lambda module, result: None
    outputs: Output = Output.NONE  # What every job under a network returns, beside its own.
    compiles: int = 0  # Jobs asked for, cached or not.
    compile_seconds: float = 0.0
    failures: int = 0

    def run(self, tasks: Sequence[Task]) -> list[Result]:
        return self.run_lazily([module for module, _ in tasks], lambda index: tasks[index][1])

    def run_lazily(self, modules: Sequence[Module], job_at: Callable[[int], Job]) -> list[Result]:
        """For jobs that take time to make: the pool starts on the first ones meanwhile."""
        codes = [module.code for module in modules]
        results = self.pool.run_lazily(codes, lambda i: self._limited(job_at(i)), self._arrived)
        with _counting:
            self.compiles += len(modules)
            for index, (module, result) in enumerate(zip(modules, results, strict=True)):
                self.compile_seconds += result.cpu_seconds
                if result.failure:
                    self.failures += 1
                    self.on_failure(module, job_at(index), result)
                else:
                    self.on_success(module, result)
        return results

    def costs(
        self,
        weights: StepWeights,
        asked: Sequence[ModulePoints],
        job_for: Callable[[Module], Job],
        chores: Iterable[Callable[[], object]] = (),
    ) -> list[list[float | None]]:
        """Each module's cost at each point: None for a failure, and NO_COST with no decisions."""
        pool, made = self.pool, list[list[Piece]]()
        seconds = [pool.durations.expected(each.module.code) for each in asked]
        limited = cache(lambda module: self._limited(job_for(module)))

        def sample(piece: Piece) -> StepSample:
            module, points, sharing = asked[piece.module]
            return StepSample(limited(module), tuple(points[piece.start : piece.stop]), sharing)

        def submitted() -> Iterator[Future[Result]]:
            for pieces in portions(seconds, [len(each.points) for each in asked], pool.slots):
                made.append(pieces)
                usual = sum(seconds[module] * (stop - start) for module, start, stop in pieces)
                yield pool.submit_rewards(RewardJob(weights, tuple(map(sample, pieces)), usual))

        results = gather(submitted(), self._costs_arrived, chores)
        found: list[list[SampleCosts]] = [[] for _ in asked]
        for pieces, result in zip(made, results, strict=True):
            for piece, costs in zip(pieces, result.costs, strict=True):
                found[piece.module].append(costs)
        with _counting:
            return [
                self._counted(weights, each, limited(each.module), pieces)
                for each, pieces in zip(asked, found, strict=True)
            ]

    def _counted(
        self, weights: StepWeights, asked: ModulePoints, job: Job, pieces: Sequence[SampleCosts]
    ) -> list[float | None]:
        """Joins one module's costs, and counts and reports its compiles."""
        from es.distributed.rewards import job_at  # It needs NumPy.

        costs: list[float | None] = []
        for piece in pieces:
            first = len(costs)
            costs += piece.costs
            for place, failure in piece.failures.items():
                costs[first + place] = None
                failed = job_at(weights, job, asked.points[first + place])
                self.on_failure(asked.module, failed, Result(failure=failure))
            self.failures += len(piece.failures)
        if traced := [piece for piece in pieces if piece.trajectory]:
            best = min(traced, key=lambda piece: piece.least_bytes)
            sizes = ObjectSizes(best.least_bytes)
            self.on_success(asked.module, Result(sizes, trajectory=best.trajectory))
        seconds = sum(piece.cpu_seconds for piece in pieces)
        self.compiles += len(costs)
        self.compile_seconds += seconds
        self.pool.durations.record(asked.module.code, seconds / len(costs))
        return costs

    def _limited(self, job: Job) -> Job:
        outputs = job.outputs | self.outputs if job.policy.network else job.outputs
        return replace(job, cpu_seconds=self.cpu_seconds, outputs=outputs)

    def _costs_arrived(self, result: Result) -> None:
        for sample in result.costs:
            plain = Result(cpu_seconds=sample.cpu_seconds / len(sample.costs))
            for place in range(len(sample.costs)):
                failure = sample.failures.get(place)
                self._arrived(replace(plain, failure=failure) if failure else plain)

    def _arrived(self, result: Result) -> None:
        if result.failure and result.failure.kind is FailureKind.UNSUPPORTED:
            raise InputError(result.failure.message)
        self.on_result(result)


def require_some_success(modules: Sequence[Module], results: Sequence[Result]) -> None:
    failures = [result.failure for result in results if result.failure]
    if failures and len(failures) == len(results):
        raise EsError(f"Every compile failed. For {modules[0].label}:\n{failures[0].message}")
