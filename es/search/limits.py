"""What no lever may do: change what is protected, or pass the cap on stack frames."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from es.binaries.symbols import demangled, short_name
from es.errors import InputError
from es.policy.names import FunctionKey
from es.project.build import Build
from es.project.project import Project
from es.project.undefined import is_hosted
from es.safety.execution import supports
from es.safety.protecting import find_protections
from es.safety.protections import Protections
from es.safety.rules import chains_of
from es.safety.stack import BARE_METAL, HOSTED
from es.safety.violation import STACK, Violation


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

    @cached_property
    def is_cautious(self) -> bool:
        """Whether no result can be run in the emulator, which rules out structural options."""
        plain = self.protections.hazards.images.plain
        return not (plain and supports(bytes(plain.data)))

    def functions_at_fault(self, build: Build) -> set[FunctionKey]:
        """Those that pass a limit, as far as the build shows without another link."""
        broken = self.protections.broken_rules(image) if (image := build.elf) else ()
        names = {name for each in broken for name in each.functions}
        return self._oversized_frames(build) | {f for f in build.sizes if f.name in names}

    def _oversized_frames(self, build: Build) -> set[FunctionKey]:
        if (cap := self.max_stack_growth) is None:
            return set()
        return {function for function, growth in self._growths(build).items() if growth > cap}

    def largest_growth(self, build: Build) -> tuple[str, int]:
        """The function whose frame grew the most, and by how many bytes. ("", 0) if none grew."""
        grown = [(growth, f.name) for f, growth in self._growths(build).items() if growth > 0]
        growth, name = max(grown, default=(0, ""))
        return name, growth

    def deepest_stack(self, build: Build) -> tuple[int, int] | None:
        """The bytes of the deepest chain of calls, in the plain build and in this one."""
        rules, image = self.protections.rules, build.elf
        chains = chains_of(image) if image else None
        return (rules.chains.deepest, chains.deepest) if rules and rules.chains and chains else None

    def violation(self, build: Build) -> Violation | None:
        """Why the build must not be kept, whichever lever made it."""
        if not (oversized := self._oversized_frames(build)):
            return next(self.protections.violations(build), None)
        name, growth = self.largest_growth(build)
        return Violation(
            f"The stack frame of {name} grows by {growth:,} bytes, past the limit of "
            f"{self.max_stack_growth:,} that --max_stack_growth sets.",
            frozenset(function.name for function in oversized),
        )

    def _growths(self, build: Build) -> dict[FunctionKey, int]:
        """A new function's whole frame is growth."""
        usual = self.baseline.frames
        return {
            function: size - usual.get(function, 0)
            for function, size in build.frames.items()
            if function in build.sizes or not build.sizes
        }


def find_limits(
    project: Project,
    patterns: Sequence[str],
    max_stack_growth: int | None,
    allow: Collection[str] = (),
) -> Limits:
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
    protections = find_protections(project, kept, allow=allow)
    sees_chains = protections.rules and protections.rules.chains
    if max_stack_growth is None and not sees_chains and STACK not in allow:
        max_stack_growth = (HOSTED if is_hosted(project.modules[0].target) else BARE_METAL).bytes
    return Limits(project.baseline, max_stack_growth, protections)


def matches(pattern: str, symbol: str) -> bool:
    """A pattern may use * and ?, and is matched to plain and mangled names."""
    names = (symbol, name := demangled(symbol), short_name(name))
    return any(each == pattern or fnmatchcase(each, pattern) for each in names)
