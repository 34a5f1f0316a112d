"""Running a project's LTO links as jobs on a pool, once that has proved to give the same image."""

import contextlib
import math
import os
import secrets
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from es.compilers.base import Compiler
from es.compilers.gnu_driver import expand_response_files
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import Blob, LinkJob, Result
from es.linkers import lld_arguments as lld
from es.linkers.execute import ROOT
from es.linkers.identity import lld_identity
from es.linkers.words import files_read
from es.processes.watchdog import watched_folder
from es.project.link import Link, LinkCommand, LinkPlan
from es.tool_names import tool_name

_FIRST_LINK_SECONDS = 3600  # A worker allows no more by default.
_SCRATCH = "/es-scratch"  # Stands for the link's temporary folder, so that equal links are equal.

_PackedLink = tuple[tuple[str, ...], tuple[tuple[str, Blob], ...]]


class PooledLink(contextlib.ExitStack):
    """A link and the pool that runs it. Once a job is refused, links stay on this machine."""

    def __init__(
        self, link: Link, toolchain: Compiler, pool: Pool, say: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._link, self._toolchain, self._pool, self._say = link, toolchain, pool, say
        self._packer = _LinkPacker(self.enter_context(watched_folder("es-link-inputs-")))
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
        is_own = (
            program and own and os.path.samefile(program, own) and tool_name(program) == "ld.lld"
        )
        if not is_own or not (identity := lld_identity(own)):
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


class _LinkPacker:
    """Turns commands of ld.lld into the arguments and files of jobs, from any thread.

    Files that are new in a link also go to `spool`, and stay there while any job needs them. A
    worker asks for a file by its digest, perhaps after the link that first named it has ended.
    """

    def __init__(self, spool: Path) -> None:
        self._spool, self._lock = spool, threading.Lock()
        self._users: Counter[Path] = Counter()
        self._lasting: dict[tuple[str, int, int], Blob] = {}  # Libraries and the like.

    @contextlib.contextmanager
    def packed(self, command: LinkCommand, scratch: Path) -> Iterator[_PackedLink]:
        """Raises InputError for an argument that no job can hold."""
        directory = str(command.directory or Path.cwd())
        arguments = lld.read_arguments(expand_response_files(list(command.words[1:]), directory))
        sysroot = next((each.value for each in reversed(arguments) if each.name == "sysroot"), "")
        naming = [str(each) for each in arguments if each.is_path or each.name == lld.LIBRARY]
        paths = files_read(["ld.lld", *naming, "-o", os.devnull], directory, sysroot or "")

        def inside(path: str) -> str:
            if ".." in path.split("/"):
                folder, name = os.path.split(os.path.join(directory, path))
                path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            elif not os.path.isabs(path):
                return path
            for spelling in (str(scratch), os.path.realpath(scratch)):
                path = path.replace(spelling, _SCRATCH)
            return ROOT + path

        words = (
            str(each._replace(value=inside(each.value or "/")) if each.is_path else each)
            for each in arguments
        )
        with contextlib.ExitStack() as stack:
            files = {
                os.path.normpath(inside(path)): self._blob(Path(directory, path), scratch, stack)
                for path in paths
            }
            yield tuple(words), tuple(files.items())

    def _blob(self, file: Path, scratch: Path, stack: contextlib.ExitStack) -> Blob:
        real = Path(os.path.realpath(file))
        if real.is_relative_to(os.path.realpath(scratch)):
            return stack.enter_context(self._spooled(real))
        status = real.stat()
        key = (str(real), status.st_size, status.st_mtime_ns)
        if key not in self._lasting:
            self._lasting[key] = Blob.of(real)
        return self._lasting[key]

    @contextlib.contextmanager
    def _spooled(self, file: Path) -> Iterator[Blob]:
        blob = Blob.of(file)
        kept = self._spool / blob.digest
        with self._lock:
            if not self._users[kept]:
                kept.hardlink_to(file)
            self._users[kept] += 1
        try:
            yield replace(blob, path=kept)
        finally:
            with self._lock:
                self._users[kept] -= 1
                if not self._users[kept]:
                    del self._users[kept]
                    kept.unlink(missing_ok=True)
