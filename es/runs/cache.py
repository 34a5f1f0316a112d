"""A cache on disk of the results of compiles and links, so that no known job runs again."""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import fields, replace
from functools import cache, lru_cache, partial
from pathlib import Path

from es.compilers.base import Compiler
from es.distributed.pool import Pool
from es.distributed.proto import worker_pb2 as pb
from es.distributed.slot import PACKAGE
from es.distributed.wire import decode_result, encode_result
from es.errors import InputError
from es.files import cache_directory, close_private_cache, make_private_folder
from es.jobs import Blob, Job, LinkJob, Result, RewardJob
from es.policy.file import policy_to_json
from es.processes.programs import is_script

SIZE_VARIABLE = "ES_INLINER_CACHE_MB"
_DEFAULT_MB = 2048
_BLOCK_BYTES = 4096
_SLACK = 0.1  # The share of the limit that is written between two looks at the folder.


def with_cache(pool: Pool, toolchain: Compiler, for_sweep: bool = False) -> Pool:
    """The pool behind the user's cache, unless that is off. A script may hide any compiler."""
    megabytes = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_MB)
    if not megabytes.isdecimal():
        cause = f"{SIZE_VARIABLE} is {megabytes!r}."
        raise InputError(cause, "Give a number of megabytes, or 0 for no cache.")
    is_hidden = any(is_script(each.path) for each in toolchain.members)
    if not int(megabytes) or is_hidden or isinstance(pool, ResultCache):
        return pool
    close_private_cache()
    folder = cache_directory() / "results"
    return ResultCache(pool, toolchain, folder, int(megabytes) << 20, for_sweep)


class ResultCache(Pool):
    """A pool in front of another. It keeps successes only, and drops the least recently used.

    A sweep's trials begin alike, and may run at once. So `for_sweep` also keeps compiles under a
    network, and lets a job wait for an equal one that is running. Cancelling then stops nothing.
    """

    def __init__(
        self,
        pool: Pool,
        toolchain: Compiler,
        directory: Path,
        max_bytes: int,
        for_sweep: bool = False,
    ) -> None:
        self._pool, self._directory, self._max_bytes = pool, directory, max_bytes
        self._toolchain, self._for_sweep = toolchain, for_sweep
        self._running: dict[Path, Future[Result]] = {}
        self._starting = threading.Lock()
        self._tools = [toolchain.identity, _own_code(), *map(os.environ.get, toolchain.variables)]
        self._lock = threading.Lock()
        # It grows by a byte for each block that any command stores under this limit. Without it,
        # each command would have to look at the whole folder, which takes seconds once it is full.
        self._tally = directory.with_name(f"{directory.name}-tally-{max_bytes}")

    @property
    def slots(self) -> int:
        return self._pool.slots

    def close(self) -> None:
        self._pool.close()

    def submit(self, job: Job) -> Future[Result]:
        # A network's weights seldom come twice, and training would fill the cache with them.
        is_training = job.policy.network or job.policy.allocators or job.replay is not None
        if (is_training and not self._for_sweep) or _reads_files(self._toolchain, job.module):
            return self._pool.submit(job)
        return self._answer(_compile_key(job), partial(self._pool.submit, job))

    def submit_rewards(self, job: RewardJob) -> Future[Result]:
        return super().submit_rewards(job) if self._for_sweep else self._pool.submit_rewards(job)

    def submit_link(self, job: LinkJob) -> Future[Result]:
        if any(_reads_files(self._toolchain, blob) for blob in job.inputs):
            return self._pool.submit_link(job)
        files = [(name, blob.digest) for name, blob in job.files]
        key = [job.linker, job.arguments, files, job.saves_objects, job.remark_passes]
        return self._answer(key, partial(self._pool.submit_link, job))

    def _answer(self, key: object, submit: Callable[[], Future[Result]]) -> Future[Result]:
        path = self._directory / hashlib.sha256(json.dumps([self._tools, key]).encode()).hexdigest()
        if not self._for_sweep:
            return self._stored(path) or self._started(path, submit)
        with self._starting:
            running = self._running.get(path)
            shared = running or self._stored(path) or self._started(path, submit)
            if not running:
                self._running[path] = shared
                shared.add_done_callback(lambda _: self._running.pop(path))
        own: Future[Result] = Future()
        shared.add_done_callback(partial(_pass_on, own, bool(running)))
        return own

    def _stored(self, path: Path) -> Future[Result] | None:
        try:
            result = decode_result(pb.Result.FromString(zlib.decompress(path.read_bytes())))
            os.utime(path)
        except (OSError, zlib.error):  # zlib's checksum turns a half-written entry into a miss.
            return None
        known: Future[Result] = Future()
        known.set_result(_as_cached(result))
        return known

    def _started(self, path: Path, submit: Callable[[], Future[Result]]) -> Future[Result]:
        future = submit()
        future.add_done_callback(partial(self._store, path))
        return future

    def _store(self, path: Path, done: Future[Result]) -> None:
        if done.cancelled() or done.exception() or done.result().failure:
            return
        content = zlib.compress(encode_result(done.result()).SerializeToString(), 1)
        with self._lock, contextlib.suppress(OSError):
            size, slack = _footprint(len(content)), _SLACK * self._max_bytes
            if size > slack:
                return
            make_private_folder(self._directory)
            if not self._tally.exists() or self._tally.stat().st_size * _BLOCK_BYTES + size > slack:
                self._make_room()
            with self._tally.open("ab") as tally:
                tally.write(bytes(size // _BLOCK_BYTES))
            path.write_bytes(content)

    def _make_room(self) -> None:
        """Looks at the folder itself, since other commands write there too."""
        entries = []
        for path in self._directory.iterdir():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, _footprint(status.st_size), path))
        room, held = _SLACK * self._max_bytes, 0
        for _, size, path in sorted(entries, reverse=True):
            held += size
            if held + room > self._max_bytes:
                path.unlink(missing_ok=True)
        self._tally.write_bytes(b"")


