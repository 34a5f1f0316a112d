"""The one interface to wherever jobs run."""

import abc
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import cached_property

from es.errors import InputError
from es.jobs import Blob, Job, LinkJob, Result

RESUME = "Bring workers back and run the same command again: a saved run resumes."


def label_of(job: Job | LinkJob) -> str:
    """What messages call the job."""
    return "a link" if isinstance(job, LinkJob) else job.source or str(job.module.path)


class Durations:
    """A record of the CPU seconds that each module last took, used to start long jobs first."""

    def __init__(self) -> None:
        self._by_digest: dict[str, float] = {}
        self._seconds, self._bytes = 0.2, 200_000  # A typical module, until some are measured.

    def record(self, module: Blob, result: Result) -> None:
        if result.cpu_seconds:
            self._by_digest[module.digest] = result.cpu_seconds
            self._seconds += result.cpu_seconds
            self._bytes += module.size

    def expected(self, module: Blob) -> float:
        measured = self._by_digest.get(module.digest)
        return measured or module.size * self._seconds / self._bytes


class Pool(AbstractContextManager["Pool"]):
    """A place where jobs run: local cores, workers or a Dask cluster.

    A failed compile is a result. A future raises only when the pool itself cannot go on.

    A job, with its policy, must not change once submitted.
    """

    @property
    @abc.abstractmethod
    def slots(self) -> int:
        """How many jobs run at once."""

    @abc.abstractmethod
    def submit(self, job: Job) -> Future[Result]: ...

    def submit_link(self, job: LinkJob) -> Future[Result]:
        """A pool that will not run the link raises InputError, here or from the future."""
        raise InputError("This pool runs no links.")

    @abc.abstractmethod
    def close(self) -> None:
        """Ends running jobs, drops waiting ones, and leaves no process or file behind."""

    @cached_property
    def durations(self) -> Durations:
        return Durations()

    def run(
        self, jobs: Sequence[Job], on_result: Callable[[Result], None] = lambda result: None
    ) -> list[Result]:
        """Results in the order of `jobs`. Long jobs start first, so that none ends last."""
        return self.run_lazily([job.module for job in jobs], jobs.__getitem__, on_result)

    def run_lazily(
        self,
        modules: Sequence[Blob],
        job_at: Callable[[int], Job],
        on_result: Callable[[Result], None] = lambda result: None,
    ) -> list[Result]:
        """As `run`, with `job_at(i)` for `modules[i]`: the first run while the rest are made."""
        expected = list(map(self.durations.expected, modules))
        futures: dict[int, Future[Result]] = {}
        finished: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        try:
            for index in sorted(range(len(modules)), key=expected.__getitem__, reverse=True):
                futures[index] = self.submit(job_at(index))
                futures[index].add_done_callback(finished.put)
            for _ in modules:
                on_result(finished.get().result())
        except BaseException:
            for future in reversed(futures.values()):
                future.cancel()
            raise
        results = [futures[index].result() for index in range(len(modules))]
        for module, result in zip(modules, results, strict=True):
            self.durations.record(module, result)
        return results

    def __exit__(self, *_: object) -> None:
        self.close()
