"""The process behind a slot.

Its parent holds the other end of its stdin. When that closes, even through SIGKILL, the helper
ends its compiler, removes its files and exits.
"""

import contextlib
import copyreg
import os
import shutil
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from es.compilers.base import Compiler
from es.errors import EsError, KilledError
from es.jobs import FailureKind, Job, LinkJob, Result
from es.linkers.execute import execute_link
from es.machine import raise_if_exhausted
from es.processes.limited import compilers


def serve() -> None:
    connection, scratch = Connection(int(sys.argv[2])), Path(sys.argv[3])
    os.nice(int(sys.argv[4]))
    tempfile.tempdir = str(scratch)
    # Some Pythons pickle an enum through `getattr`, which the parent will not call.
    copyreg.pickle(FailureKind, lambda kind: (FailureKind, (kind.value,)))
    busy, orphaned = threading.Lock(), threading.Event()

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        orphaned.set()
        while not busy.acquire(blocking=False):
            compilers.kill()
            time.sleep(0.01)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    watcher = threading.Thread(target=end_with_parent, daemon=True)
    watcher.start()
    with contextlib.suppress(EOFError, OSError):
        while not orphaned.is_set():
            job, toolchain, compilers.limits = connection.recv()
            with busy:
                reply = _reply(job, toolchain, scratch)
            connection.send(reply)
    watcher.join()


def _reply(job: Job | LinkJob, toolchain: Compiler, scratch: Path) -> Result | str:
    """The result, or what is wrong with this machine."""

    def run() -> Result:
        if isinstance(job, LinkJob):
            return execute_link(job, toolchain.tool("ld.lld"), scratch)
        if all(job.compiler != each.name for each in toolchain.members):
            raise EsError(f"A job for {job.compiler} reached a pool that runs {toolchain.name}.")
        return toolchain.execute(job, scratch)

    try:
        try:
            # One kill may be an accident, or the work of a neighbour that has since freed memory.
            with contextlib.suppress(KilledError):
                return run()
            return run()
        except (OSError, MemoryError) as error:
            raise_if_exhausted(error, scratch)
            return f"{error}. Mend that, and run the same command again."
    except EsError as error:
        return str(error)
