"""The one interface to wherever jobs run."""

import abc
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from typing import Self

from es.compiler.job import Job, Result


class Pool(abc.ABC):
    """A failed compile is a result. A future raises only when the pool itself cannot go on."""

    @property
    @abc.abstractmethod
    def slots(self) -> int:
        """How many jobs run at once."""

    @abc.abstractmethod
    def submit(self, job: Job) -> Future[Result]: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Ends running jobs, drops waiting ones, and leaves no process or file behind."""

    def run(
        self, jobs: Sequence[Job], on_result: Callable[[Result], None] = lambda result: None
    ) -> list[Result]:
        """Results in the order of `jobs`. Large modules start first, so that none ends last."""
        order = sorted(range(len(jobs)), key=lambda index: -jobs[index].module.size)
        futures = {index: self.submit(jobs[index]) for index in order}
        try:
            for future in as_completed(futures.values()):
                on_result(future.result())
        finally:
            for future in futures.values():
                future.cancel()
        return [futures[index].result() for index in range(len(jobs))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
