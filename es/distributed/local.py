"""A pool on this machine's cores."""

import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor

from es.compilers.base import Compiler
from es.distributed.pool import Pool
from es.distributed.slot import Slot
from es.jobs import Job, LinkJob, Result


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class LocalPool(Pool):
    """A pool that runs jobs on this machine's cores."""

    def __init__(self, toolchain: Compiler, slots: int | None = None) -> None:
        self._slots = [Slot(toolchain) for _ in range(slots or usable_cores())]
        self._threads = ThreadPoolExecutor(len(self._slots), "es-slot")
        self._closed = False
        # Last in, first out: a few jobs at a time start only a few helpers.
        self._idle: queue.LifoQueue[Slot] = queue.LifoQueue()
        for slot in self._slots:
            self._idle.put(slot)

    @property
    def slots(self) -> int:
        return len(self._slots)

    def submit(self, job: Job) -> Future[Result]:
        return self._threads.submit(self._run, job)

    def submit_link(self, job: LinkJob) -> Future[Result]:
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        for slot in self._slots:
            slot.close()

    def _run(self, job: Job | LinkJob) -> Result:
        slot = self._idle.get()
        try:
            return slot.run(job, lambda: not self._closed)
        finally:
            self._idle.put(slot)
