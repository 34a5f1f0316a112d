"""A pool of `es_worker` daemons."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from es.compilers.base import Compiler
from es.distributed.pool import RESUME, Pool
from es.distributed.remote.connection import WorkerConnection
from es.distributed.remote.scheduler import Scheduler
from es.distributed.transport import Address, Keys
from es.errors import EsError, InputError
from es.jobs import Job, LinkJob, Result, RewardJob

_TICK_SECONDS = 0.1
_LATECOMER_SECONDS = 2.0
_LISTED = 5


@dataclass(frozen=True)
class Patience:
    """The seconds for which a pool waits before it gives up on workers."""

    first_worker: float = 15  # For any worker to answer, when the pool opens.
    any_worker: float = 120  # With jobs waiting, and no worker to take them.
    silence: float = 20  # Before a worker that says nothing counts as lost.


class RemotePool(Pool):
    """A pool that sends jobs to es_worker processes over gRPC."""

    def __init__(
        self,
        toolchain: Compiler,
        addresses: Sequence[Address],
        keys: Keys | None = None,
        patience: Patience | None = None,
        notice: Callable[[str], None] = lambda message: None,
    ) -> None:
        keys, self._patience = keys or Keys(), patience or Patience()
        for address in addresses:
            keys.check_client(address)
        self._notice = notice
        self._scheduler = Scheduler()
        self._peers = [
            WorkerConnection(address, keys, toolchain, self._scheduler, self._changed)
            for address in dict.fromkeys(addresses)
        ]
        self._announced: dict[WorkerConnection, tuple[bool, bool]] = {}
        self._opened, self._closed = False, threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="es-watch", daemon=True)
        self._watcher.start()
        for peer in self._peers:
            peer.thread.start()
        try:
            self._await_workers()
        except BaseException:
            self.close()
            raise
        self._opened = True
        for peer in self._peers:
            if not peer.connected:
                self._changed(peer)

    @property
    def slots(self) -> int:
        return max(self._scheduler.slots, 1)

    def submit(self, job: Job) -> Future[Result]:
        return self._scheduler.submit(job)

    def submit_link(self, job: LinkJob) -> Future[Result]:
        return self._scheduler.submit(job)

    def submit_rewards(self, job: RewardJob) -> Future[Result]:
        return self._scheduler.submit(job)

    def close(self) -> None:
        self._closed.set()
        self._scheduler.fail_all(EsError("The pool is closed."), close=True)
        for peer in self._peers:
            peer.hang_up()
        deadline = time.monotonic() + 1  # One may be waiting on a dead host; it holds nothing.
        for peer in self._peers:
            peer.thread.join(max(deadline - time.monotonic(), 0))
        self._watcher.join()

    def _await_workers(self) -> None:
        """A wrong setting stops the run here. A worker that is merely down may join later."""
        deadline = time.monotonic() + self._patience.first_worker
        while True:
            for peer in self._peers:
                if (problem := peer.problem) and problem.lasting:
                    raise InputError(f"Cannot use the worker {peer.address}: {problem.reason}.")
            now = time.monotonic()
            if any(peer.connected for peer in self._peers):
                deadline = min(deadline, now + _LATECOMER_SECONDS)
                if now >= deadline or all(peer.connected or peer.problem for peer in self._peers):
                    return
            elif now >= deadline:
                raise EsError(
                    f"No worker answered in {self._patience.first_worker:g} s ({self._reasons()}). "
                    "Start es_worker there, check --workers, or raise --worker_wait."
                )
            time.sleep(0.01)

    def _changed(self, peer: WorkerConnection) -> None:
        """Reports a change in a worker's state once, however often its connection is retried."""
        state = (peer.connected, bool(peer.problem and peer.problem.lasting))
        if not self._opened or self._announced.get(peer, (True, False)) == state:
            return
        self._announced[peer] = state
        if peer.connected:
            self._notice(f"The worker {peer.address} has joined.")
            return
        message = f"The worker {peer.address} is out of use: {_reason(peer)}."
        if not any(other.connected for other in self._peers):
            message += f" None is left; waiting up to {self._patience.any_worker:g} s for one."
        self._notice(message)

    def _watch(self) -> None:
        # Counts ticks, not the clock, so that suspending this process loses no worker.
        stuck_seconds, results = 0.0, 0
        while not self._closed.wait(_TICK_SECONDS):
            for peer in self._peers:
                peer.tick(_TICK_SECONDS, self._patience.silence)
            stuck = self._scheduler.stuck
            self._scheduler.tick()
            if results != self._scheduler.results:
                stuck_seconds, results = 0.0, self._scheduler.results
            stuck_seconds += stuck * _TICK_SECONDS
            if stuck and stuck_seconds >= self._patience.any_worker:
                stuck_seconds = 0.0
                waited = f"No worker took a job for {self._patience.any_worker:g} s"
                self._scheduler.fail_all(EsError(f"{waited} ({self._reasons()}). {RESUME}"))

    def _reasons(self) -> str:
        reasons = [f"{peer.address}: {_reason(peer)}" for peer in self._peers[:_LISTED]]
        more = len(self._peers) - _LISTED
        return "; ".join([*reasons, f"and {more} more"] if more > 0 else reasons)


def _reason(peer: WorkerConnection) -> str:
    if problem := peer.problem:
        return problem.reason
    return (peer.last_busy or "it does not answer").rstrip(".")
