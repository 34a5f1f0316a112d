"""The worker: a gRPC server in front of slots."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from es.compilers.base import Compiler, find_compiler
from es.distributed import PROTOCOL_VERSION
from es.distributed.daemon.activity import WaitLog, waiting_for
from es.distributed.daemon.fair_queue import FairQueue
from es.distributed.daemon.link_checks import check_link, check_link_inputs
from es.distributed.daemon.peers import user_of
from es.distributed.daemon.session import DRAINING, AcceptedJob, ClientSession, WorkerResources
from es.distributed.daemon.store import Store
from es.distributed.daemon.telemetry import WorkerMetrics, log
from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto import worker_pb2_grpc
from es.distributed.slot import AbandonedError, Confinement, Slot
from es.distributed.tokens import is_among
from es.distributed.transport import MAX_ORDERS_BYTES, SERVER_OPTIONS, Address, Keys
from es.errors import EsError, InputError, MachineError
from es.jobs import AnyJob, LinkJob, RewardJob
from es.linkers.identity import lld_identity, require_lld
from es.policy.policy import CLANG

MAX_SESSIONS = 64
_SPARE_THREADS = 16  # For health checks and `Describe`, however many sessions are open.
_HELLO_SECONDS = 30
_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerSettings:
    """What the operator chose for a worker: its compilers, its limits and its keys."""

    toolchain: Compiler
    slots: int
    max_cpu_seconds: float = 3600
    confinement: Confinement = field(default_factory=Confinement)
    allowed_flags: Sequence[str] = ()  # Patterns, beyond each compiler's own allow-list.
    keys: Keys = field(default_factory=Keys)
    is_insecure: bool = False
    release: str = ""  # Of es-inliner.

    @property
    def serves_own_user_only(self) -> bool:
        """Whether nothing else says who may use it."""
        return not (self.keys.tokens or self.keys.roots or self.is_insecure)


class Worker(worker_pb2_grpc.WorkerServicer):
    """The gRPC service that takes jobs from clients and runs them in its slots."""

    def __init__(
        self,
        settings: WorkerSettings,
        store: Store,
        make_slot: Callable[[Compiler, Confinement], Slot] = Slot,
    ) -> None:
        self._settings, self._store = settings, store
        self._compilers = settings.toolchain.members
        self._allow_lists = {c.name: c.allow_list(settings.allowed_flags) for c in self._compilers}
        self._linkers = _linkers(settings.toolchain)
        self._is_stale = False  # Whether a compiler was last seen to have changed.
        self._stopped = threading.Event()
        self._queue: FairQueue[AcceptedJob] = FairQueue()
        self.metrics = WorkerMetrics()
        self._shared = WorkerResources(
            store, self._queue, self.metrics, self._check, settings.slots
        )
        self._sessions: set[ClientSession] = set()
        self._lock = threading.Lock()
        self._draining, self._finished, self._port = False, 0, 0
        self._health = health.HealthServicer()
        threads = ThreadPoolExecutor(MAX_SESSIONS + _SPARE_THREADS, "es-call")
        self._server = grpc.server(threads, options=SERVER_OPTIONS)
        slots = [make_slot(settings.toolchain, settings.confinement) for _ in range(settings.slots)]
        self._runners = [threading.Thread(target=self._run_jobs, args=[slot]) for slot in slots]
        self.metrics.gauge("slots", "Jobs that can run at once.", lambda: settings.slots)
        self.metrics.gauge("running_jobs", "Jobs in a slot.", lambda: self._queue.running)
        self.metrics.gauge("queued_jobs", "Jobs that wait for a slot.", lambda: self._queue.queued)
        self.metrics.gauge("sessions", "Connected clients.", lambda: len(self._sessions))
        self.metrics.gauge("store_bytes", "Size of the stored inputs.", lambda: store.used)

    def start(self, address: Address) -> Address:
        """Returns the address with the port that was bound."""
        worker_pb2_grpc.add_WorkerServicer_to_server(self, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._health.set(
            pb.DESCRIPTOR.services_by_name["Worker"].full_name,
            health_pb2.HealthCheckResponse.SERVING,
        )
        try:
            if credentials := self._settings.keys.server_credentials():
                port = self._server.add_secure_port(str(address), credentials)
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: the port is taken or reserved, or the address is "
                "not this machine's. Name another --listen."
            ) from None
        self._port = port
        for runner in self._runners:
            runner.start()
        self._server.start()
        threading.Thread(target=self._watch, name="es-watch", daemon=True).start()
        return address._replace(port=port)

    def stop(self, grace_seconds: float = 0, hurry: Callable[[], bool] = lambda: False) -> None:
        """Hands back waiting jobs, lets running ones finish within the grace, and ends the rest."""
        self._health.enter_graceful_shutdown()
        with self._lock:
            self._draining = True
            for session in self._sessions:
                session.drain()
        for task in self._queue.close():
            task.session.postpone(task, DRAINING)
        deadline = time.monotonic() + grace_seconds
        while self._sessions and time.monotonic() < deadline and not hurry():
            time.sleep(0.02)
        self._server.stop(0.5 if grace_seconds else None).wait()
        for runner in self._runners:
            runner.join()
        self._stopped.set()

    def Describe(self, request: object, context: grpc.ServicerContext) -> pb.Description:
        self._authenticate(context)
        with contextlib.suppress(MachineError, OSError):
            self._look_at_compilers()
        return self.description()

    def Work(
        self, batches: Iterator[pb.Orders], context: grpc.ServicerContext
    ) -> Iterator[pb.Reports]:
        self._authenticate(context)
        session = self._open_session(context)
        try:
            self._greet(session, batches, context)
            session.log("session_opened", release=session.release)
            context.add_callback(session.close)
            yield pb.Reports(reports=[pb.Report(welcome=self.description())])
            threading.Thread(target=session.read, args=[batches], daemon=True).start()
            yield from session.reports()
            if session.fault:
                _turn_away(context, *session.fault, session.name)
        finally:
            session.close()
            with self._lock:
                self._sessions.discard(session)
            session.log("session_closed", jobs=session.jobs_run)

    def _authenticate(self, context: grpc.ServicerContext) -> None:
        tokens = self._settings.keys.tokens
        if tokens and not is_among(_authorization(context), tokens.current()):
            reason = "the token is missing or wrong. Give the worker's with --token_file."
            _turn_away(context, grpc.StatusCode.UNAUTHENTICATED, reason)
        if (
            self._settings.serves_own_user_only
            and user_of(context.peer(), self._port) != os.geteuid()
        ):
            reason = "it serves only the user who started it. Give it and its clients --token_file."
            _turn_away(context, grpc.StatusCode.UNAUTHENTICATED, reason)

    def _open_session(self, context: grpc.ServicerContext) -> ClientSession:
        session = ClientSession(context.peer(), _authorization(context), self._shared)
        with self._lock:
            if self._draining:
                _turn_away(context, grpc.StatusCode.UNAVAILABLE, DRAINING)
            if len(self._sessions) >= MAX_SESSIONS:
                reason = f"it already serves {MAX_SESSIONS} clients"
                _turn_away(context, grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
            self._sessions.add(session)
        return session

    def _greet(
        self, session: ClientSession, batches: Iterator[pb.Orders], context: grpc.ServicerContext
    ) -> None:
        patience = threading.Timer(_HELLO_SECONDS, context.cancel)
        patience.start()
        try:
            orders = next(batches, pb.Orders()).orders
        finally:
            patience.cancel()
        if len(orders) != 1 or not orders[0].HasField("hello"):
            _turn_away(context, grpc.StatusCode.INVALID_ARGUMENT, "A session opens with hello.")
        session.introduce(orders[0].hello)
        try:
            problem = self._mismatch(orders[0].hello)
        except (MachineError, OSError) as error:
            reason = f"it cannot check its compiler. {error}"
            _turn_away(context, grpc.StatusCode.UNAVAILABLE, reason)
        if problem:
            _turn_away(context, grpc.StatusCode.FAILED_PRECONDITION, problem, session.name)

    def _mismatch(self, hello: pb.Hello) -> str | None:
        toolchain = self._settings.toolchain
        if hello.protocol_version != PROTOCOL_VERSION:
            return (
                f"it speaks protocol version {PROTOCOL_VERSION}, and the client speaks "
                f"{hello.protocol_version}. Install the same es-inliner on both."
            )
        if all(hello.toolchain != each.identity for each in self._compilers):
            flags = " or ".join(f"--{each.name}_path" for each in self._compilers)
            return (
                f"its compiler is {toolchain.identity}, and the client's is "
                f"{hello.toolchain[:200]}. Give both the same build with {flags}."
            )
        self._look_at_compilers()
        return "its compiler has changed since it started. Restart it." if self._is_stale else None

    def _look_at_compilers(self) -> None:
        try:
            self._is_stale = any(
                find_compiler(each.name, each.path).identity != each.identity
                for each in self._compilers
            )
        except InputError:
            self._is_stale = True

    def _watch(self) -> None:
        """Logs what the worker waits for, and follows the file of tokens."""
        waits, tokens = WaitLog(), self._settings.keys.tokens
        known, problem = tokens and tokens.current(), None
        while not self._stopped.wait(_WATCH_SECONDS):
            waits.note(self.description())
            if tokens is None:
                continue
            with self._lock:
                sessions = list(self._sessions)  # First, so that none has a newer token.
            current = tokens.current()
            if current != known:
                log("tokens_changed", tokens=len(current))
            if tokens.problem and tokens.problem != problem:
                log("tokens_unusable", "warning", message=f"{tokens.problem} The last ones hold.")
            known, problem = current, tokens.problem
            for session in sessions:
                if not is_among(session.authorization, current):
                    reason = "the token was withdrawn. Put the worker's new one in --token_file."
                    session.fault = grpc.StatusCode.UNAUTHENTICATED, reason
                    session.close()

    def description(self) -> pb.Description:
        settings, limits = self._settings, self._settings.confinement.limits
        with self._lock:
            sessions = list(self._sessions)
        clients = sorted((each.description() for each in sessions), key=lambda each: each.name)
        is_store_full = any(each.found_store_full for each in sessions)
        return pb.Description(
            protocol_version=PROTOCOL_VERSION,
            toolchain=settings.toolchain.identity,
            slots=settings.slots,
            sandbox=settings.confinement.sandbox_name,
            release=settings.release,
            limits=pb.Limits(
                cpu_seconds=settings.max_cpu_seconds,
                memory_bytes=limits.memory_bytes,
                output_bytes=limits.file_bytes,
                store_bytes=self._store.capacity,
                max_message_bytes=MAX_ORDERS_BYTES,
            ),
            load=pb.Load(
                running=self._queue.running,
                queued=self._queue.queued,
                sessions=len(self._sessions),
                stored_bytes=self._store.used,
                finished=self._finished,
            ),
            draining=self._draining,
            compilers=[_tool(each.name, each.identity, each.path) for each in self._compilers],
            linkers=self._linkers,
            clients=clients,
            waiting_for=waiting_for(
                clients, settings.slots, self._draining, self._is_stale, is_store_full
            ),
        )

    def _check(self, job: AnyJob) -> None:
        if isinstance(job, RewardJob):
            for sample in job.samples:
                self._check(sample.job)
            return
        if not 0 < job.cpu_seconds <= (limit := self._settings.max_cpu_seconds):
            raise InputError(
                f"The job asks for {job.cpu_seconds:g} CPU seconds, and the worker allows "
                f"{limit:g}. Lower --request_deadline, or raise the worker's --max_cpu_seconds."
            )
        compiler = CLANG if isinstance(job, LinkJob) else job.compiler
        if compiler not in self._allow_lists:
            raise InputError(f"The job is for {compiler}, which this worker does not serve.")
        if isinstance(job, LinkJob):
            check_link(job, self._allow_lists[compiler])
            require_lld(self._settings.toolchain.tool("ld.lld"), job.linker)
        else:
            self._allow_lists[compiler].check(job.flags)

    def _run_jobs(self, slot: Slot) -> None:
        while task := self._queue.take():
            session, task.started = task.session, time.monotonic()
            try:
                if isinstance(task.job, LinkJob):
                    check_link_inputs(task.job)
                result = slot.run(task.job, task.wanted)
                with self._lock:
                    self._finished += 1
                session.succeed(task, result)
            except AbandonedError:
                session.abandon(task)
            except InputError as error:
                session.refuse(task, str(error))
            except EsError as error:
                log("slot_failed", "error", message=str(error))
                session.postpone(task, str(error))
            except Exception as error:  # Whatever one job does, the slot serves the next.
                session.refuse(task, f"The worker failed on this job: {error!a}")
            finally:
                self._queue.done(session)
        slot.close()


def _linkers(toolchain: Compiler) -> list[pb.Tool]:
    """Only clang's links are jobs."""
    lld = toolchain.tool("ld.lld") if any(c.name == CLANG for c in toolchain.members) else None
    identity = lld_identity(lld)
    return [_tool("ld.lld", identity, lld)] if lld and identity else []


def _tool(name: str, identity: str, path: Path) -> pb.Tool:
    return pb.Tool(name=name, identity=identity, path=os.fsencode(path).decode(errors="replace"))


def _authorization(context: grpc.ServicerContext) -> str:
    return str(dict(context.invocation_metadata()).get("authorization", ""))


def _turn_away(
    context: grpc.ServicerContext, code: grpc.StatusCode, reason: str, client: str = ""
) -> NoReturn:
    log("client_refused", "warning", client=client, peer=context.peer(), message=reason)
    context.abort(code, reason)
    raise AssertionError("abort raises")
