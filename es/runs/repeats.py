"""Running identical jobs once, for the trials of a sweep that begin alike."""

import contextlib
import hashlib
import threading
from concurrent.futures import Future, InvalidStateError
from dataclasses import fields, replace
from functools import partial

from es.distributed.pool import Pool
from es.jobs import Job, LinkJob, Result

_MAX_BYTES = 1 << 30
_BYTES_PER_RECORD = 300  # A call site or a function's size, with its names.


class SharedResults(Pool):
    """A pool in front of another, which answers a repeated job with the first one's result.

    It keeps successes only, in memory, and forgets the oldest beyond about `max_bytes`.
    Cancelling a job does not stop it, since another caller may be waiting for the same result.
    """

    def __init__(self, pool: Pool, max_bytes: int = _MAX_BYTES) -> None:
        self._pool, self._room = pool, max_bytes
        self._lock = threading.Lock()
        self._futures: dict[bytes, Future[Result]] = {}
        self._kept_bytes: dict[bytes, int] = {}  # The oldest first.

    @property
    def slots(self) -> int:
        return self._pool.slots

    def close(self) -> None:
        self._pool.close()

    def submit_link(self, job: LinkJob) -> Future[Result]:
        return self._pool.submit_link(job)

    def submit(self, job: Job) -> Future[Result]:
        key = _key(job)
        with self._lock:
            repeated = key in self._futures
            if not repeated:
                self._futures[key] = self._pool.submit(job)
            shared = self._futures[key]
        if not repeated:
            shared.add_done_callback(partial(self._keep_or_forget, key))
        own: Future[Result] = Future()
        shared.add_done_callback(partial(_pass_on, own, repeated))
        return own

    def _keep_or_forget(self, key: bytes, done: Future[Result]) -> None:
        with self._lock:
            if done.cancelled() or done.exception() or done.result().failure:
                del self._futures[key]
                return
            self._kept_bytes[key] = _memory_bytes(done.result())
            self._room -= self._kept_bytes[key]
            while self._room < 0:
                oldest = next(iter(self._kept_bytes))
                self._room += self._kept_bytes.pop(oldest)
                del self._futures[oldest]


def _pass_on(own: Future[Result], repeated: bool, done: Future[Result]) -> None:
    with contextlib.suppress(InvalidStateError):  # The caller has cancelled.
        if done.cancelled():
            own.cancel()
        elif error := done.exception():
            own.set_exception(error)
        else:
            own.set_result(replace(done.result(), cpu_seconds=0.0) if repeated else done.result())


def _key(job: Job) -> bytes:
    rest = replace(job, policy=replace(job.policy, network=None))
    digest = hashlib.sha256(ascii(rest).encode())
    if network := job.policy.network:
        # Printing the weights would take longer than all the rest.
        shape = [getattr(network, each.name) for each in fields(network) if each.name != "weights"]
        digest.update(ascii(shape).encode() + network.weights.tobytes())
    return digest.digest()


def _memory_bytes(result: Result) -> int:
    sizes, observed = result.sizes, result.observations
    records = (
        4 + len(result.call_sites) + (len(sizes.functions) + len(sizes.groups) if sizes else 0)
    )
    return (
        len(result.object) + (len(observed.data) if observed else 0) + _BYTES_PER_RECORD * records
    )
