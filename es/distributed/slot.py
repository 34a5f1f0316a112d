"""A place where one job runs at a time: a helper process, started when first needed.

Answering questions holds Python's lock, so each compiler gets a process of its own.
"""

import contextlib
import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from es.compilers.base import Compiler
from es.errors import EsError, MachineError
from es.jobs import AnyJob, Result, RewardJob
from es.machine import raise_if_exhausted
from es.processes.limited import ResourceLimits
from es.processes.sandbox import Sandbox, start_program
from es.processes.watchdog import end_session

PACKAGE = Path(__file__).parents[1]
SANDBOX_SCRATCH = "/scratch"

_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_START = "import sys; sys.path.append(sys.argv[1]); import es.distributed.helper as h; h.serve()"
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 10


class AbandonedError(EsError):
    """The end of a job whose result nobody wants any more."""


@dataclass(frozen=True)
class Confinement:
    """The limits on a slot's jobs. By default they run as the user's own commands do."""

    limits: ResourceLimits = field(default_factory=ResourceLimits)
    niceness: int = 0
    scratch: Path | None = None
    environment: Mapping[str, str] | None = None
    readable: Sequence[Path] = ()  # What either sandbox shows.
    bubblewrap: tuple[str, ...] = ()  # A command prefix, which must provide SANDBOX_SCRATCH.
    landlock: Sandbox | None = None  # Each slot adds its own scratch folder.

    @property
    def sandbox_name(self) -> str:
        return "bubblewrap" if self.bubblewrap else "landlock" if self.landlock else "none"


class Slot:
    """A helper process that runs one job at a time, for use by one thread at a time."""

    def __init__(self, toolchain: Compiler, confinement: Confinement | None = None) -> None:
        self._toolchain, self._confinement = toolchain, confinement or Confinement()
        self._helper: _Helper | None = None

    def run(self, job: AnyJob, wanted: Callable[[], bool] = lambda: True) -> Result:
        """Once `wanted()` is false, ends the compiler and raises `AbandonedError`."""
        if isinstance(job, RewardJob):
            # This needs NumPy, which a worker that serves no training does without.
            from es.distributed.rewards import compiles_of, summary_of

            return summary_of(job, (self.run(each, wanted) for each in compiles_of(job)))
        for _ in range(2):
            if not wanted():
                raise AbandonedError("The job was abandoned.")
            try:
                self._helper = self._helper or _Helper(self._confinement)
                reply = self._helper.ask((job, self._toolchain, self._confinement.limits), wanted)
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                reply = None
            except OSError as error:
                self.close()
                raise_if_exhausted(error)
                reply = f"{error}. Mend that, and run the same command again."
            if isinstance(reply, Result):
                return reply
            self.close()
            if reply is not None:
                raise MachineError(f"Cannot run a compile. {reply}")
        if not wanted():
            raise AbandonedError("The job was abandoned.")
        raise MachineError("The process that runs compiles ended twice. Memory may be short.")

    def close(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            helper.close()


class _Helper:
    def __init__(self, confinement: Confinement) -> None:
        self._scratch, landlock = None, confinement.landlock
        if not confinement.bubblewrap:
            self._scratch = tempfile.mkdtemp(prefix="es-slot-", dir=confinement.scratch)
            if landlock:
                landlock = replace(landlock, writable=[*landlock.writable, Path(self._scratch)])
        self._connection, theirs = Pipe()
        self._guarded = bool(confinement.bubblewrap or landlock)
        environment = os.environ if confinement.environment is None else confinement.environment
        arguments = [theirs.fileno(), self._scratch or SANDBOX_SCRATCH, confinement.niceness]
        python = [sys.executable, "-P", "-c", _START, str(PACKAGE.parent)]
        with theirs:
            self._process = start_program(
                [*confinement.bubblewrap, *python, *map(str, arguments)],
                landlock,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**environment, **_ONE_THREAD},
                start_new_session=True,
            )
        if confinement.niceness:
            # Where Linux shares the CPU by session, only the session's own niceness counts.
            with contextlib.suppress(OSError):
                Path(f"/proc/{self._process.pid}/autogroup").write_text(str(confinement.niceness))

    def ask(self, request: object, wanted: Callable[[], bool]) -> object:
        self._connection.send(request)
        while not self._connection.poll(_POLL_SECONDS):
            if not wanted():
                return None
        reader = _ResultReader if self._guarded else pickle.Unpickler
        return reader(io.BytesIO(self._connection.recv_bytes())).load()

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        if self._process.returncode != 0:
            end_session(self._process.pid, grace_seconds=0)
            self._process.wait()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


class _ResultReader(pickle.Unpickler):
    """Builds nothing but a result, so that a subverted helper cannot leave its sandbox."""

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[Result.__module__]).get(name)
        if isinstance(found, type) and found.__module__ == module == Result.__module__:
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a result")
