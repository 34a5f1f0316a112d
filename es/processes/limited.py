"""Running a tool within limits, and telling a fault of the machine from a failure of the tool."""

import contextlib
import errno
import math
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from es.errors import KilledError
from es.jobs import Failure, FailureKind
from es.machine import FIXES, Folder, machine_error, raise_if_exhausted
from es.processes.sandbox import Sandbox, start_program

_STDERR_BYTES = 8 << 10
# The limit is on CPU time. A compiler that uses none may wait this many times as long.
_STALL_FACTOR = 4
_TICK_SECONDS = 0.5
_SCHEDULER_CLOCK = 2

_KILLING_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU),
)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A folder counts as full if it cannot take a file of this size.
_ROOM_BYTES = 256 << 10
_OUT_OF_MEMORY = re.compile(
    r"^(?:\S+:? ){0,3}(?:out of memory|memory exhausted)|std::bad_alloc|Cannot allocate memory",
    re.MULTILINE,
)
# The dynamic loader's words for a program that could not even start.
_CANNOT_LOAD = {
    "failed to map segment from shared object": errno.ENOMEM,
    f"cannot open shared object file: Error {errno.EMFILE}": errno.EMFILE,
}
# Diagnostics repeat the user's code, in which any words may stand: source lines, and the text
# of an #error or a failed assertion.
_QUOTED_SOURCE = re.compile(
    r"^ *\d* \| .*|^.*:\d+:\d+: (?:warning: |note: |error: (?!.*(?:open|read|writ))).*",
    re.MULTILINE,
)


def raise_machine_fault(
    tool: str, exit_code: int, output: str | bytes, *folders: Folder, runs_tests: bool = False
) -> None:
    """Raises MachineError if the machine spoilt a tool's run, and returns if it did not.

    Call it before a failed run is taken for a result, while the tool's files still exist.
    `exit_code` is negative for a signal, and `folders` are where the tool writes. Do not call it
    for a tool that you killed yourself.

    `runs_tests` is for a command that runs the program being built. A wrong program may crash or
    exhaust memory, so then only a full disk and a signal to the command itself count.
    """
    said = _QUOTED_SOURCE.sub("", os.fsdecode(output))
    numbers = _DISK_ERRORS if runs_tests else FIXES
    number = next((n for n in numbers if os.strerror(n).lower() in said.lower()), None)
    ending = ending_signal(exit_code, said)
    if ending == signal.SIGXFSZ:
        number = errno.EFBIG
    elif not number and not runs_tests:
        number = next((n for words, n in _CANNOT_LOAD.items() if words in said), None)
        if _OUT_OF_MEMORY.search(said):
            number = errno.ENOMEM
        elif ending == signal.SIGBUS and sys.platform == "linux":
            number = errno.ENOSPC  # lld maps its output into memory, and dies without a word.
    for folder in folders:
        require_room(folder)
    if number:
        raise machine_error(number, *folders)
    if runs_tests and (exit_code >= 0 or ending == signal.SIGXCPU):
        return
    if ending in _KILLING_SIGNALS:
        raise KilledError(
            f"Something outside es-inliner ended {tool} with {ending.name}.",
            "If the machine ran out of memory, lower --num_workers. Run the same command again.",
        )


def run_tool(
    command: Sequence[str | Path],
    *folders: Folder,
    sandbox: Sandbox | None = None,
    input: bytes | None = None,
    timeout: float | None = None,
    **options: Any,
) -> "subprocess.CompletedProcess[bytes]":
    """`subprocess.run` with captured output, which raises MachineError for a machine's fault.

    `folders` are where the tool writes.
    """
    options["stdin"] = subprocess.DEVNULL if input is None else subprocess.PIPE
    options["stdout"] = options["stderr"] = subprocess.PIPE
    try:
        with start_program(command, sandbox, **options) as process:
            try:
                printed = process.communicate(input, timeout)
            finally:
                process.kill()
        done = subprocess.CompletedProcess(command, process.returncode, *printed)
    except OSError as error:
        raise_if_exhausted(error, *folders)
        raise
    if done.returncode:
        raise_machine_fault(os.path.basename(command[0]), done.returncode, done.stderr, *folders)
    return done


def ending_signal(exit_code: int, said: str) -> signal.Signals | None:
    """The signal that ended the tool, or that a shell or a driver says ended its child."""
    for number in (*_KILLING_SIGNALS, signal.SIGXFSZ, signal.SIGBUS):
        name = str(signal.strsignal(number)).partition(":")[0]
        reported = (
            rf"unable to execute command: {name}|terminated with signal {number:d} "
            rf"|{name} signal terminated program|\*\*\* \[.*\] {name}"
        )
        if exit_code in (-number, 128 + number) or re.search(reported, said):
            return number
    return None


