"""What every workflow works with, and the one place where a job runner is put together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from es.compilers.base import Compiler, Module
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import DEFAULT_CPU_SECONDS, FailureKind, Job, Result
from es.report.progress import CompileProgress
from es.runs.cache import with_cache
from es.runs.reproducers import save_reproducer
from es.runs.runner import JobRunner


@dataclass(frozen=True)
class Session:
    """A compiler, the pool that runs it, an output folder, and a way to tell the user things.

    `dataclasses.replace(session, folder=...)` gives a session on the same pool with a runner of
    its own, which counts its compiles from zero.
    """

    toolchain: Compiler
    pool: Pool
    folder: Path | None = None  # Reproducers of failed compiles go here.
    cpu_seconds: float = DEFAULT_CPU_SECONDS  # For one compile.
    progress: CompileProgress = field(default_factory=CompileProgress)
    has_workers: bool = False  # Whether jobs leave this machine.
    open_pool: Callable[[Compiler], Pool] | None = None  # A like pool, for another compiler.

    @cached_property
    def runner(self) -> JobRunner:
        return JobRunner(self.pool, self.cpu_seconds, self.progress.advance, self._on_failure)

    def say(self, message: str) -> None:
        self.progress.say(message)

    @contextmanager
    def for_compiler(self, compiler: Compiler) -> Iterator["Session"]:
        """This session, or one like it whose pool runs that compiler."""
        if compiler.identity == self.toolchain.identity:
            yield self
            return
        if not self.open_pool:
            cause = f"The pool runs {self.toolchain.path}, and a program needs {compiler.path}."
            raise InputError(cause, "Leave the pool out.")
        with self.open_pool(compiler) as pool:
            yield replace(self, toolchain=compiler, pool=pool)

    def with_cache(self) -> "Session":
        """A session that runs no compile or link whose result is on disk."""
        return replace(self, pool=with_cache(self.pool, self.toolchain))

    def _on_failure(self, module: Module, job: Job, result: Result) -> None:
        if self.folder:
            save_reproducer(self.folder, module, job, result)
            if result.failure and result.failure.kind is FailureKind.TIMEOUT:
                self.say(f"{module.label}: {result.failure.message}")
