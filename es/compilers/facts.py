"""What is known of a module, whichever compiler it belongs to. es_cc imports this for each file."""

import enum
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from es.policy.names import is_mostly_library
from es.policy.policy import Policy

BUILT_WITH_LTO = "built with LTO"
OUT_OF_SCOPE = "not part of the artifact"
# Not a depth of frames. After longjmp, a local that inlining moved to a register has an old value.
RETURNS_TWICE = -1
_CAUSES_SHOWN = 6


class Linkage(enum.IntEnum):
    """The kinds of linkage that matter to inlining."""

    DECLARED = 0
    AVAILABLE_EXTERNALLY = 1  # The body is there only to be inlined, as with `extern template`.
    LOCAL = 2
    INLINE = 3  # Emitted where it is still called; the linker keeps one copy.
    EXTERNAL = 4


class Rounding(enum.IntEnum):
    """Why a function's floating-point results may depend on how it is compiled."""

    LIBRARY_CALLS = 0  # The compiler may evaluate a call such as `sin`. All else is exact.
    FUSED = 1  # It may also fuse or split operations.
    LOOSE = 2  # It may rearrange the arithmetic.


class Definition(NamedTuple):
    """A function of a module, with or without a body."""

    name: str
    linkage: Linkage
    takes_decisions: bool = True  # Whether a policy can say by its name if it is inlined.
    takes_attributes: bool = True
    statements: int | None = None  # Its length, from a compiler that gives its calls no cost.


ONE_OR_MORE = -1  # For the arguments of a call, where only that much is known.


class Signature(NamedTuple):
    """As much of a function's type as a call of it must agree with."""

    has_result: bool | None  # None if that is not known.
    parameters: int | None  # None if their number varies, or is not known.

    def takes(self, call: "Signature") -> bool:
        results, counts = {self.has_result, call.has_result}, (None, call.parameters)
        fits = self.parameters in counts or (call.parameters == ONE_OR_MORE and self.parameters)
        return bool(fits) and results != {True, False}


class PointerUse(NamedTuple):
    """A module's pointers to functions, by symbol."""

    taken: frozenset[str]  # All that it names other than in a call, and what its assembly may name.
    signatures: dict[str, Signature]  # Of the functions that it defines.
    calls: dict[str, set[Signature]]  # What each of those calls through a pointer.


class CallShape(NamedTuple):
    """How a module calls one function, in its source. Arguments are totals over the calls."""

    calls: int = 0
    arguments: int = 0
    constants: int = 0  # The arguments that are numbers or addresses of globals.
    landing_pads: int = 0  # In its own body. With any, it has an exception table.


class ModuleContents(Protocol):
    """The functions that a module defines."""

    @property
    def functions(self) -> frozenset[str]: ...
    @property
    def in_named_sections(self) -> frozenset[str]:
        """Those that lie in a section which the user chose."""

    @property
    def libcxx_tag(self) -> str:
        """The version tag in libc++'s names, or nothing without that library."""


class CompilerBuild(Protocol):
    """The installed compiler that builds a module."""

    @property
    def version(self) -> str: ...


class Untested(NamedTuple):
    """What a module does without, because that has not been run on code like it."""

    causes: frozenset[str] = frozenset()  # Phrases for a message, such as a flag.
    options: frozenset[str] = frozenset()
    takes_attributes: bool = True
    spared: frozenset[str] = frozenset()  # Functions that take no attribute and no outlining.


@dataclass(frozen=True)
class ModuleFacts:
    """How a module is compiled, and what it holds. es_cc learns `contents` only as it compiles."""

    source: str
    level: str
    target: str
    lto: str | None  # "thin" or "full".
    contents: ModuleContents | None = None
    flags: tuple[str, ...] = ()  # As a job holds them.
    has_thinlto_index: bool = False  # The compile is then ThinLTO's own back end.
    driver_flags: tuple[str, ...] = ()  # Those of the user's that `deciding_flags` picks.
    compiler: CompilerBuild | None = None

    @property
    def user_flags(self) -> tuple[str, ...]:
        """All that no option may contradict."""
        return (*self.driver_flags, *self.flags)

    @property
    def lto_to_come(self) -> str | None:
        """The kind of LTO that follows this compile, if the compile leaves code to the link."""
        return None if self.has_thinlto_index else self.lto


def reason_to_leave_alone(
    policy: Policy, facts: ModuleFacts, all_levels: bool = False
) -> str | None:
    """Why the policy must not decide what is inlined in this module, if it must not."""
    contents = facts.contents
    if policy.scope and not policy.scope.source_key(facts.source):
        return OUT_OF_SCOPE
    if not policy.applies_at(facts.level, all_levels):
        return f"built at -{facts.level}"
    if not policy.applies_to(facts.source):
        return "written in C"
    if policy.is_library_only and facts.lto:
        return BUILT_WITH_LTO
    if policy.is_library_only and contents and not is_mostly_library(contents.functions):
        return "little code from the C++ standard library"
    # A new call could leave code that must run from RAM.
    if contents and contents.in_named_sections:
        return "holds code in a named section"
    return None


def untested_sentence(causes: Collection[str]) -> str:
    """Attributes and target features mostly follow from flags, so flags are named first."""
    named = sorted(causes, key=lambda cause: (cause.startswith("the "), cause))
    more = f" and {len(named) - _CAUSES_SHOWN} more" if len(named) > _CAUSES_SHOWN else ""
    return (
        "Some options are left out, because they are not known to be safe with "
        f"{', '.join(named[:_CAUSES_SHOWN])}{more}."
    )
