"""A pool on a Dask cluster. Every job is one task, so that `adapt()` sees the load."""

import asyncio
import contextlib
import hashlib
import logging
import threading
import uuid
import warnings
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from es.compilers.base import Compiler
from es.distributed import PROTOCOL_VERSION
from es.distributed.dask_task import Opaque, close_idle_slots, compile_job, without_shared
from es.distributed.pool import RESUME, Pool, label_of
from es.errors import EsError, InputError
from es.jobs import AnyJob, Blob, LinkJob, Result, RewardJob

T = TypeVar("T")

# A batch queue can take this long to grant the first worker.
DEFAULT_WAIT_SECONDS = 1800.0
_CONNECT_SECONDS = 15.0
_CLOSE_SECONDS = 5.0
_TICK_SECONDS = 1.0
_KEPT_INPUT_BYTES = 1 << 30
_KEPT_SHARED = 64


class DaskPool(Pool):
    """A pool that runs jobs on a Dask cluster.

    Dask's client lives on an event loop of the pool's own, where each job is a coroutine.
    """

    def __init__(
        self,
        toolchain: Compiler,
        address: str,
        wait_seconds: float = DEFAULT_WAIT_SECONDS,
        notice: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._toolchain, self._address = toolchain, address
        self._wait_seconds, self._notice = wait_seconds, notice
        self._slots, self._order = 0, 0
        self._inputs: OrderedDict[Blob, Any] = OrderedDict()
        self._input_bytes = 0
        self._shared: OrderedDict[int, tuple[object, Any]] = OrderedDict()  # By the object's id.
        self._jobs: set[asyncio.Task[Any]] = set()
        self._stop_reason: str | None = None
        self._client: Any = None
        self._watcher: asyncio.Task[None] | None = None
        # Both would only repeat, with advice that does not apply, what the pool says itself.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="es-dask", daemon=True)
        self._thread.start()
        try:
            self._start(self._connect()).result()
        except BaseException:
            self.close()
            raise

    @property
    def slots(self) -> int:
        return max(self._slots, 1)

    def submit_link(self, job: LinkJob) -> Future[Result]:
        return self.submit(job)

    def submit_rewards(self, job: RewardJob) -> Future[Result]:
        return self.submit(job)

    def submit(self, job: AnyJob) -> Future[Result]:
        if self._loop.is_closed():
            raise RuntimeError("The pool is closed.")
        return self._start(self._run(job))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._start(self._disconnect()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _connect(self) -> None:
        seconds = min(_CONNECT_SECONDS, max(self._wait_seconds, 1))
        try:
            self._client = await Client(
                self._address, asynchronous=True, set_as_default=False, timeout=seconds
            )
        except (ValueError, TypeError, RuntimeError, AssertionError) as error:
            raise InputError(
                f"Cannot use --dask_scheduler {self._address}: {error}. "
                "Give an address like tcp://host:8786."
            ) from None
        except OSError:
            raise EsError(
                f"No Dask scheduler answered at {self._address} in {seconds:g} s. "
                "Start it, or check --dask_scheduler."
            ) from None
        await self._count_slots()
        if not self._slots:
            self._notice(f"The cluster has no worker yet; waiting up to {self._wait_seconds:g} s.")
        self._watcher = asyncio.create_task(self._watch())

    async def _count_slots(self) -> None:
        with contextlib.suppress(Exception):  # A scheduler that is gone fails the jobs itself.
            self._slots = 0
            self._slots = sum((await self._client.nthreads()).values())

    async def _watch(self) -> None:
        waited = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self._count_slots()
            waited = waited + _TICK_SECONDS if self._jobs and not self._slots else 0.0
            if waited and waited >= self._wait_seconds:
                await self._stop_jobs(
                    f"The Dask cluster had no worker for {self._wait_seconds:g} s. {RESUME}"
                )

    async def _stop_jobs(self, reason: str) -> None:
        self._stop_reason, jobs = reason, list(self._jobs)
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        self._stop_reason = None

    async def _run(self, job: AnyJob) -> Result:
        this, task = asyncio.current_task(), None
        assert this
        self._jobs.add(this)
        self._order += 1
        try:
            inputs = [self._input(blob) for blob in job.inputs]
            if isinstance(job, RewardJob):
                job, shared = without_shared(job)
                inputs += map(self._sent_once, shared)
            arguments = (PROTOCOL_VERSION, self._toolchain, Opaque(job), *inputs)
            key = f"es-compile-{uuid.uuid4().hex}"
            task = self._client.submit(compile_job, *arguments, key=key, priority=-self._order)
            outcome: Result | EsError = await task
        except asyncio.CancelledError:
            if this.cancelling() and not self._stop_reason:
                raise  # The caller cancelled it. An error that nobody reads would be logged.
            raise EsError(self._stop_reason or "The job was cancelled.") from None
        except EsError:
            raise
        except KilledWorker:
            lost = f"Dask lost several workers while running {label_of(job)}"
            raise EsError(f"{lost}. {RESUME}") from None
        except Exception as error:
            raise EsError(
                f"The Dask cluster at {self._address} failed: {error!r}. Its scheduler must be "
                f"up, and it and its workers need this es-inliner installed. {RESUME}"
            ) from None
        finally:
            self._jobs.discard(this)
            if task is not None:
                task.release()
        if isinstance(outcome, EsError):
            raise outcome
        return outcome

    def _input(self, blob: Blob) -> Any:
        """A task that yields the file. Unlike scattered data, it outlives the workers."""
        if blob not in self._inputs:
            content = _read(blob)
            key = f"es-input-{uuid.uuid4().hex}"
            self._inputs[blob] = self._client.submit(bytes, content, key=key)
            self._input_bytes += blob.size
        self._inputs.move_to_end(blob)
        task = self._inputs[blob]
        while self._input_bytes > _KEPT_INPUT_BYTES:
            self._input_bytes -= self._inputs.popitem(last=False)[0].size
        return task

    def _sent_once(self, value: object) -> Any:
        """A task that yields something that many jobs hold."""
        if id(value) not in self._shared:
            key = f"es-shared-{uuid.uuid4().hex}"
            task = self._client.submit(Opaque.itself, Opaque(value), key=key)
            self._shared[id(value)] = value, task
            if len(self._shared) > _KEPT_SHARED:
                self._shared.popitem(last=False)
        self._shared.move_to_end(id(value))
        return self._shared[id(value)][1]

    async def _disconnect(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        await self._stop_jobs("The pool is closed.")
        self._inputs.clear()
        self._shared.clear()
        if self._client:
            with contextlib.suppress(Exception):
                tidy = self._client.run(close_idle_slots, on_error="ignore")
                await asyncio.wait_for(tidy, _CLOSE_SECONDS)
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._client.close(), _CLOSE_SECONDS)
        for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        if left:
            await asyncio.wait(left, timeout=_CLOSE_SECONDS)


def _read(blob: Blob) -> bytes:
    with contextlib.suppress(OSError):
        content = blob.path.read_bytes()
        if hashlib.sha256(content).hexdigest() == blob.digest:
            return content
    raise InputError(f"{blob.path} has changed or gone. Leave the corpus alone during a run.")
