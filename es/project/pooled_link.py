"""Running a project's LTO links as jobs on a pool, once that has proved to give the same image."""

import contextlib
import math
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

from es.compilers.clang.toolchain import Toolchain, lld_identity
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import LinkJob, Result
from es.processes.watchdog import watched_folder
from es.project.link import Link, LinkPlan
from es.project.link_packing import LinkPacker

_FIRST_LINK_SECONDS = 3600  # A worker allows no more by default.


class PooledLink(contextlib.ExitStack):
    """A link and the pool that runs it. Once a job is refused, links stay on this machine."""

    def __init__(
        self, link: Link, toolchain: Toolchain, pool: Pool, say: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._link, self._toolchain, self._pool, self._say = link, toolchain, pool, say
        self._packer = LinkPacker(self.enter_context(watched_folder("es-link-inputs-")))
        self._series = secrets.token_hex(16)
        self.is_open = True
        self.usual_seconds: float | None = None  # The CPU time of the job that proved it.

    def prove(self, plan: LinkPlan, link_here: Callable[[], bytes | None]) -> None:
        """Links both ways at once. `link_here` gives the image, or None if it does not fit."""
        with (
            tempfile.TemporaryDirectory(prefix="es-link-") as scratch,
            contextlib.ExitStack() as job,
        ):
            future = None
            with self._closing_if_refused():
                future = job.enter_context(
                    self._submitted(plan, Path(scratch), _FIRST_LINK_SECONDS)
                )
            image = link_here()
            if future is None:
                return
            if image is None:
                self._stay_here("The image overflows its memory.")
                return
            with self._closing_if_refused():
                result = future.result()
                if result.failure:
                    first_line = result.failure.message.partition("\n")[0]
                    self._stay_here(f"Away from its folder, the link fails: {first_line}")
                elif result.object != image:
                    self._stay_here("Away from its folder, the link gives another file.")
                else:
                    self.usual_seconds = result.cpu_seconds + result.spared_seconds

    def run(self, plan: LinkPlan, scratch: Path, cpu_seconds: float) -> Result | None:
        """Leaves the files in `scratch` as a link here would. None if the job was refused."""
        with self._closing_if_refused(), self._submitted(plan, scratch, cpu_seconds) as future:
            result = future.result()
            if not result.failure:
                for name, content in {**result.side_files, "image": result.object}.items():
                    (scratch / name).write_bytes(content)
                (scratch / "image").chmod(0o755)
            return result
        return None

    @contextlib.contextmanager
    def _submitted(
        self, plan: LinkPlan, scratch: Path, cpu_seconds: float
    ) -> Iterator[Future[Result]]:
        command = self._link.linker_command(plan.objects, plan.flags, scratch, scratch / "image")
        program, own = shutil.which(command.words[0]), self._toolchain.tool("ld.lld")
        is_own = program and own and os.path.samefile(program, own) and "ld.lld" in program
        if not is_own or not (identity := lld_identity(self._toolchain)):
            raise InputError(f"Only clang's own ld.lld runs as a job, not {command.words[0]}.")
        with self._packer.packed(command, scratch) as (arguments, files):
            job = LinkJob(
                identity,
                arguments,
                files,
                plan.saves_objects,
                plan.remark_passes,
                min(cpu_seconds, _FIRST_LINK_SECONDS),
                self.usual_seconds or math.inf,
                self._series,
            )
            future = self._pool.submit_link(job)
            try:
                yield future
            finally:
                future.cancel()

    @contextlib.contextmanager
    def _closing_if_refused(self) -> Iterator[None]:
        try:
            yield
        except InputError as refusal:
            self._stay_here(str(refusal))

    def _stay_here(self, reason: str) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open:
            self._say(f"Links run on this machine. {reason}")
