"""Running one compiler within limits, so that neither it nor its children can outstay them."""

import contextlib
import math
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compiler.job import Failure, FailureKind

_STDERR_BYTES = 8 << 10
# The limit is on CPU time. This many times as much wall time ends a compiler that only waits.
_STALL_FACTOR = 4
_TICK_SECONDS = 0.5

_running_groups: set[int] = set()


@dataclass(frozen=True)
class Exit:
    failure: Failure | None
    cpu_seconds: float


def kill_running() -> None:
    """Ends every compiler that this process has started."""
    for group in list(_running_groups):
        _kill_group(group)


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


class LimitedProcess:
    """A command in a process group of its own. Leaving the `with` block ends all of it."""

    def __init__(
        self,
        command: Sequence[str],
        directory: Path,
        cpu_seconds: float,
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._limit, self._on_exit = cpu_seconds, on_exit
        self._stderr = directory / "stderr"
        self._stalled, self._cpu_seconds = False, 0.0
        self._ended = threading.Event()
        with self._stderr.open("wb") as stderr:
            self._process = subprocess.Popen(
                command,
                cwd=directory,
                env={**os.environ, "TMPDIR": str(directory)},
                stdin=subprocess.DEVNULL,
                stdout=stderr,
                stderr=stderr,
                start_new_session=True,
            )
        _running_groups.add(self._process.pid)
        if hasattr(resource, "prlimit"):
            whole = math.ceil(cpu_seconds)
            with contextlib.suppress(OSError, ValueError):
                resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
                resource.prlimit(self._process.pid, resource.RLIMIT_CPU, (whole, whole + 1))
        threading.Thread(target=self._reap, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> "LimitedProcess":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended.is_set():
            _kill_group(self._process.pid)
        self._ended.wait()

    def wait(self) -> Exit:
        self._ended.wait()
        return Exit(self._failure(), self._cpu_seconds)

    def _reap(self) -> None:
        _, status, usage = os.wait4(self._process.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self._cpu_seconds = usage.ru_utime + usage.ru_stime
        _kill_group(self._process.pid)
        _running_groups.discard(self._process.pid)
        self._on_exit()
        self._ended.set()

    def _watch(self) -> None:
        # Counts ticks rather than reading a clock, so that a suspended machine loses no job.
        for _ in range(math.ceil((_STALL_FACTOR * self._limit + 1) / _TICK_SECONDS)):
            if self._ended.wait(_TICK_SECONDS):
                return
        self._stalled = True
        _kill_group(self._process.pid)

    def _failure(self) -> Failure | None:
        code = self._process.returncode
        if code == 0:
            return None
        if self._stalled or code == -signal.SIGXCPU or self._cpu_seconds >= self._limit:
            return Failure(
                FailureKind.TIMEOUT,
                f"the compiler passed its limit of {self._limit:g} s; raise --request_deadline",
            )
        with self._stderr.open("rb") as file:
            said = file.read(_STDERR_BYTES).decode(errors="replace").strip()
        if code == -signal.SIGKILL or "out of memory" in said or "std::bad_alloc" in said:
            return Failure(FailureKind.OUT_OF_MEMORY, said or "the compiler was killed")
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return Failure(FailureKind.COMPILE_ERROR, said or f"the compiler ended with {ending}")