def require_room(folder: Folder) -> None:
    """Raises MachineError if the folder is full. A tool may not say so, or not in English."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_ROOM_BYTES))  # Zeros would take no room on some file systems.
    except OSError as error:
        if error.errno == errno.ENOSPC or error.errno == errno.EDQUOT:
            raise machine_error(error.errno, folder) from None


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

    def kill(self) -> None:
        for process in list(self.running):
            process.kill()


compilers = _Compilers()


@dataclass(frozen=True)
class Exit:
    """How a compiler ended, the CPU time that it used, and the start of what it printed."""

    failure: Failure | None
    cpu_seconds: float
    output: str = ""


class LimitedProcess:
    """A running command in its own process group. Leaving the `with` block ends the group."""

    waits_for_us = False  # While this is set, an idle command has not stalled.

    def __init__(
        self,
        command: Sequence[str],
        directory: Path,
        cpu_seconds: float,
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._limit, self._on_exit = cpu_seconds, on_exit
        self._directory, self._tool = directory, os.path.basename(command[0])
        self._killed, self._overdue, self._cpu_seconds = False, False, 0.0
        self._ended = threading.Event()
        try:
            with contextlib.ExitStack() as on_error:
                self._output = on_error.enter_context(_output_file(directory))
                self._process = subprocess.Popen(
                    command,
                    cwd=directory,
                    env={**os.environ, "TMPDIR": str(directory)},
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    process_group=0,
                )
                on_error.callback(self._kill_group)
                compilers.running.add(self)
                self._set_limits()
                threading.Thread(target=self._reap, daemon=True).start()
                threading.Thread(target=self._watch, daemon=True).start()
                on_error.pop_all()
        except (OSError, RuntimeError) as error:
            compilers.running.discard(self)
            raise_if_exhausted(error, directory)
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    def __enter__(self) -> "LimitedProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._ended.wait()
        self._output.close()

    def wait(self) -> Exit:
        """Waits for the command. Raises MachineError if the machine made it fail."""
        self._ended.wait()
        start = self._read_output(0)
        return Exit(self._failure(start.strip()), self._cpu_seconds, start)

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
            patience -= used <= before and not runnable and not self.waits_for_us
        self._overdue = True
        self.kill()

    def _read_output(self, offset: int) -> str:
        return os.pread(self._output.fileno(), _STDERR_BYTES, offset).decode(errors="replace")

    def _failure(self, said: str) -> Failure | None:
        code, limits = self._process.returncode, compilers.limits
        if self._overdue:
            return Failure(
                FailureKind.TIMEOUT,
                f"the compiler passed its limit of {self._limit:g} s; raise --request_deadline",
            )
        if code == 0:
            return None
        # The cause may come after pages of warnings.
        length = os.fstat(self._output.fileno()).st_size
        both_ends = f"{said}\n{self._read_output(max(length - _STDERR_BYTES, 0))}"
        # A limit that a worker sets is the same for every job, so passing it is a result.
        if limits.memory_bytes and _OUT_OF_MEMORY.search(both_ends):
            return Failure(FailureKind.OUT_OF_MEMORY, said)
        if limits.file_bytes and (code == -signal.SIGXFSZ or os.strerror(errno.EFBIG) in both_ends):
            said = f"the compiler's output passed the worker's limit of {limits.file_bytes} bytes"
        elif not self._killed:
            raise_machine_fault(self._tool, code, both_ends, self._directory)
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return Failure(FailureKind.COMPILE_ERROR, said or f"the compiler ended with {ending}")


def _output_file(directory: Path) -> IO[bytes]:
    """A file for what a tool prints, in memory if possible, so that a full disk can be reported."""
    with contextlib.suppress(AttributeError, OSError):
        return os.fdopen(os.memfd_create("output"), "w+b")
    return tempfile.TemporaryFile(dir=directory)


def _activity(pid: int) -> tuple[float, bool]:
    """A process's CPU seconds, and whether it is runnable, which only /proc shows."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"), fields[0] == b"R"
    except (OSError, IndexError):
        if sys.platform == "linux":  # Landlock hides /proc, but each process has a CPU clock.
            with contextlib.suppress(OSError):
                return time.clock_gettime(~pid << 3 | _SCHEDULER_CLOCK), False
        return 0.0, False
