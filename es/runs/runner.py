"""Running jobs on a pool: the time limit, the count of compiles, and the record of failures."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from es.compilers.base import Module
from es.distributed.pool import Pool
from es.errors import EsError, InputError
from es.jobs import DEFAULT_CPU_SECONDS, FailureKind, Job, Output, Result

Task = tuple[Module, Job]

_counting = threading.Lock()  # The builds of a batch run in threads.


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

        def limited(index: int) -> Job:
            job = job_at(index)
            outputs = job.outputs | self.outputs if job.policy.network else job.outputs
            return replace(job, cpu_seconds=self.cpu_seconds, outputs=outputs)

        results = self.pool.run_lazily([m.code for m in modules], limited, self._arrived)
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

    def _arrived(self, result: Result) -> None:
        if result.failure and result.failure.kind is FailureKind.UNSUPPORTED:
            raise InputError(result.failure.message)
        self.on_result(result)


def require_some_success(modules: Sequence[Module], results: Sequence[Result]) -> None:
    failures = [result.failure for result in results if result.failure]
    if failures and len(failures) == len(results):
        raise EsError(f"Every compile failed. For {modules[0].label}:\n{failures[0].message}")
