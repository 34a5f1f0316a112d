"""Running one compiler within limits of time and memory, and ending its children with it."""

import contextlib
import math
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from es.compiler.job import Failure, FailureKind

_STDERR_BYTES = 8 << 10
# The limit is on CPU time. A compiler that uses none may wait this many times as long.
_STALL_FACTOR = 4
_TICK_SECONDS = 0.5
_ENDING_SIGNALS = {-signal.SIGHUP, -signal.SIGINT, -signal.SIGKILL, -signal.SIGTERM}


@dataclass(frozen=True)
class ResourceLimits:
    """The memory and file size that one compiler may use. They are enforced on Linux only."""

    memory_bytes: int | None = None
    file_bytes: int | None = None


@dataclass
class _Compilers:
    """The compilers that this process is running, and the limits for new ones."""

    limits: ResourceLimits = field(default_factory=ResourceLimits)
    running: set["LimitedProcess"] = field(default_factory=set)
    killed_by_others: int = 0

    def kill(self) -> None:
        for process in list(self.running):
            process.kill()


compilers = _Compilers()


@dataclass(frozen=True)
class Exit:
    """How a compiler ended, and the CPU time that it used."""

    failure: Failure | None
    cpu_seconds: float


class LimitedProcess:
    """A running command in its own process group. Leaving the `with` block ends the group."""

    def __init__(
        self,
        command: Sequence[str],
        directory: Path,
        cpu_seconds: float,
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._limit, self._on_exit = cpu_seconds, on_exit
        self._stderr = directory / "stderr"
        self._killed, self._overdue, self._cpu_seconds = False, False, 0.0
        self._ended = threading.Event()
        with self._stderr.open("wb") as stderr:
            self._process = subprocess.Popen(
                command,
                cwd=directory,
                env={**os.environ, "TMPDIR": str(directory)},
                stdin=subprocess.DEVNULL,
                stdout=stderr,
                stderr=stderr,
                process_group=0,
            )
        compilers.running.add(self)
        self._set_limits()
        threading.Thread(target=self._reap, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> "LimitedProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._ended.wait()

    def wait(self) -> Exit:
        self._ended.wait()
        return Exit(self._failure(), self._cpu_seconds)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._killed = True
            self._kill_group()

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _set_limits(self) -> None:
        if not hasattr(resource, "prlimit"):
            return
        # The CPU limit backs up `_watch`: it holds for children, and if this process dies.
        for kind, value in (
            (resource.RLIMIT_DATA, compilers.limits.memory_bytes),
            (resource.RLIMIT_FSIZE, compilers.limits.file_bytes),
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_CPU, math.ceil(self._limit) + 1),
        ):
            if value is not None:
                with contextlib.suppress(OSError, ValueError):
                    resource.prlimit(self._process.pid, kind, (value, value))

    def _reap(self) -> None:
        _, status, usage = os.wait4(self._process.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self._cpu_seconds = usage.ru_utime + usage.ru_stime
        self._overdue |= self._cpu_seconds >= self._limit
        self._kill_group()
        compilers.running.discard(self)
        if self._process.returncode in _ENDING_SIGNALS and not (self._killed or self._overdue):
            compilers.killed_by_others += 1
        self._on_exit()
        self._ended.set()

    def _watch(self) -> None:
        # Counts idle ticks, not the clock, so that a busy or suspended machine loses no job.
        patience = math.ceil((_STALL_FACTOR * self._limit + 1) / _TICK_SECONDS)
        used = 0.0
        while patience and used < self._limit:
            if self._ended.wait(_TICK_SECONDS):
                return
            before, (used, runnable) = used, _activity(self._process.pid)
            patience -= used <= before and not runnable
        self._overdue = True
        self.kill()

    def _failure(self) -> Failure | None:
        code = self._process.returncode
        if self._overdue:
            return Failure(
                FailureKind.TIMEOUT,
                f"the compiler passed its limit of {self._limit:g} s; raise --request_deadline",
            )
        if code == 0:
            return None
        with self._stderr.open("rb") as file:
            said = file.read(_STDERR_BYTES).decode(errors="replace").strip()
        if code == -signal.SIGKILL or "out of memory" in said or "std::bad_alloc" in said:
            return Failure(FailureKind.OUT_OF_MEMORY, said or "the compiler was killed")
        if (size := compilers.limits.file_bytes) and (
            code == -signal.SIGXFSZ or "File too large" in said
        ):
            said = f"the compiler's output passed the worker's limit of {size} bytes"
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return Failure(FailureKind.COMPILE_ERROR, said or f"the compiler ended with {ending}")


def _activity(pid: int) -> tuple[float, bool]:
    """A process's CPU seconds, and whether it is runnable. Without /proc it seems idle."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"), fields[0] == b"R"
    except (OSError, IndexError):
        return 0.0, False
