"""A helper process that runs one job at a time.

Answering questions holds Python's lock, so each compiler gets a process of its own. The helper
outlives a killed parent just long enough to end its compiler and remove its files.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from es.compiler.job import Job, Result
from es.compiler.process import kill_running
from es.compiler.toolchain import Toolchain
from es.errors import EsError

_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class SlotLostError(EsError):
    """The helper ended before it gave a result."""


class Slot:
    def __init__(self, toolchain: Toolchain, scratch: Path | None = None) -> None:
        self._setting = (toolchain, scratch)
        self._connection, theirs = Pipe()
        package_root = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as slot; slot.serve()"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, package_root, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ONE_THREAD},
                start_new_session=True,
            )

    def run(self, job: Job) -> Result:
        try:
            self._connection.send((job, *self._setting))
            reply: Result | OSError = self._connection.recv()
        except (EOFError, OSError):
            raise SlotLostError("A compile helper ended unexpectedly.") from None
        if isinstance(reply, OSError):
            raise EsError(f"Cannot run a compile: {reply}. Mend that, and run the command again.")
        return reply

    def abort(self) -> None:
        """Ends the running job and the helper. Safe from any thread."""
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> None:
        self.abort()
        self._connection.close()
        self._process.wait()


def serve() -> None:
    from es.compiler.execute import execute  # Only the helper needs NumPy.

    connection = Connection(int(sys.argv[2]))
    busy, orphaned = threading.Lock(), threading.Event()

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        orphaned.set()
        while not busy.acquire(blocking=False):
            kill_running()
            time.sleep(0.01)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            reply: Result | OSError
            with busy:
                try:
                    reply = execute(*request)
                except OSError as error:
                    reply = error
            if orphaned.is_set():
                return
            connection.send(reply)
