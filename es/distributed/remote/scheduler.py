"""Deciding which worker runs which job. Knows nothing of gRPC; safe from any thread."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from es.distributed.pool import RESUME, Durations, label_of
from es.errors import EsError, InputError
from es.jobs import AnyJob, Job, Result

MAX_LOSSES = 5
_LOOKAHEAD = 32
_REST_SECONDS = 0.25
# A job is late once it has been away for this many times its usual CPU time, plus the slack.
_LATE_FACTOR, _LATE_SLACK_SECONDS = 3, 0.5


class Outbox(Protocol):
    """The sending end of a session. Neither call may block."""

    def send(self, job_id: int, job: AnyJob) -> None: ...

    def cancel(self, job_id: int) -> None: ...


@dataclass(eq=False)
class _Ticket:
    id: int
    job: AnyJob
    future: Future[Result]
    digest: str  # That of the job's main input, which shows which workers already have it.
    places: set["ConnectedWorker"] = field(default_factory=set)
    sent_at: float = 0.0
    patience: float = 0.0  # As it was then. It spares working that out for each job on each tick.
    losses: int = 0
    passed_over: int = 0
    recalled: bool = False


@dataclass(eq=False)
class ConnectedWorker:
    """A worker, for as long as one session lasts."""

    name: str
    slots: int
    outbox: Outbox
    held: set[str]  # Digests of the modules that it was sent.
    tickets: dict[int, _Ticket] = field(default_factory=dict)
    resting_until: float = 0.0

    @property
    def has_room(self) -> bool:
        # A few jobs wait on the worker, so that a slot does not idle for a round trip.
        return not self.resting_until and len(self.tickets) < self.slots + 1 + self.slots // 4

    @property
    def has_idle_slot(self) -> bool:
        return not self.resting_until and len(self.tickets) < self.slots


class Scheduler:
    """The part of a pool that gives each job to a worker, and to another if that one is lost."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: deque[_Ticket] = deque()
        self._members: list[ConnectedWorker] = []
        self._open: dict[ConnectedWorker, None] = {}  # Those with room, in a repeatable order.
        self._durations = Durations()
        self._closed = False
        self.slots = 0
        self.results = 0

    @property
    def stuck(self) -> bool:
        """Whether jobs are waiting while no worker has any."""
        with self._lock:
            return bool(self._waiting) and not any(member.tickets for member in self._members)

    def submit(self, job: AnyJob) -> Future[Result]:
        ticket = _Ticket(next(self._ids), job, Future(), job.inputs[0].digest)
        ticket.future.add_done_callback(partial(self._end_if_cancelled, ticket.id))
        with self._lock:
            if self._closed:
                raise RuntimeError("The pool is closed.")
            self._waiting.append(ticket)
            self._dispatch()
        return ticket.future

    def join(self, member: ConnectedWorker) -> None:
        with self._lock:
            self._members.append(member)
            self.slots += member.slots
            self._offer(member)

    def retire(self, member: ConnectedWorker) -> None:
        """Gives the worker no more jobs, and lets it finish those that it has."""
        with self._lock:
            member.resting_until = float("inf")
            self._open.pop(member, None)

    def lose(self, member: ConnectedWorker, reason: str) -> None:
        with self._lock:
            self._members.remove(member)
            self.slots -= member.slots
            self._open.pop(member, None)
            tickets = [self._release(member, job_id) for job_id in reversed(list(member.tickets))]
            hopeless = []
            for ticket in tickets:
                ticket.losses += 1
                if ticket.losses < MAX_LOSSES or ticket.places or ticket.recalled:
                    self._requeue(ticket)
                else:
                    hopeless.append(ticket)
            self._dispatch()
        for ticket in hopeless:
            lost = f"{MAX_LOSSES} workers were lost while running {label_of(ticket.job)}"
            _settle(ticket, EsError(f"{lost}; the last was {member.name}: {reason}. {RESUME}"))

    def finish(self, member: ConnectedWorker, job_id: int, result: Result) -> None:
        """Records a result. If the job ran on two workers, the first result counts."""
        with self._lock:
            ticket = self._release(member, job_id)
            if isinstance(ticket.job, Job):
                self._durations.record(ticket.job.module, result.cpu_seconds)
            self.results += 1
            self._recall(ticket)
            self._offer(member)
        _settle(ticket, result)

    def refuse(self, member: ConnectedWorker, job_id: int, reason: str) -> None:
        with self._lock:
            ticket = self._release(member, job_id)
            self._recall(ticket)
            self._offer(member)
        _settle(
            ticket, InputError(f"The worker {member.name} refused {label_of(ticket.job)}. {reason}")
        )

    def take_back(self, member: ConnectedWorker, job_id: int, busy: bool) -> None:
        """Takes back a job that did not run. A worker that was busy gets no job for a while."""
        with self._lock:
            ticket = self._release(member, job_id)
            if busy:
                member.resting_until = max(member.resting_until, self._clock() + _REST_SECONDS)
                self._open.pop(member, None)
                self._requeue(ticket)
            self._offer(member)

    def tick(self) -> None:
        """Call often: wakes rested workers, and copies late jobs."""
        with self._lock:
            now = self._clock()
            for member in self._members:
                if 0 < member.resting_until <= now:
                    member.resting_until = 0.0
                    self._offer(member)
            if not self._waiting:
                self._copy_stragglers(now)

    def fail_all(self, error: EsError, close: bool = False) -> None:
        with self._lock:
            self._closed |= close
            away = [ticket for member in self._members for ticket in member.tickets.values()]
            tickets = [*self._waiting, *away]
            self._waiting.clear()
            for ticket in away:
                self._recall(ticket)
        for ticket in tickets:
            _settle(ticket, error)

    def _end_if_cancelled(self, job_id: int, future: Future[Result]) -> None:
        if future.cancelled():
            with self._lock:
                for member in self._members:
                    if ticket := member.tickets.get(job_id):
                        self._recall(ticket)

    def _offer(self, member: ConnectedWorker) -> None:
        if member.has_room:
            self._open[member] = None
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting and self._open:
            first = self._waiting[0]
            if first.future.done():
                self._waiting.popleft()
                continue
            digest = first.digest
            member = min(
                self._open,
                key=lambda member: (
                    not member.has_idle_slot,
                    digest not in member.held,
                    len(member.tickets) / member.slots,
                ),
            )
            self._assign(self._pick_for(member), member)

    def _pick_for(self, member: ConnectedWorker) -> _Ticket:
        """Picks the first waiting job, or one close behind whose input the worker already has."""
        first = self._waiting[0]
        if first.digest not in member.held and first.passed_over < len(self._members):
            for place, ticket in enumerate(itertools.islice(self._waiting, _LOOKAHEAD)):
                if ticket.digest in member.held and not ticket.future.done():
                    first.passed_over += 1
                    del self._waiting[place]
                    return ticket
        return self._waiting.popleft()

    def _copy_stragglers(self, now: float) -> None:
        idle = [member for member in self._open if member.has_idle_slot]
        if not idle:
            return
        late = {
            ticket.id: ticket
            for member in self._members
            for ticket in member.tickets.values()
            if ticket.places
            and now - ticket.sent_at > ticket.patience
            and now - ticket.sent_at > self._patience(ticket)
        }
        for _, ticket in sorted(late.items()):
            others = (m for m in idle if m.has_idle_slot and ticket.id not in m.tickets)
            if member := min(others, key=lambda member: len(member.tickets), default=None):
                self._assign(ticket, member)

    def _patience(self, ticket: _Ticket) -> float:
        """How long a job may run before it is copied. This grows with each copy."""
        job = ticket.job
        usual = self._durations.expected(job.module) if isinstance(job, Job) else job.usual_seconds
        return (_LATE_FACTOR * usual + _LATE_SLACK_SECONDS) * 4.0 ** (len(ticket.places) - 1)

    def _assign(self, ticket: _Ticket, member: ConnectedWorker) -> None:
        ticket.places.add(member)
        ticket.sent_at, ticket.patience = self._clock(), self._patience(ticket)
        member.tickets[ticket.id] = ticket
        member.held.add(ticket.digest)
        member.outbox.send(ticket.id, ticket.job)
        if not member.has_room:
            del self._open[member]

    def _release(self, member: ConnectedWorker, job_id: int) -> _Ticket:
        ticket = member.tickets.pop(job_id)
        ticket.places.discard(member)
        return ticket

    def _recall(self, ticket: _Ticket) -> None:
        """Cancels the copies. Each keeps its room on its worker until that worker answers."""
        while ticket.places:
            ticket.places.pop().outbox.cancel(ticket.id)
        ticket.recalled = True

    def _requeue(self, ticket: _Ticket) -> None:
        if not ticket.places and not ticket.recalled:
            self._waiting.appendleft(ticket)


def _settle(ticket: _Ticket, outcome: Result | EsError) -> None:
    with contextlib.suppress(InvalidStateError):
        if isinstance(outcome, Result):
            ticket.future.set_result(outcome)
        else:
            ticket.future.set_exception(outcome)
