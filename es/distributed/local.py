"""A pool on this machine's cores."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from es.compiler.job import Job, Result
from es.compiler.toolchain import Toolchain
from es.distributed.pool import Pool
from es.distributed.slot import Slot, SlotLostError


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class LocalPool(Pool):
    def __init__(self, toolchain: Toolchain, slots: int | None = None) -> None:
        self._toolchain = toolchain
        self._count = slots or usable_cores()
        self._threads = ThreadPoolExecutor(self._count, "es-slot")
        self._slots: dict[int, Slot] = {}
        self._lock = threading.Lock()
        self._closed = False

    @property
    def slots(self) -> int:
        return self._count

    def submit(self, job: Job) -> Future[Result]:
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for slot in self._slots.values():
                slot.abort()
        self._threads.shutdown()
        while self._slots:
            self._slots.popitem()[1].close()

    def _run(self, job: Job) -> Result:
        try:
            return self._own_slot().run(job)
        except SlotLostError:
            with self._lock:
                if lost := self._slots.pop(threading.get_ident(), None):
                    lost.close()
            return self._own_slot().run(job)

    def _own_slot(self) -> Slot:
        with self._lock:
            if self._closed:
                raise SlotLostError("The pool is closed.")
            thread = threading.get_ident()
            if thread not in self._slots:
                self._slots[thread] = Slot(self._toolchain)
            return self._slots[thread]
