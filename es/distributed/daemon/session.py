"""One client's `Work` call: its jobs, the uploads they wait for, and the reports it is owed."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import grpc

from es.distributed.daemon.fair_queue import FairQueue
from es.distributed.daemon.store import Store, StoreFullError, Upload
from es.distributed.daemon.telemetry import WorkerMetrics, log
from es.distributed.orders import JobDecoder
from es.distributed.proto import worker_pb2 as pb
from es.distributed.transport import HEARTBEAT_SECONDS
from es.distributed.wire import blob_message, encode_result
from es.errors import InputError
from es.jobs import AnyJob, Blob, Result, RewardJob

_BATCH_BYTES = 1 << 20
# With this many jobs queued no slot waits for the client, so reports may wait for company:
# gRPC's cost is by the message.
_AMPLE_QUEUE, _LINGER_SECONDS, _LINGERS = 8, 0.01, 10
_LOGGED_CHARACTERS = 300
_NAME_CHARACTERS = 100
_STORE_FULL_SECONDS = 2  # A client offers a job again sooner than this.
DRAINING = "it is draining"


@dataclass(frozen=True)
class WorkerResources:
    """The parts of a worker that all its clients share."""

    store: Store
    queue: FairQueue["AcceptedJob"]
    metrics: WorkerMetrics
    check: Callable[[AnyJob], None]  # Raises InputError for a job that may not run.
    slots: int

    @property
    def max_jobs(self) -> int:
        """The most unanswered jobs that one session may have."""
        return 4 * self.slots + 16


@dataclass(eq=False)
class AcceptedJob:
    """A client's job from when the worker accepts it until it is answered."""

    session: "ClientSession"
    id: int
    job: AnyJob
    missing: set[Blob]
    cancelled: bool = False
    started: float | None = None  # When it got a slot.

    def wanted(self) -> bool:
        return not (self.cancelled or self.session.closed)


