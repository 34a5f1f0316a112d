"""What an option is: one row of the table in `option_table.py`."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass


class BuildStep(enum.Enum):
    """Where in a build an option acts."""

    FRONT_END = "front end"  # A flag of -cc1 that only puts an attribute on every function.
    LTO = "LTO"  # The compile leaves code generation to the link. `apply` spells this one.
    LEVEL = "level"  # Attributes that the compile puts on every function.
    MIDDLE_END = "middle end"  # The compile, and an LTO link too.
    LINK_MIDDLE_END = "link's middle end"  # An LTO link alone.
    BACK_END = "back end"  # The compile, or with LTO the link.
    PIPELINE = "link pipeline"  # The passes of a full LTO link.
    LINK_LEVEL = "link's level"  # The linker's own settings for LTO.
    LINKER = "linker"  # Any link.


class Hazard(enum.Flag):
    """Why an option may not suit a build."""

    NONE = 0
    MOVES_CODE = enum.auto()  # Work can move to another function's section, or to a library.
    MOVES_DATA = enum.auto()  # Variables can change section, or code can gain a table of constants.
    DEEPENS_STACK = enum.auto()  # Calls can nest deeper, which the size of no frame shows.
    DROPS_SUMMARY = enum.auto()  # Not for ThinLTO, CFI or whole-program devirtualisation.
    TAKES_REGISTER = enum.auto()  # Inline assembly that uses x86's rbp would break the frame.
    NOT_ON_WINDOWS = enum.auto()  # It is reported to break unwinding there.


class LinkerKind(enum.Enum):
    """A family of linkers that spell options alike."""

    LLD = "ld.lld"
    GNU = "ld"  # GNU ld, gold and mold, which do LTO through LLVMgold.
    WASM = "wasm-ld"
    MACHO = "ld64.lld"
    COFF = "lld-link"


@dataclass(frozen=True)
class Option:
    """A setting of the compiler or linker that a policy can name, and the values it can take.

    `spelling` gives the words of a value, either as a template or value by value. They are passes
    for a pipeline, the linker's arguments for its two steps, and otherwise LLVM's options.
    """

    name: str
    values: tuple[str, ...]
    step: BuildStep
    spelling: str | Mapping[str, str]
    targets: tuple[str, ...] = ()  # Families from `target_family`. Empty means all.
    consent: str | None = None  # The name that --allow must give.
    hazards: Hazard = Hazard.NONE
    linkers: tuple[LinkerKind, ...] = tuple(LinkerKind)
    rivals: str = ""  # A pattern for the user's flags that already decide the same thing.
    any_integer: bool = False  # `values` are then only those that a search tries.
    requires: tuple[tuple[str, str], ...] = ()  # Options and values that always go with it.

    def takes(self, value: object) -> bool:
        if self.any_integer and isinstance(value, str):
            return re.fullmatch(r"0|-?[1-9][0-9]{0,9}", value) is not None and (
                -(2**31) <= int(value) < 2**31
            )
        return value in self.values

    def words(self, value: str) -> list[str]:
        if isinstance(self.spelling, str):
            return self.spelling.format(value).split()
        return self.spelling[value].split()


def target_family(triple: str) -> str:
    """The group of targets that share options and a prior."""
    families = {
        "thumb1": r"(?:thumb|arm)v(?:6s?-?m|8-?m\.base)",
        "aarch64": r"aarch64|arm64",
        "arm": r"arm|thumb",
        "x86": r"x86|amd64|i[3-6]86",
        "riscv": r"riscv",
        "wasm": r"wasm",
    }
    return next((name for name, start in families.items() if re.match(start, triple)), "other")
