"""Running jobs on a pool: the time limit, the count of compiles, and the record of failures."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from es.compiler.corpus import Module
from es.compiler.job import DEFAULT_CPU_SECONDS, FailureKind, Job, Output, Result
from es.distributed.pool import Pool
from es.errors import EsError, InputError

Task = tuple[Module, Job]


@dataclass
class JobRunner:
    pool: Pool
    cpu_seconds: float = DEFAULT_CPU_SECONDS
    on_result: Callable[[Result], None] = lambda result: None
    on_failure: Callable[[Module, Job, Result], None] = lambda module, job, result: None
    compiles: int = 0  # Jobs asked for, cached or not.
    compile_seconds: float = 0.0
    failures: int = 0
    _also: Output = field(default=Output.NONE, init=False)
    _kept: dict[Module, Result] | None = field(default=None, init=False)

    def run(self, tasks: Sequence[Task]) -> list[Result]:
        return self.run_lazily([module for module, _ in tasks], lambda index: tasks[index][1])

    def run_lazily(self, modules: Sequence[Module], job_at: Callable[[int], Job]) -> list[Result]:
        """For jobs that take time to make: the pool starts on the first ones meanwhile."""

        def limited(index: int) -> Job:
            job = job_at(index)
            return replace(job, cpu_seconds=self.cpu_seconds, outputs=job.outputs | self._also)

        results = self.pool.run_lazily([m.bitcode for m in modules], limited, self._arrived)
        self.compiles += len(modules)
        for index, (module, result) in enumerate(zip(modules, results, strict=True)):
            self.compile_seconds += result.cpu_seconds
            if result.failure:
                self.failures += 1
                self.on_failure(module, job_at(index), result)
            if self._kept is not None:
                self._kept[module] = replace(result, object=b"")
        return results

    @contextlib.contextmanager
    def keeping(self, outputs: Output) -> Iterator[dict[Module, Result]]:
        """Asks more of the jobs that others run meanwhile, so that one compile serves both."""
        self._also, self._kept = outputs, {}
        try:
            yield self._kept
        finally:
            self._also, self._kept = Output.NONE, None

    def _arrived(self, result: Result) -> None:
        if result.failure and result.failure.kind is FailureKind.UNSUPPORTED:
            raise InputError(result.failure.message)
        self.on_result(result)


def require_some_success(modules: Sequence[Module], results: Sequence[Result]) -> None:
    failures = [result.failure for result in results if result.failure]
    if failures and len(failures) == len(results):
        raise EsError(f"Every compile failed. For {modules[0].label}:\n{failures[0].message}")
