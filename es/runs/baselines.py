"""A cache of what the plain compiler makes of each module."""

import contextlib
import hashlib
import json
import zlib
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from es.compiler.job import Job, ObjectSizes, Output, Result
from es.compiler.toolchain import Toolchain
from es.distributed.pool import Pool

_VERSION = 2  # Raise it when the same job would give another result.
_KEPT = Output.OBJECT | Output.FUNCTION_SIZES


class BaselineCache(Pool):
    """A pool in front of another. It keeps successes only, and apart for each compiler build."""

    def __init__(self, pool: Pool, toolchain: Toolchain, directory: Path) -> None:
        self._pool = pool
        self._directory = directory / _digest(toolchain.identity)[:16]

    @property
    def slots(self) -> int:
        return self._pool.slots

    def close(self) -> None:
        self._pool.close()

    def submit(self, job: Job) -> Future[Result]:
        if not job.policy.is_compiler or job.replay is not None or job.outputs & ~_KEPT:
            return self._pool.submit(job)
        key = [_VERSION, [blob.digest for blob in job.inputs], job.flags, job.outputs.value]
        path = self._directory / _digest(key)
        if known := _load(path):
            cached: Future[Result] = Future()
            cached.set_result(known)
            return cached
        future = self._pool.submit(job)
        future.add_done_callback(partial(_store, path))
        return future


class RepeatedBaseline(Pool):
    """A pool in front of another, for a baseline that is asked for twice. It compiles it once."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._first: dict[str, Future[Result]] = {}
        self._is_repeating = False

    @property
    def slots(self) -> int:
        return self._pool.slots

    def close(self) -> None:
        self._pool.close()

    def repeat(self) -> None:
        """From now on, each plain compile that has been seen is answered once from memory."""
        self._is_repeating = True

    def submit(self, job: Job) -> Future[Result]:
        if not job.policy.is_compiler or job.replay is not None:
            return self._pool.submit(job)
        key = _digest([[blob.digest for blob in job.inputs], job.flags, job.outputs.value])
        if self._is_repeating:
            return self._first.pop(key, None) or self._pool.submit(job)
        future = self._first[key] = self._pool.submit(job)
        return future


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _load(path: Path) -> Result | None:
    # zlib's checksum turns a half-written entry into a miss.
    with contextlib.suppress(OSError, ValueError, zlib.error):
        header, _, content = zlib.decompress(path.read_bytes()).partition(b"\n")
        *sizes, local = json.loads(header)
        sizes.append(frozenset(local))
        return Result(ObjectSizes(*sizes), object=content)
    return None


def _store(path: Path, future: Future[Result]) -> None:
    if future.cancelled() or future.exception() or not (sizes := future.result().sizes):
        return
    by_name = [dict(sizes.functions), sorted(sizes.local_functions)]
    header = json.dumps([sizes.total, dict(sizes.groups), sizes.named_sections, *by_name]).encode()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zlib.compress(header + b"\n" + future.result().object, 1))