class ClientSession:
    """A worker's side of the stream to one client.

    One thread reads orders, one sends reports, and the slots' threads finish tasks.
    """

    def __init__(self, peer: str, authorization: str, shared: WorkerResources) -> None:
        self.peer, self.authorization, self._shared = peer, authorization, shared
        self.name, self.release, self._opened = "", "", time.monotonic()
        self._store_full_until = 0.0
        self.closed, self.jobs_run = False, 0
        self.fault: tuple[grpc.StatusCode, str] | None = None  # Why the worker ends the call.
        self._draining = False
        self._answering = threading.Lock()
        self._decoder = JobDecoder(shared.store.locate)
        self._tasks: dict[int, AcceptedJob] = {}
        self._uploads: dict[Blob, tuple[Upload, list[AcceptedJob]]] = {}
        self._outbox: queue.SimpleQueue[pb.Report | None] = queue.SimpleQueue()

    @property
    def found_store_full(self) -> bool:
        return time.monotonic() < self._store_full_until

    def introduce(self, hello: pb.Hello) -> None:
        self.name, self.release = _shown(hello.client_name), _shown(hello.release)

    def description(self) -> pb.Client:
        now, tasks = time.monotonic(), self._tasks.copy().values()
        starts = [task.started for task in tasks if task.started is not None]
        uploading = sum(bool(task.missing) for task in tasks)
        return pb.Client(
            name=self.name,
            release=self.release,
            peer=self.peer,
            connected_seconds=now - self._opened,
            running=len(starts),
            queued=max(len(tasks) - len(starts) - uploading, 0),
            uploading=uploading,
            finished=self.jobs_run,
            oldest_job_seconds=max(now - min(starts, default=now), 0),
        )

    def log(self, event: str, level: str = "info", **fields: object) -> None:
        log(event, level, client=self.name, peer=self.peer, **fields)

    def read(self, batches: Iterator[pb.Orders]) -> None:
        try:
            for batch in batches:
                for order in batch.orders:
                    self._obey(order)
        except InputError as error:
            self.fault = grpc.StatusCode.INVALID_ARGUMENT, str(error)
        except grpc.RpcError:
            pass
        finally:
            self.close()
            for upload, tasks in self._uploads.values():
                upload.discard()
                for task in tasks:
                    self.abandon(task)

    def reports(self) -> Iterator[pb.Reports]:
        while not self.closed:
            with self._answering:
                if self._draining and not self._tasks and self._outbox.empty():
                    return
            batch, size = [], 0
            try:
                report = self._outbox.get(timeout=HEARTBEAT_SECONDS)
                self._linger()
                while report is not None:
                    batch.append(report)
                    size += report.ByteSize()
                    report = self._outbox.get_nowait() if size < _BATCH_BYTES else None
            except queue.Empty:
                pass
            yield pb.Reports(reports=batch)

    def _linger(self) -> None:
        slots = self._shared.slots
        if _AMPLE_QUEUE <= len(self._tasks) < slots - _AMPLE_QUEUE:
            time.sleep(_LINGER_SECONDS)  # With slots idle, the client has no job to send.
        for _ in range(_LINGERS):
            if len(self._tasks) < slots + _AMPLE_QUEUE or self._uploads:
                return
            time.sleep(_LINGER_SECONDS)

    def drain(self) -> None:
        with self._answering:
            self._outbox.put(pb.Report(draining=pb.Empty()))
            self._draining = True

    def close(self) -> None:
        self.closed = True
        self._outbox.put(None)

    def succeed(self, task: AcceptedJob, result: Result) -> None:
        report = pb.Report(id=task.id, result=encode_result(result))
        outcome = result.failure.kind.name.lower() if result.failure else "ok"
        self._shared.metrics.cpu_seconds.observe(result.cpu_seconds)
        self.jobs_run += 1
        if result.failure:
            self._log(outcome, result.failure.message, module=task.job.inputs[0].digest)
        if isinstance(task.job, RewardJob):
            for sample, costs in zip(task.job.samples, result.costs, strict=True):
                for failure in costs.failures.values():
                    outcome = failure.kind.name.lower()
                    self._log(outcome, failure.message, module=sample.job.module.digest)
        self._finish(task, report, outcome)

    def postpone(self, task: AcceptedJob, reason: str) -> None:
        self._finish(task, pb.Report(id=task.id, busy=reason), "busy")

    def abandon(self, task: AcceptedJob) -> None:
        self._finish(task, pb.Report(id=task.id, cancelled=pb.Empty()), "cancelled")

    def refuse(self, task: AcceptedJob, reason: str) -> None:
        self._log("refused", reason)
        self._finish(task, pb.Report(id=task.id, refused=reason), "refused")

    def _finish(self, task: AcceptedJob, report: pb.Report, outcome: str) -> None:
        with self._answering:
            if self._tasks.get(task.id) is task:
                self._shared.store.unpin(set(task.job.inputs))
                del self._tasks[task.id]
                self._answer(report, outcome)

    def _answer(self, report: pb.Report, outcome: str) -> None:
        self._shared.metrics.jobs.labels(outcome).inc()
        self._outbox.put(report)

    def _log(self, outcome: str, message: str, **fields: object) -> None:
        message = message[:_LOGGED_CHARACTERS]
        self.log("job_failed", "warning", outcome=outcome, message=message, **fields)

    def _obey(self, order: pb.Order) -> None:
        match order.WhichOneof("order"):
            case "job":
                self._accept(order.id, order.job)
            case "part":
                self._decoder.keep(order.part)
            case "chunk":
                self._receive(order.chunk)
            case "cancel":
                if task := self._tasks.get(order.id):
                    task.cancelled = True
            case other:
                raise InputError(f"The order {other!r} has no place in an open session.")

    def _accept(self, job_id: int, message: pb.Job) -> None:
        if job_id in self._tasks:
            raise InputError(f"Two unanswered jobs have the id {job_id}.")
        if self._outbox.qsize() > 16 * self._shared.max_jobs:
            raise InputError("The client sends jobs and does not read their reports.")
        try:
            job = self._decoder.job(message)
            self._shared.check(job)
            if len(self._tasks) >= self._shared.max_jobs:
                self._answer(pb.Report(id=job_id, busy="its queue is full"), "busy")
                return
            missing = self._shared.store.pin(set(job.inputs))
        except InputError as error:
            self._log("refused", str(error))
            printable = str(error)[:2000].encode(errors="backslashreplace").decode()
            self._answer(pb.Report(id=job_id, refused=printable), "refused")
            return
        except StoreFullError as error:
            self._store_full_until = time.monotonic() + _STORE_FULL_SECONDS
            self._answer(pb.Report(id=job_id, busy=str(error)), "busy")
            return
        task = self._tasks[job_id] = AcceptedJob(self, job_id, job, missing)
        for blob in missing:
            if blob not in self._uploads:
                self._uploads[blob] = (Upload(self._shared.store, blob), [])
                self._outbox.put(pb.Report(need=blob_message(blob)))
            self._uploads[blob][1].append(task)
        if not missing:
            self._enqueue(task)

    def _receive(self, chunk: pb.Chunk) -> None:
        blob = self._decoder.blob(chunk.blob)
        if blob not in self._uploads:
            raise InputError(f"The file {blob.digest[:12]} was not asked for.")
        upload, waiting = self._uploads[blob]
        data = chunk.data
        upload.write(data)
        self._shared.metrics.uploaded.inc(len(data))
        if not chunk.last:
            return
        del self._uploads[blob]
        # A task that another upload has failed no longer holds room for this one.
        waiting = [task for task in waiting if self._tasks.get(task.id) is task]
        try:
            upload.finish() if waiting else upload.discard()
        except (InputError, StoreFullError) as error:
            if isinstance(error, StoreFullError):
                self._store_full_until = time.monotonic() + _STORE_FULL_SECONDS
            turn_down = self.refuse if isinstance(error, InputError) else self.postpone
            for task in waiting:
                turn_down(task, str(error))
            return
        for task in waiting:
            task.missing.discard(blob)
            if not task.missing:
                self._enqueue(task)

    def _enqueue(self, task: AcceptedJob) -> None:
        if not self._shared.queue.put(self, task):
            self.postpone(task, DRAINING)


def _shown(text: str) -> str:
    """A client's own words, made safe for an operator's terminal."""
    return "".join(each if each.isprintable() else "?" for each in text[:_NAME_CHARACTERS])
