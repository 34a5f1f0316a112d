"""Ending a command's processes and removing its files, even if this process is killed outright.

A watchdog is a shell that waits on a pipe from us. The pipe closes when we die, however we die.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import psutil

_GRACE_SECONDS = 1
_POLL_SECONDS = 0.01


def end_session(leader: int, grace_seconds: float = _GRACE_SECONDS) -> None:
    """Ends every process of a session. SIGTERM comes first, so that they can remove their files.

    A process group would not do, since `timeout` and some build tools start groups of their own.
    """
    deadline = time.monotonic() + grace_seconds
    signalled: set[tuple[int, int]] = set()
    while members := _members(leader):
        number = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
        new = {(pid, number) for pid in members} - signalled
        if not new and number == signal.SIGKILL:
            return
        for pid, _ in sorted(new):
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        signalled |= new
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def watched_session(
    words: Sequence[str],
    directory: Path | None = None,
    start: Callable[..., "subprocess.Popen[bytes]"] = subprocess.Popen,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a command that prints into pipes. It and its children end with the `with` block."""
    script = 'read leader; read _; exec "$@" "$leader"'
    with (
        _watchdog(script, sys.executable, "-P", __file__, "session") as pipe,
        start(
            words,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        try:
            os.write(pipe, b"%d\n" % process.pid)
            yield process
        finally:
            end_session(process.pid)


@contextlib.contextmanager
def watched_tree(pid: int) -> Iterator[None]:
    """If we die within the block, sends SIGTERM to a process and its descendants.

    It is for a command that shares our session, so that it keeps the terminal.
    """
    with _watchdog('read _; exec "$@"', sys.executable, "-P", __file__, "tree", str(pid)):
        yield


@contextlib.contextmanager
def watched_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder, which goes with the `with` block or soon after this process dies."""
    folder = tempfile.TemporaryDirectory(prefix=prefix)
    # It waits until the commands that write there have been ended.
    script = f'read _; sleep {2 * _GRACE_SECONDS}; rm -rf -- "$1"'
    with folder, _watchdog(script, folder.name):
        yield Path(folder.name)


@contextlib.contextmanager
def watched_workplace(prefix: str) -> Iterator[tuple[Path, Callable[[Iterable[int]], None]]]:
    """A temporary folder, and a function that is told which process groups now work there.

    If we die within the block, those groups are killed and the folder goes.
    """
    script = (
        'while read line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups; '
        'sleep 0.2; rm -rf -- "$1"'
    )
    with tempfile.TemporaryDirectory(prefix=prefix) as name, _watchdog(script, name) as pipe:

        def watch(groups: Iterable[int]) -> None:
            with contextlib.suppress(BrokenPipeError):
                os.write(pipe, " ".join(f"-{group}" for group in groups).encode() + b"\n")

        yield Path(name), watch


@contextlib.contextmanager
def _watchdog(script: str, *arguments: str) -> Iterator[int]:
    """Runs a shell script whose input ends only if we die within the block. Yields that pipe."""
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "es-watchdog", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        try:
            yield shell.stdin.fileno()
        finally:
            shell.kill()


def _members(leader: int) -> list[int]:
    found = []
    try:
        pids = psutil.pids()
    except (OSError, IndexError):  # Without /proc, only the leader's own group can be reached.
        with contextlib.suppress(OSError):
            os.killpg(leader, 0)
            return [-leader]
        return []
    for pid in filter(None, pids):
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def _end_tree(pid: int) -> None:
    root = psutil.Process(pid)
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            process.terminate()


if __name__ == "__main__":
    (end_session if sys.argv[1] == "session" else _end_tree)(int(sys.argv[2]))
