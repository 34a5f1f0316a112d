"""The connection to one worker: a session after another, for as long as the pool is open."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from es.compilers.base import Compiler
from es.distributed import PROTOCOL_VERSION
from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto.worker_pb2_grpc import WorkerStub
from es.distributed.remote.diagnosis import ConnectionFault, diagnose
from es.distributed.remote.scheduler import ConnectedWorker, Scheduler
from es.distributed.transport import Address, Keys
from es.distributed.wire import JobEncoder, blob_message, decode_result
from es.jobs import AnyJob, Blob

_CHUNK_BYTES = 1 << 20
_JOBS_PER_MESSAGE = 16
_RETRY_SECONDS = (0.1, 0.2, 0.5, 1.0, 2.0)
_RETRY_REFUSAL_SECONDS = 10.0

_Wish = tuple[int, AnyJob | None] | Blob  # A job to run or to cancel, or a file to send.


class _Sender:
    """Turns the scheduler's wishes into orders, on gRPC's sending thread."""

    def __init__(self, hello: pb.Hello) -> None:
        self._hello = hello
        self._wishes: queue.SimpleQueue[_Wish | None] = queue.SimpleQueue()
        self._blobs: dict[str, Blob] = {}

    def send(self, job_id: int, job: AnyJob) -> None:
        self._blobs.update((blob.digest, blob) for blob in job.inputs)
        self._wishes.put((job_id, job))

    def cancel(self, job_id: int) -> None:
        self._wishes.put((job_id, None))

    def upload(self, digest: str) -> None:
        """Sends a file that the worker asks for, if a job that was sent there needs it."""
        self._wishes.put(self._blobs[digest])

    def close(self) -> None:
        self._wishes.put(None)

    def orders(self) -> Iterator[pb.Orders]:
        yield pb.Orders(orders=[pb.Order(hello=self._hello)])
        encoder, batch = JobEncoder(), pb.Orders()
        while (wish := self._wishes.get()) is not None:
            before = len(batch.orders)
            if isinstance(wish, Blob):
                yield from _chunks(wish)
            elif wish[1] is None:
                batch.orders.add(id=wish[0], cancel=pb.Empty())
            else:
                encoder.add(batch, wish[0], wish[1])
            has_parts = len(batch.orders) > before + 1  # These can be large.
            if batch.orders and (has_parts or before >= _JOBS_PER_MESSAGE or self._wishes.empty()):
                yield batch
                batch = pb.Orders()


def _chunks(blob: Blob) -> Iterator[pb.Orders]:
    def order(data: bytes, last: bool) -> pb.Orders:
        chunk = pb.Chunk(blob=blob_message(blob), data=data, last=last)
        return pb.Orders(orders=[pb.Order(chunk=chunk)])

    # A file that has gone or changed fails the worker's check, which names the job.
    data = b""
    with contextlib.suppress(OSError), blob.path.open("rb") as file:
        while len(data := file.read(_CHUNK_BYTES)) == _CHUNK_BYTES and file.tell() <= blob.size:
            yield order(data, last=False)
    yield order(data, last=True)


class WorkerConnection:
    """A client's connection to one worker, which is made again whenever it breaks."""

    def __init__(
        self,
        address: Address,
        keys: Keys,
        toolchain: Compiler,
        scheduler: Scheduler,
        on_change: Callable[["WorkerConnection"], None],
    ) -> None:
        self.address, self._keys, self._scheduler = address, keys, scheduler
        self._hello = pb.Hello(protocol_version=PROTOCOL_VERSION, toolchain=toolchain.identity)
        self._on_change = on_change
        self.connected = False
        self.problem: ConnectionFault | None = None
        self.last_busy: str | None = None
        self._held: set[str] = set()
        self._call: Any = None
        self._silent_seconds = 0.0
        self._timed_out = False
        self._closed = threading.Event()
        self.thread = threading.Thread(target=self._keep_up, name=f"es-{address}", daemon=True)

    def hang_up(self) -> None:
        self._closed.set()
        if call := self._call:
            call.cancel()

    def tick(self, seconds: float, silence_limit: float) -> None:
        self._silent_seconds += seconds
        if self._silent_seconds > silence_limit and (call := self._call):
            self._timed_out = True
            call.cancel()

    def _keep_up(self) -> None:
        failures = 0
        while not self._closed.is_set():
            with self._keys.channel(self.address) as channel:
                problem = self._session(WorkerStub(channel))
            if self._closed.is_set():
                return
            failures = 0 if self.connected else min(failures + 1, len(_RETRY_SECONDS) - 1)
            self.problem, self.connected = problem, False
            self._on_change(self)
            self._closed.wait(
                _RETRY_REFUSAL_SECONDS if problem.lasting else _RETRY_SECONDS[failures]
            )

    def _session(self, stub: WorkerStub) -> ConnectionFault:
        sender, member = _Sender(self._hello), None
        self._silent_seconds, self._timed_out = 0.0, False
        self._call = call = stub.Work(sender.orders(), metadata=self._keys.metadata)
        problem = ConnectionFault("it has shut down")
        try:
            if not self._closed.is_set():
                member = self._join(next(call).reports[0].welcome, sender)
                for batch in call:
                    self._silent_seconds = 0.0
                    for report in batch.reports:
                        self._heed(report, member, sender)
        except grpc.RpcError as error:
            if self._timed_out or self._closed.is_set():
                problem = ConnectionFault("it does not answer")
            else:
                problem = diagnose(error, self.address, self._keys, was_connected=bool(member))
        except (LookupError, StopIteration, ValueError) as error:
            problem = ConnectionFault(f"its answer breaks the protocol ({error!r})")
        finally:
            self._call = None
            call.cancel()
            sender.close()
            if member:
                self._scheduler.lose(member, problem.reason)
        return problem

    def _join(self, welcome: pb.Description, sender: _Sender) -> ConnectedWorker:
        if not welcome.slots:
            raise ValueError("no slots")
        self._silent_seconds = 0.0
        member = ConnectedWorker(str(self.address), welcome.slots, sender, self._held)
        self._scheduler.join(member)
        self.problem, self.connected = None, True
        self._on_change(self)
        return member

    def _heed(self, report: pb.Report, member: ConnectedWorker, sender: _Sender) -> None:
        match report.WhichOneof("report"):
            case "result":
                self.last_busy = None
                self._scheduler.finish(member, report.id, decode_result(report.result))
            case "need":
                sender.upload(report.need.digest)
            case "refused":
                self._scheduler.refuse(member, report.id, report.refused)
            case "busy":
                self.last_busy = report.busy
                self._scheduler.take_back(member, report.id, busy=True)
            case "cancelled":
                self._scheduler.take_back(member, report.id, busy=False)
            case "draining":
                self._scheduler.retire(member)
