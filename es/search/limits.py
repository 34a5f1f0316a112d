"""What no lever may do: change what is protected, or pass the cap on stack frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from es.binaries.symbols import demangled, short_name
from es.errors import InputError
from es.policy.names import FunctionKey
from es.project.build import Build
from es.project.project import Project
from es.safety.protections import Protections, find_protections


@dataclass(frozen=True)
class Limits:
    """The bounds of a search."""

    baseline: Build
    max_stack_growth: int | None
    protections: Protections

    @property
    def fixed_decisions(self) -> Mapping[FunctionKey, bool | None]:
        """The callees that no pass may decide on."""
        return self.protections.fixed_decisions

    @property
    def protected_bodies(self) -> frozenset[FunctionKey]:
        """The functions that no pass may give attributes to."""
        return self.protections.protected_bodies

    def oversized_frames(self, build: Build) -> set[FunctionKey]:
        """Functions whose frames grew past the cap."""
        if (cap := self.max_stack_growth) is None:
            return set()
        return {function for function, growth in self._growths(build).items() if growth > cap}

    def largest_growth(self, build: Build) -> tuple[str, int]:
        """The function whose frame grew the most, and by how many bytes. ("", 0) if none grew."""
        grown = [(growth, f.name) for f, growth in self._growths(build).items() if growth > 0]
        growth, name = max(grown, default=(0, ""))
        return name, growth

    def violation(self, build: Build) -> str | None:
        """Why the build must not be kept, whichever lever made it."""
        if not self.oversized_frames(build):
            return self.protections.violation(build)
        name, growth = self.largest_growth(build)
        return f"The stack frame of {name} grows by {growth:,} bytes, past --max_stack_growth."

    def _growths(self, build: Build) -> dict[FunctionKey, int]:
        """A new function's whole frame is growth."""
        usual = self.baseline.frames
        return {
            function: size - usual.get(function, 0)
            for function, size in build.frames.items()
            if function in build.sizes or not build.sizes
        }


def find_limits(project: Project, patterns: Sequence[str], max_stack_growth: int | None) -> Limits:
    kept = []
    for pattern in patterns:
        found = [
            function for function in project.catalog.linkage if matches(pattern, function.name)
        ]
        if not found:
            raise InputError(
                f"--keep_functions {pattern!r} matches no function that the corpus defines.",
                "Write it like 'Motor::*' or '*_isr'.",
            )
        kept += found
    if max_stack_growth is not None and project.is_lto and not project.baseline.link_frames:
        raise InputError(
            "--max_stack_growth cannot be kept: frames are laid out in the LTO link, and this "
            "linker does not report them.",
            "Test the stack with --check_command instead.",
        )
    return Limits(project.baseline, max_stack_growth, find_protections(project, kept))


def matches(pattern: str, symbol: str) -> bool:
    """A pattern may use * and ?, and is matched to plain and mangled names."""
    names = (symbol, name := demangled(symbol), short_name(name))
    return any(each == pattern or fnmatchcase(each, pattern) for each in names)