def _compile_key(job: Job) -> object:
    made_for = job.policy.trained_on and replace(job.policy.trained_on, corpora=())
    policy = policy_to_json(replace(job.policy, network=None, trained_on=made_for))
    if network := job.policy.network:
        # Printing the weights would take longer than all the rest.
        form = [getattr(network, each.name) for each in fields(network) if each.name != "weights"]
        policy["network"] = [ascii(form), hashlib.sha256(network.weights).hexdigest()]
    inputs = [[blob.digest for blob in job.inputs], list(_files_named_by(job))]
    questions = [job.problem, repr(job.replay), job.sampling_seed]
    return [job.compiler, inputs, job.flags, policy, job.outputs.value, job.source, questions]


def _as_cached(result: Result) -> Result:
    return replace(result, cpu_seconds=0.0, spared_seconds=result.cpu_seconds)


def _pass_on(own: Future[Result], is_repeat: bool, done: Future[Result]) -> None:
    with contextlib.suppress(InvalidStateError):  # The caller has cancelled.
        if done.cancelled():
            own.cancel()
        elif error := done.exception():
            own.set_exception(error)
        else:
            own.set_result(_as_cached(done.result()) if is_repeat else done.result())


def _footprint(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


@cache
def _own_code() -> str:
    """A digest of the package's code, any of which may help to turn a job into a result."""
    sources = (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".cpp", ".h", ".toml"))
    contents = (path.read_bytes() for path in sorted(sources) if path.is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()


@lru_cache(maxsize=1 << 16)
def _reads_files(toolchain: Compiler, blob: Blob) -> bool:
    try:
        return toolchain.reads_files(blob.path.read_bytes())
    except OSError:
        return True  # The pool says what is wrong.


def _files_named_by(job: Job) -> Iterator[tuple[int, int]]:
    """The size and time of each file that a flag names, such as a profile."""
    for flag in job.flags:
        if "/" in flag and os.path.isfile(path := flag[flag.index("/") :]):
            yield os.path.getsize(path), os.stat(path).st_mtime_ns
