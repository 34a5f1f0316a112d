"""The connection to one worker: a session after another, for as long as the pool is open."""

import contextlib
import getpass
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from es import __version__
from es.compilers.base import Compiler
from es.distributed import PROTOCOL_VERSION
from es.distributed.orders import JobEncoder
from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto.worker_pb2_grpc import WorkerStub
from es.distributed.remote.diagnosis import ConnectionFault, diagnose
from es.distributed.remote.scheduler import ConnectedWorker, Scheduler
from es.distributed.transport import Address, Keys
from es.distributed.wire import blob_message, decode_result
from es.jobs import AnyJob, Blob

_CHUNK_BYTES = 1 << 20
_JOBS_PER_MESSAGE = 16
_RETRY_SECONDS = (0.1, 0.2, 0.5, 1.0, 2.0)
_RETRY_REFUSAL_SECONDS = 10

_Wish = tuple[int, AnyJob | None] | Blob  # A job to run or to cancel, or a file to send.


def hello_for(toolchain: Compiler, client_name: str | None = None) -> pb.Hello:
    """How a client opens a session. Its name is by default its user, host, command and process."""
    if not client_name:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container's user need not have a name.
            user = str(os.getuid())
        command = os.path.basename(sys.argv[0])
        client_name = f"{user}@{socket.gethostname()} {command}[{os.getpid()}]"
    return pb.Hello(
        protocol_version=PROTOCOL_VERSION,
        toolchain=toolchain.identity,
        client_name=client_name.encode(errors="replace").decode(),
        release=__version__,
    )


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
        host: str,
        keys: Keys,
        hello: pb.Hello,
        scheduler: Scheduler,
        on_change: Callable[["WorkerConnection"], None],
    ) -> None:
        self.address, self._keys, self._scheduler = address, keys, scheduler
        self._host, self._hello, self._on_change = host, hello, on_change
        self.connected = self.is_leaving = False
        self.slots, self.results, self.cpu_seconds = 0, 0, 0.0
        self._member: ConnectedWorker | None = None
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

    def leave(self) -> None:
        """Gives the worker no more jobs. A tick hangs up once it has finished those that it has."""
        self.is_leaving = True
        if member := self._member:
            self._scheduler.retire(member)

    def tick(self, seconds: float, silence_limit: float) -> None:
        if self.is_leaving and not ((member := self._member) and member.tickets):
            self.hang_up()
        self._silent_seconds += seconds
        if self._silent_seconds > silence_limit and (call := self._call):
            self._timed_out = True
            call.cancel()

    def _keep_up(self) -> None:
        failures = 0
        while not self._closed.is_set():
            token = self._keys.token
            with self._keys.channel(self.address, self._host) as channel:
                problem = self._session(WorkerStub(channel))
            if self._closed.is_set():
                return
            failures = 0 if self.connected else min(failures + 1, len(_RETRY_SECONDS) - 1)
            self.problem, self.connected = problem, False
            self._on_change(self)
            self._closed.wait(_RETRY_SECONDS[failures])
            for _ in range(_RETRY_REFUSAL_SECONDS if problem.lasting else 0):
                if self._keys.token != token or self._closed.wait(1):
                    break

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
                problem = diagnose(error, self.address, self._host, self._keys, bool(member))
        except (LookupError, StopIteration, ValueError) as error:
            problem = ConnectionFault(f"its answer breaks the protocol ({error!r})")
        finally:
            self._call = self._member = None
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
        self._member, self.slots = member, welcome.slots
        if self.is_leaving:
            self._scheduler.retire(member)
        self._scheduler.join(member)
        self.problem, self.connected = None, True
        self._on_change(self)
        return member

    def _heed(self, report: pb.Report, member: ConnectedWorker, sender: _Sender) -> None:
        match report.WhichOneof("report"):
            case "result":
                result, self.last_busy = decode_result(report.result), None
                self.results += 1
                self.cpu_seconds += result.cpu_seconds
                self._scheduler.finish(member, report.id, result)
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
