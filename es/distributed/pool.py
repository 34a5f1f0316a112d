"""The one interface to wherever jobs run."""

import abc
import contextlib
import itertools
import queue
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Self

from es.errors import InputError
from es.jobs import AnyJob, Blob, Job, LinkJob, Result, RewardJob

RESUME = "Bring workers back and run the same command again: a saved run resumes."


def label_of(job: AnyJob) -> str:
    """What messages call the job."""
    if isinstance(job, RewardJob):
        return ", ".join(label_of(sample.job) for sample in job.samples)
    return "a link" if isinstance(job, LinkJob) else job.source or str(job.module.path)


class Durations:
    """A record of the CPU seconds that each module last took, used to start long jobs first."""

    def __init__(self) -> None:
        self._by_digest: dict[str, float] = {}
        self._seconds, self._bytes = 0.2, 200_000  # A typical module, until some are measured.

    def record(self, module: Blob, cpu_seconds: float) -> None:
        if cpu_seconds:
            self._by_digest[module.digest] = cpu_seconds
            self._seconds += cpu_seconds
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

    def submit_rewards(self, job: RewardJob) -> Future[Result]:
        """Submits each of the job's compiles. A pool that sends jobs away does better."""
        from es.distributed.rewards import compiles_of, summary_of  # It needs NumPy.

        parts = [self.submit(each) for each in compiles_of(job)]
        return _joined(parts, lambda results: summary_of(job, results))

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
        order = sorted(range(len(modules)), key=expected.__getitem__, reverse=True)
        gathered = gather((self.submit(job_at(index)) for index in order), on_result)
        results = dict(zip(order, gathered, strict=True))
        for index, module in enumerate(modules):
            self.durations.record(module, results[index].cpu_seconds)
        return [results[index] for index in range(len(modules))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def gather(
    submitted: Iterable[Future[Result]],
    on_result: Callable[[Result], None],
    chores: Iterable[Callable[[], object]] = (),
) -> list[Result]:
    """The results in order. An exception, also one from `on_result`, cancels the other jobs.

    `chores` are short pieces of work that can wait. As many are done as fit between the results.
    """
    remaining = iter(chores)
    futures: list[Future[Result]] = []
    finished: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    try:
        for future in submitted:
            futures.append(future)
            future.add_done_callback(finished.put)
        for _ in futures:
            while finished.empty() and (chore := next(remaining, None)):
                chore()
            on_result(finished.get().result())
    except BaseException:
        for future in reversed(futures):
            future.cancel()
        raise
    return [future.result() for future in futures]


def _joined(parts: list[Future[Result]], join: Callable[[list[Result]], Result]) -> Future[Result]:
    """One future for several. Cancelling it cancels them."""
    whole: Future[Result] = Future()
    arrivals = itertools.count(1)

    def arrive(part: Future[Result]) -> None:
        with contextlib.suppress(InvalidStateError):  # It was cancelled, or another part failed.
            if part.cancelled():
                whole.cancel()
            elif error := part.exception():
                whole.set_exception(error)
            elif next(arrivals) == len(parts):
                whole.set_result(join([each.result() for each in parts]))

    whole.add_done_callback(lambda _: [part.cancel() for part in reversed(parts)])
    for part in parts:
        part.add_done_callback(arrive)
    return whole
