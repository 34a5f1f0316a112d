"""A pool of `es_worker` daemons."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from es.compilers.base import Compiler
from es.distributed.pool import RESUME, Pool
from es.distributed.remote.connection import WorkerConnection, hello_for
from es.distributed.remote.roster import Members, Roster
from es.distributed.remote.scheduler import Scheduler
from es.distributed.transport import Address, Keys
from es.errors import EsError, InputError
from es.jobs import Job, LinkJob, Result, RewardJob

_TICK_SECONDS = 0.1
_LATECOMER_SECONDS = 2.0
_LISTED = 5


@dataclass(frozen=True)
class Patience:
    """The seconds for which a pool waits before it gives up on workers, or looks for new ones."""

    first_worker: float = 15  # For any worker to answer, when the pool opens.
    any_worker: float = 120  # With jobs waiting, and no worker to take them.
    silence: float = 20  # Before a worker that says nothing counts as lost.
    roster: float = 2  # Between two readings of the files and DNS names that list workers.


class WorkerDelivery(NamedTuple):
    """What one worker has returned to this pool so far."""

    slots: int
    results: int
    cpu_seconds: float
    problem: str | None  # Why it cannot be used now.


class RemotePool(Pool):
    """A pool that sends jobs to es_worker processes over gRPC.

    `other_compilers` are the identities of the build's other compilers. A worker that serves only
    those is left out in silence.
    """

    def __init__(
        self,
        toolchain: Compiler,
        workers: Roster | Sequence[Address],
        keys: Keys | None = None,
        patience: Patience | None = None,
        notice: Callable[[str], None] = lambda message: None,
        client_name: str | None = None,
        other_compilers: Collection[str] = (),
    ) -> None:
        self._roster = workers if isinstance(workers, Roster) else Roster(workers)
        self._keys, self._patience = keys or Keys(), patience or Patience()
        self._toolchain, self._other_compilers = toolchain, other_compilers
        self._notice, self._hello = notice, hello_for(toolchain, client_name)
        members = self._roster.members()
        self._keys.check_own()
        for address in members:
            self._keys.check_client(address)
        self._scheduler = Scheduler()
        # The list is replaced, never changed, so that other threads can read it without the lock.
        self._peers: list[WorkerConnection] = []
        self._enrolling = threading.Lock()
        self._announced: dict[WorkerConnection, tuple[bool, bool] | None] = {}
        self._problems: list[str] = []  # Those of the roster that the user was last told.
        self._opened, self._closed = False, threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="es-watch", daemon=True)
        self._watcher.start()
        try:
            self._enrol(members)
            if self._roster.can_change:
                threading.Thread(target=self._follow_roster, name="es-roster", daemon=True).start()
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

    def deliveries(self) -> dict[Address, WorkerDelivery]:
        return {
            peer.address: WorkerDelivery(
                peer.slots,
                peer.results,
                peer.cpu_seconds,
                None if peer.connected else _reason(peer),
            )
            for peer in self._listed
        }

    def submit(self, job: Job) -> Future[Result]:
        return self._scheduler.submit(job)

    def submit_link(self, job: LinkJob) -> Future[Result]:
        return self._scheduler.submit(job)

    def submit_rewards(self, job: RewardJob) -> Future[Result]:
        return self._scheduler.submit(job)

    def close(self) -> None:
        with self._enrolling:
            self._closed.set()
        self._scheduler.fail_all(EsError("The pool is closed."), close=True)
        for peer in self._peers:
            peer.hang_up()
        deadline = time.monotonic() + 1  # One may be waiting on a dead host; it holds nothing.
        for peer in self._peers:
            peer.thread.join(max(deadline - time.monotonic(), 0))
        self._watcher.join()

    @property
    def _listed(self) -> list[WorkerConnection]:
        return [peer for peer in self._peers if not peer.is_leaving]

    def _follow_roster(self) -> None:
        while not self._closed.wait(self._patience.roster):
            members, refusals = self._roster.members(), []
            for address in members.keys() - {peer.address for peer in self._listed}:
                try:
                    self._keys.check_client(address)
                except InputError as error:
                    del members[address]
                    refusals.append(str(error))
            kept = [f"{each} The workers stay as they were." for each in self._roster.problems]
            if self._opened and not self._closed.is_set():
                problems, self._problems = self._problems, [*kept, *refusals]
                for problem in self._problems:
                    if problem not in problems:
                        self._notice(problem)
            self._enrol(members)

    def _enrol(self, members: Members) -> None:
        """Connects to new workers, and lets those that are no longer listed finish their jobs."""
        with self._enrolling:
            if self._closed.is_set():
                return
            for peer in self._listed:
                if peer.address not in members:
                    peer.leave()
                    if self._opened:
                        self._notice(f"The worker {peer.address} has left the list.")
            known = {peer.address for peer in self._listed}
            new = [
                WorkerConnection(
                    address, host, self._keys, self._hello, self._scheduler, self._changed
                )
                for address, host in members.items()
                if address not in known
            ]
            for peer in self._peers:
                if not peer.thread.is_alive():
                    self._announced.pop(peer, None)
            for peer in new:
                if self._opened:
                    self._announced[peer] = None  # So that whatever happens next is told.
                peer.thread.start()
            self._peers = [*(peer for peer in self._peers if peer.thread.is_alive()), *new]

    def _serves_another_compiler(self, peer: WorkerConnection) -> bool:
        """A worker's refusal names the compilers that it has."""
        reason = peer.problem.reason if peer.problem else ""
        return any(identity in reason for identity in self._other_compilers)

    def _await_workers(self) -> None:
        """A wrong setting stops the run here. A worker that is merely down may join later."""
        deadline, name = time.monotonic() + self._patience.first_worker, self._toolchain.name
        while True:
            listed = self._listed
            peers = [peer for peer in listed if not self._serves_another_compiler(peer)]
            if listed and not peers:
                raise InputError(
                    f"This build also compiles with {name}, and none of --workers has that.",
                    f"Add one that runs es_worker --{name}_path {self._toolchain.path}.",
                )
            for peer in peers:
                problem = peer.problem
                if problem and problem.lasting and not self._serves_another_compiler(peer):
                    raise InputError(f"Cannot use the worker {peer.address}: {problem.reason}.")
            now = time.monotonic()
            if any(peer.connected for peer in peers):
                deadline = min(deadline, now + _LATECOMER_SECONDS)
                if now >= deadline or all(peer.connected or peer.problem for peer in peers):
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
        if peer.is_leaving or self._serves_another_compiler(peer):
            return
        self._announced[peer] = state
        if peer.connected:
            self._notice(f"The worker {peer.address} has joined.")
            return
        message = f"The worker {peer.address} is out of use: {_reason(peer)}."
        if not any(other.connected for other in self._listed):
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
        reasons = [problem.rstrip(".") for problem in self._roster.problems]
        reasons += [f"{peer.address}: {_reason(peer)}" for peer in self._listed]
        if (more := len(reasons) - _LISTED) > 0:
            reasons[_LISTED:] = [f"and {more} more"]
        return "; ".join(reasons) or "none is listed"


def _reason(peer: WorkerConnection) -> str:
    if problem := peer.problem:
        return problem.reason
    return (peer.last_busy or "it does not answer").rstrip(".")
