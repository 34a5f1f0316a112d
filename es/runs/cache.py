"""A cache on disk of the results of compiles and links, so that no known job runs again."""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

from es.binaries.assembly import assembly_reads_files
from es.compilers.clang.plugin.build import SWITCH as PLUGIN_SWITCH
from es.compilers.clang.toolchain import Toolchain, is_script
from es.distributed.pool import Pool
from es.distributed.proto import worker_pb2 as pb
from es.distributed.slot import PACKAGE
from es.distributed.wire import decode_result, encode_result
from es.errors import InputError
from es.files import cache_directory
from es.jobs import Blob, Job, LinkJob, Result
from es.policy.file import policy_to_json

SIZE_VARIABLE = "ES_INLINER_CACHE_MB"
_DEFAULT_MB = 2048
_BLOCK_BYTES = 4096
_SLACK = 0.1  # The share of the limit that is written between two looks at the folder.


def with_cache(pool: Pool, toolchain: Toolchain) -> Pool:
    """The pool behind the user's cache, unless that is off. A script may hide any compiler."""
    megabytes = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_MB)
    if not megabytes.isdecimal():
        cause = f"{SIZE_VARIABLE} is {megabytes!r}."
        raise InputError(cause, "Give a number of megabytes, or 0 for no cache.")
    if not int(megabytes) or is_script(toolchain.clang) or isinstance(pool, ResultCache):
        return pool
    return ResultCache(pool, toolchain, cache_directory() / "results", int(megabytes) << 20)


class ResultCache(Pool):
    """A pool in front of another. It keeps successes only, and drops the least recently used."""

    def __init__(self, pool: Pool, toolchain: Toolchain, directory: Path, max_bytes: int) -> None:
        self._pool, self._directory, self._max_bytes = pool, directory, max_bytes
        self._tools = [toolchain.identity, _own_code(), os.environ.get(PLUGIN_SWITCH)]
        self._lock, self._room = threading.Lock(), 0.0

    @property
    def slots(self) -> int:
        return self._pool.slots

    def close(self) -> None:
        self._pool.close()

    def submit(self, job: Job) -> Future[Result]:
        # A network's weights seldom come twice, and training would fill the cache with them.
        has_weights = job.policy.network or job.policy.allocators
        if has_weights or job.replay is not None or _reads_files(job.module):
            return self._pool.submit(job)
        made_for = job.policy.trained_on and replace(job.policy.trained_on, corpora=())
        policy = policy_to_json(replace(job.policy, trained_on=made_for))
        inputs = [[blob.digest for blob in job.inputs], list(_files_named_by(job))]
        key = [inputs, job.flags, policy, job.outputs.value, job.source, job.kind, job.problem]
        return self._answer(key, partial(self._pool.submit, job))

    def submit_link(self, job: LinkJob) -> Future[Result]:
        if any(map(_reads_files, job.inputs)):
            return self._pool.submit_link(job)
        files = [(name, blob.digest) for name, blob in job.files]
        key = [job.linker, job.arguments, files, job.saves_objects, job.remark_passes]
        return self._answer(key, partial(self._pool.submit_link, job))

    def _answer(self, key: object, submit: Callable[[], Future[Result]]) -> Future[Result]:
        path = self._directory / hashlib.sha256(json.dumps([self._tools, key]).encode()).hexdigest()
        # zlib's checksum turns a half-written entry into a miss.
        with contextlib.suppress(OSError, zlib.error):
            result = decode_result(pb.Result.FromString(zlib.decompress(path.read_bytes())))
            os.utime(path)
            known: Future[Result] = Future()
            known.set_result(replace(result, cpu_seconds=0.0, spared_seconds=result.cpu_seconds))
            return known
        future = submit()
        future.add_done_callback(partial(self._store, path))
        return future

    def _store(self, path: Path, done: Future[Result]) -> None:
        if done.cancelled() or done.exception() or done.result().failure:
            return
        content = zlib.compress(encode_result(done.result()).SerializeToString(), 1)
        with self._lock, contextlib.suppress(OSError):
            if _footprint(len(content)) > _SLACK * self._max_bytes:
                return
            self._directory.mkdir(parents=True, exist_ok=True)
            if _footprint(len(content)) > self._room:
                self._make_room()
            self._room -= _footprint(len(content))
            path.write_bytes(content)

    def _make_room(self) -> None:
        """Looks at the folder itself, since other commands write there too."""
        entries = []
        for path in self._directory.iterdir():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, _footprint(status.st_size), path))
        self._room, held = _SLACK * self._max_bytes, 0
        for _, size, path in sorted(entries, reverse=True):
            held += size
            if held + self._room > self._max_bytes:
                path.unlink(missing_ok=True)


def _footprint(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


@cache
def _own_code() -> str:
    """A digest of the code that turns a job into a result."""
    folders = (PACKAGE / name for name in ("compiler", "policy"))
    sources = (path for folder in folders for path in folder.rglob("*") if path.suffix != ".pyc")
    contents = (path.read_bytes() for path in sorted(sources) if path.is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()


@lru_cache(maxsize=1 << 16)
def _reads_files(blob: Blob) -> bool:
    try:
        return assembly_reads_files(blob.path.read_bytes())
    except OSError:
        return True  # The pool says what is wrong.


def _files_named_by(job: Job) -> Iterator[tuple[int, int]]:
    """The size and time of each file that a flag names, such as a profile."""
    for flag in job.flags:
        if "/" in flag and os.path.isfile(path := flag[flag.index("/") :]):
            yield os.path.getsize(path), os.stat(path).st_mtime_ns
