"""Asking clang's driver once for many sources. Starting it costs a third of a small front end."""

import contextlib
import threading
from collections.abc import Sequence

from es.compilers.clang.extraction.cc1 import cc1_jobs
from es.compilers.clang.extraction.store import SkipError


class DriverBatch:
    """Sources, as their commands spell them, whose commands differ in nothing else."""

    MOST_SOURCES = 64

    def __init__(self) -> None:
        self.sources: list[str] = []
        self._jobs: dict[str, list[str]] | None = None
        self._lock = threading.Lock()

    def cc1_jobs(
        self, driver: Sequence[str], arguments: Sequence[str], directory: str, source: str
    ) -> list[list[str]]:
        """As `cc1_jobs`. Each source is asked about alone unless all give exactly one job."""
        with self._lock:
            if self._jobs is None and len(self.sources) > 1 and source in arguments:
                at, jobs = arguments.index(source), []
                with contextlib.suppress(SkipError):
                    together = [*arguments[:at], *self.sources, *arguments[at + 1 :]]
                    jobs = cc1_jobs(driver, together, directory)
                is_whole = [job[-1] for job in jobs] == self.sources
                self._jobs = {job[-1]: job for job in jobs if is_whole}
            job = self._jobs.pop(source, None) if self._jobs else None
        return [job] if job else cc1_jobs(driver, arguments, directory)
