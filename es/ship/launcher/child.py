"""Running the compiler so that it seems to be es_cc itself, and never outlives it."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NoReturn, Self, TextIO

from es.compilers.gnu_driver import Command, printed_jobs
from es.ship.launcher.own_process import cannot_run

_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_GRACE_SECONDS = 2
# Waits for its input to close, which happens however es_cc ends. A clang whose policy is gone
# would otherwise spin on the empty channel for good.
_WATCHDOG = 'trap "" HUP INT QUIT TERM; read -r _; kill -TERM 0; rm -rf "$1"'


def die_of(number: int) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)


def exit_code(status: int) -> int:
    """What es_cc returns for a child's status. If a signal ended the child, it ends es_cc too."""
    if status - 128 in (*_FORWARDED, signal.SIGKILL, signal.SIGPIPE):  # As a shell reports it.
        die_of(status - 128)
    return die_of(-status) if status < 0 else status


def driver_jobs(command: Command) -> list[list[str]]:
    """The programs that the driver would run for the command; none if it refuses it."""
    words = command.with_flags(["-###"])
    try:
        asked = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise cannot_run(command.compiler, error) from None
    return printed_jobs(os.fsdecode(asked.stderr))


def shows_colour() -> bool:
    """Whether clang would colour its messages, if they were not held back."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return os.isatty(2) and not plain


def show(stream: TextIO | None, data: bytes) -> None:
    """`stream` is None where the build has closed it."""
    if stream and data:
        stream.buffer.write(data)
        stream.flush()


class Workspace:
    """A private folder and a process group for one command. Both end with the `with` block.

    Some flags copy the command line into the object, so the folder's name is not random.
    """

    def __init__(self, command: Command) -> None:
        key = repr((command.invocation.sources, command.invocation.output or None))
        self._stem = f"es_cc-{zlib.crc32(os.fsencode(key)):08x}"
        self._signal = 0

    def __enter__(self) -> Self:
        self.path = _new_folder(self._stem)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "es_cc", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._handlers = {
            number: signal.signal(number, self._forward)
            for number in _FORWARDED
            if signal.getsignal(number) != signal.SIG_IGN
        }
        # Children inherit an ignored signal but not a handler, and SIGTERM must end them.
        if signal.SIGTERM not in self._handlers:
            self._handlers[signal.SIGTERM] = signal.signal(signal.SIGTERM, lambda *_: None)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            show(sys.stderr, (self.path / "warnings").read_bytes())  # The script leaves them there.
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        shutil.rmtree(self.path, ignore_errors=True)
        with self._watchdog:
            self._watchdog.kill()
        if self._signal:
            die_of(self._signal)

    def start(
        self,
        words: Sequence[str],
        environment: Mapping[str, str] | None = None,
        hold_output: bool = False,
        on_exit: Callable[[], None] = lambda: None,
    ) -> "Child":
        """With `hold_output`, nothing is shown before `release_output`."""
        if self._signal:
            raise KeyboardInterrupt
        with contextlib.ExitStack() as files:
            stdout, stderr = (
                files.enter_context((self.path / name).open("wb")) if hold_output else None
                for name in ("stdout", "stderr")
            )
            try:
                process = subprocess.Popen(
                    words,
                    env={**os.environ, **(environment or {})},
                    stdout=stdout,
                    stderr=stderr,
                    close_fds=False,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise cannot_run(words[0], error) from None
        if self._signal:
            process.send_signal(self._signal)
        return Child(process, self, on_exit)

    def release_output(self) -> None:
        """Shows what the last command wrote."""
        show(sys.stdout, (self.path / "stdout").read_bytes())
        show(sys.stderr, (self.path / "stderr").read_bytes())

    def signal_all(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, number)

    def _forward(self, number: int, _: object) -> None:
        self._signal = number
        self.signal_all(number)


class Child(contextlib.AbstractContextManager["Child"]):
    """A command that es_cc started. Leaving the `with` block ends it, if it still runs."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", workspace: Workspace, on_exit: Callable[[], None]
    ) -> None:
        self._process, self._workspace = process, workspace

        def reap() -> None:
            # Signals must interrupt the main thread, which is the one that handles them.
            signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
            process.wait()
            on_exit()

        self._reaper = threading.Thread(target=reap, daemon=True)
        self._reaper.start()

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            self._workspace.signal_all(signal.SIGTERM)
            self._reaper.join(_GRACE_SECONDS)
            self._process.kill()
        self.wait()

    def wait(self) -> int:
        self._reaper.join()
        return self._process.returncode


def _new_folder(stem: str) -> Path:
    chosen = os.environ.get("TMPDIR", "")
    # ccache splits its settings at these characters.
    usable = os.access(chosen, os.W_OK) and not {" ", ":"} & set(os.path.abspath(chosen))
    parent = Path(chosen if usable else "/tmp").absolute()
    for attempt in count():
        with contextlib.suppress(FileExistsError):
            (parent / f"{stem}-{attempt}").mkdir(mode=0o700)
            break
    return parent / f"{stem}-{attempt}"
