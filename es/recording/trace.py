"""Running a command, and stopping each program that it starts for a look.

Linux's ptrace stops a process when it executes a program and when it ends, and never in between,
so the build runs at its usual speed. Programs are seen however the build names them.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from es.errors import EsError
from es.processes.watchdog import watched_tree

_CONTINUE, _SEIZE, _LISTEN = 7, 0x4206, 0x4208
_FOLLOW_FORKS_THREADS_AND_EXECS = 0x1E
_EVENT_EXEC, _EVENT_STOP = 4, 128
# __WALL and __WNOTHREAD: every process that this thread traces, and no child of another thread.
_OUR_TRACEES = 0x40000000 | 0x20000000
_ENDED = (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED)
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_GRACE_SECONDS = 3
# Holds the command back until it is traced. A shell would drop variables with unusual names.
# Python changes its own locale and signals as it starts, so the command gets the original ones.
_GATE = """
import _signal, os, sys
gate, *words = sys.argv[1:]
if os.read(int(gate), 1):
    os.close(int(gate))
    with open("/proc/self/environ", "rb") as file:
        pairs = [each.partition(b"=")[::2] for each in file.read().split(b"\\0")]
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    os.execvpe(words[0], words, {name: value for name, value in pairs if name})
"""
_WITHOUT_TRACING = "es_corpus and es_tune do without it; see docs/shrink.md."


@dataclass(frozen=True, eq=False)
class Process:
    """A program of the build, as it was when it started."""

    executable: str  # With symbolic links resolved. For a script, it is the interpreter.
    words: Sequence[str]
    directory: str
    environment: Mapping[str, str]
    parent: "Process | None"  # The program that started it, or that it replaced.
    pid: int = 0
    streams: tuple[str, str] = ("", "")  # The path or the pipe of its standard input and output.


class Observer(Protocol):
    """Is told of each program. The program, or its parent, waits until the call returns."""

    def started(self, process: Process) -> None: ...

    def ended(self, process: Process, succeeded: bool) -> None: ...


def trace(command: Sequence[str], observer: Observer) -> int:
    """Returns the command's exit code. All that it prints goes to standard error."""
    if sys.platform != "linux":
        raise EsError("Watching a build needs Linux.", _WITHOUT_TRACING)
    tracer = _Tracer(command, observer)
    # When this thread ends, the kernel lets go of any server that the build left running.
    threading.Thread(target=tracer.run, daemon=True).start()
    try:
        tracer.done.wait()
    except BaseException:
        tracer.send(signal.SIGTERM)  # Make then deletes the files that it had half written.
        if not tracer.done.wait(_GRACE_SECONDS):
            tracer.send(signal.SIGKILL)
        raise
    if tracer.error:
        raise tracer.error
    return tracer.exit_code


class _Tracer:
    def __init__(self, command: Sequence[str], observer: Observer) -> None:
        self._command, self._observer = command, observer
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._libc.ptrace.argtypes = [ctypes.c_long] * 4
        self._running: dict[int, Process] = {}
        self._traced: set[int] = set()
        self._ending_signal = 0
        self.done = threading.Event()
        self.error: Exception | None = None
        self.exit_code = 0

    def run(self) -> None:
        try:
            build = self._start()
            with watched_tree(build.pid):
                while build.pid in self._traced or (self._ending_signal and self._traced):
                    self._next_event(build)
        except Exception as error:
            self.error = error
            self.send(signal.SIGTERM)
        finally:
            self.done.set()

    def send(self, number: int) -> None:
        self._ending_signal = number
        for pid in list(self._traced):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def _start(self) -> "subprocess.Popen[bytes]":
        theirs, ours = os.pipe()
        with open(theirs, "rb"), open(ours, "wb") as gate:
            python = [sys.executable, "-I", "-S", "-c", _GATE, str(theirs)]
            build = subprocess.Popen([*python, *self._command], stdout=2, pass_fds=[theirs])
            if self._libc.ptrace(_SEIZE, build.pid, 0, _FOLLOW_FORKS_THREADS_AND_EXECS):
                reason = os.strerror(ctypes.get_errno())
                gate.close()
                build.wait()
                raise EsError(
                    f"Watching the build needs ptrace, which this system refuses ({reason}).",
                    "Run outside any debugger, or give the container --cap-add=SYS_PTRACE. "
                    + _WITHOUT_TRACING,
                )
            self._traced.add(build.pid)
            gate.write(b"\n")
        return build

    def _next_event(self, build: "subprocess.Popen[bytes]") -> None:
        # A parent learns of an exit only once it is collected here, so first only look.
        seen = os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOWAIT | _OUR_TRACEES)
        assert seen
        if seen.si_code in _ENDED and (process := self._running.pop(seen.si_pid, None)):
            self._observer.ended(process, seen.si_code == os.CLD_EXITED and not seen.si_status)
        pid, status = os.waitpid(seen.si_pid, _OUR_TRACEES)
        if os.WIFSTOPPED(status):
            self._resume(pid, event=status >> 16, number=os.WSTOPSIG(status))
            return
        self._traced.discard(pid)
        if pid == build.pid:
            self.exit_code = build.returncode = os.waitstatus_to_exitcode(status)

    def _resume(self, pid: int, event: int, number: int) -> None:
        self._traced.add(pid)
        process = self._describe(pid) if event == _EVENT_EXEC else None
        if process and _GATE not in process.words:  # Tracing may begin before the gate has.
            self._running[pid] = process
            self._observer.started(process)
        if event == _EVENT_STOP and number in _JOB_CONTROL:
            self._libc.ptrace(_LISTEN, pid, 0, 0)
        else:
            self._libc.ptrace(_CONTINUE, pid, 0, 0 if event else number)

    def _describe(self, pid: int) -> Process | None:
        """None for a process that has been killed, or whose program we may not read."""
        folder = Path(f"/proc/{pid}")
        try:
            words, variables = (
                os.fsdecode((folder / name).read_bytes()).split("\0")[:-1]
                for name in ("cmdline", "environ")
            )
            executable, directory = os.readlink(folder / "exe"), os.readlink(folder / "cwd")
        except OSError:
            return None
        return Process(
            executable,
            words or [executable],
            directory,
            dict(variable.partition("=")[::2] for variable in variables),
            self._program_of(pid),
            pid,
            (_opened(folder, 0), _opened(folder, 1)),
        )

    def _program_of(self, pid: int) -> Process | None:
        """A process that has only forked, such as a subshell, runs the program of its parent."""
        with contextlib.suppress(OSError):
            while pid in self._traced and pid not in self._running:
                pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        return self._running.get(pid)


def _opened(process_folder: Path, descriptor: int) -> str:
    try:
        return os.readlink(process_folder / "fd" / str(descriptor))
    except OSError:
        return "closed"
