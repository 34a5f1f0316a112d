"""Checking a project's builds by running them beside the plain one, in an emulator.

Run as a program, this module finds the inputs for one image, so that a search can go on meanwhile.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from es.binaries.elf import SHF_EXECINSTR
from es.binaries.symbols import demangled, short_name
from es.errors import EsError
from es.files import cache_directory, make_private_folder
from es.processes.limited import LimitedProcess
from es.processes.watchdog import watched_folder
from es.project.build import Build
from es.safety.execution import Checker, RunComparison, supports
from es.safety.images import Images
from es.safety.violation import Violation

# The effort grows with the builds of the search, and is full for so few bytes of code.
BUILDS_OF_A_CHECK = 100  # A result without a search is run as hard as such a search's.
_FULL_EFFORT_BUILDS, _FULL_EFFORT_BYTES = 450, 4096
_SMALL_BYTES = 2048  # Less code than this is not worth a process.
_MOST_CPU_SECONDS = 24 * 3600
_KEPT_FILES = 64


class Alarm(NamedTuple):
    """A build that behaved differently, with its image and what running it showed."""

    build: Build
    image: bytes
    comparison: RunComparison

    @property
    def message(self) -> str:
        first = self.comparison.details[0]
        name = short_name(demangled(first.function))
        return f"{name} behaves differently when it is run. {first.sentence}"


@dataclass
class RunningCheck:
    """Compares builds with the plain image of `images`. `builds` is the budget of the search."""

    images: Images
    seed: int = 0
    builds: int = 0
    last: RunComparison | None = field(default=None, init=False)  # Of the last build that passed.
    last_alarm: Alarm | None = field(default=None, init=False)
    _latest: tuple[bytes, RunComparison] | None = field(default=None, init=False)
    _finder: LimitedProcess | None = field(default=None, init=False)

    @cached_property
    def plain(self) -> bytes | None:
        """The plain image, if the emulator can run it."""
        data = bytes(self.images.plain.data) if self.images.plain else b""
        return data if supports(data) else None

    @contextlib.contextmanager
    def finding_inputs(self) -> Iterator[None]:
        """Within the block, another process finds the inputs, unless they are known."""
        if not self.plain or self._code_bytes < _SMALL_BYTES or self._stored.exists():
            yield
            return
        with watched_folder("es-inputs-") as folder:
            (folder / "plain").write_bytes(self.plain)
            arguments = ["plain", str(self._stored), str(self.seed), str(self._effort)]
            command = [sys.executable, "-P", "-m", __name__, *arguments]
            with LimitedProcess(command, folder, _MOST_CPU_SECONDS) as self._finder:
                yield

    def violation(self, build: Build, images: Images) -> Violation | None:
        """`images` are those of the build's own project, which may have LTO added."""
        if not (self.plain and build.fits):
            return None
        tuned = bytes(images.of(build)[0].tuned.data)
        if tuned == self.plain:
            self.last = None
            return None
        if not (self.last or self.last_alarm):
            self._attend_to_changes(tuned)
        if not self._latest or self._latest[0] != tuned:  # A bisection begins with the same image.
            self._latest = tuned, self._checker.compare(tuned)
        if not (comparison := self._latest[1]).details:
            self.last = comparison
            return None
        self.last_alarm = Alarm(build, tuned, comparison)
        return Violation(self.last_alarm.message)

    def same_difference(self, build: Build, images: Images) -> Violation | None:
        """Runs only the functions of the last alarm. That is quick, but passes no result."""
        assert self.last_alarm
        tuned = bytes(images.of(build)[0].tuned.data)
        comparison = self._checker.compare(tuned, only=self.last_alarm.comparison.differences)
        if not (build.fits and comparison.details):
            return None
        self.last_alarm = Alarm(build, tuned, comparison)
        return Violation(self.last_alarm.message)

    def _attend_to_changes(self, tuned: bytes) -> None:
        """If few functions have changed, they get as much effort again as all had together."""
        checker = self._checker
        affected = checker.affected_by(tuned)
        if 0 < len(affected) < len(checker.functions) / 2 and self._effort < 1:
            share = len(affected) / len(checker.functions)
            checker.find_inputs(affected, min(self._effort / share, 1))

    @cached_property
    def _checker(self) -> Checker:
        assert self.plain
        if self._finder:
            self._finder.wait()
        checker = Checker(self.plain, self.seed)
        with contextlib.suppress(EsError):  # The other process may have failed.
            if checker.load(self._stored):
                return checker
        return _with_inputs(checker, self._stored, self._effort)

    @cached_property
    def _code_bytes(self) -> int:
        sections = self.images.plain.sections if self.images.plain else ()
        return sum(section.size for section in sections if section.flags & SHF_EXECINSTR)

    @property
    def _effort(self) -> float:
        return effort_for(self.builds, self._code_bytes)

    @property
    def _stored(self) -> Path:
        digest = hashlib.sha256(self.plain or b"").hexdigest()[:32]
        return (
            cache_directory() / "inputs" / f"{digest}-{self.seed}-{self._effort}.json"
        ).absolute()


def effort_for(builds: int, code_bytes: int) -> float:
    """It is rounded up to a power of two, so that a resumed run finds the same inputs."""
    share = max(builds / _FULL_EFFORT_BUILDS, _FULL_EFFORT_BYTES / max(code_bytes, 1))
    return min((2.0**-n for n in range(12) if 2.0**-n >= min(share, 1)), default=1.0)


def _with_inputs(checker: Checker, stored: Path, effort: float) -> Checker:
    checker.find_inputs(effort=effort)
    with contextlib.suppress(OSError, EsError):  # A cache that cannot be written is no fault.
        folder = make_private_folder(stored.parent)
        checker.save(stored)
        for old in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_KEPT_FILES]:
            old.unlink()
    return checker


if __name__ == "__main__":
    image, output, seed, effort = sys.argv[1:]
    _with_inputs(Checker(Path(image).read_bytes(), int(seed)), Path(output), float(effort))
