"""What an option is, and what can be asked of any compiler's table of them.

A policy's options are a mapping from name to value. `lto` is "full", "thin" or None.
"""

from __future__ import annotations

import enum
import importlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# Each compiler's folder, by the name that policies, modules and jobs use. It is imported on use.
COMPILERS = {"clang": "es.compilers.clang", "gcc": "es.compilers.gcc"}
MIXED = "clang+gcc"  # The name of both together, for a build that uses each.
_TABLES = {**COMPILERS, MIXED: "es.compilers.mixed"}
# What the user gives up with each name that --allow takes.
CONSENT = {
    "lto": "The linker compiles the whole program, so links are slower and objects are bitcode.",
    "icf": "Two functions can share an address.",
    "unwind": "Debuggers and profilers lose backtraces. C++ exceptions keep their tables.",
    "frames": "Profilers that follow frame pointers lose backtraces.",
    "relr": "The loader must know packed relocations, as glibc 2.36 and musl 1.2.4 do.",
    "relax-gp": "Start-up code must set RISC-V's gp register, and nothing else may use it.",
    "stack": "Chains of calls, and each turn of a recursion, can take more stack.",
    "ram": "Variables and code can take more RAM.",
    "float": "Floating-point results can round otherwise.",
    "timing": "Code without branches can gain some, so its time can depend on its data.",
    "experimental": "These options are known to give wrong code or to crash, or are unsupported.",
}

Belief = tuple[float, float]  # The mean and spread of the percent that a value adds to the size.
UNMEASURED: Belief = (0.0, 0.5)


class BuildStep(enum.Enum):
    """Where in a build an option acts."""

    FRONT_END = "front end"  # A flag that only puts an attribute on every function.
    LTO = "LTO"  # The compile leaves code generation to the link. `apply` spells this one.
    LEVEL = "level"  # Attributes that the compile puts on every function.
    COMPILE = "compile"  # The compile alone, since it stays with each function through LTO.
    MIDDLE_END = "middle end"  # The compile, and an LTO link too.
    LINK_MIDDLE_END = "link's middle end"  # An LTO link alone.
    BACK_END = "back end"  # The compile, or with LTO the link.
    PIPELINE = "link pipeline"  # The passes of a full LTO link.
    LINK_LEVEL = "link's level"  # The linker's own settings for LTO.
    LINKER = "linker"  # Any link.


class Reach(enum.IntEnum):
    """The most that an option changes. The further it reaches, the more often it breaks a rule."""

    LAYOUT = 0  # Where code lies, or how every frame is addressed.
    SEQUENCES = 1  # Runs of instructions become shared routines or tables.
    REGISTERS = 2
    OPERATIONS = 3
    CALLS = 4


_COMPILE_ONLY = (BuildStep.LTO, BuildStep.FRONT_END, BuildStep.LEVEL, BuildStep.COMPILE)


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
    for a pipeline, the linker's arguments for its two steps, and otherwise the compiler's options.
    """

    name: str
    values: tuple[str, ...]
    step: BuildStep
    spelling: str | Mapping[str, str]
    targets: tuple[str, ...] = ()  # Families from `target_family`. Empty means all.
    consent: str | None = None  # The name that --allow must give.
    consent_values: tuple[str, ...] = ()  # The values that need it. Empty means all.
    consent_targets: tuple[str, ...] = ()  # The families on which they do. Empty means all.
    hazards: Hazard = Hazard.NONE
    linkers: tuple[LinkerKind, ...] = tuple(LinkerKind)
    conflicting_flags: str = (
        ""  # A pattern for the user's flags that already decide the same thing.
    )
    any_integer: bool = False  # `values` are then only those that a search tries.
    requires: tuple[tuple[str, str], ...] = ()  # Options and values that always go with it.
    after_frames: bool = False  # Whether it acts only once registers and frames are settled.

    @property
    def reach(self) -> Reach:
        if self.after_frames or self.step in (BuildStep.LINKER, BuildStep.FRONT_END):
            return Reach.LAYOUT
        is_back_end = self.step is BuildStep.BACK_END
        if is_back_end and (self.is_outliner or self.hazards == Hazard.MOVES_DATA):
            return Reach.SEQUENCES
        if self.hazards & (Hazard.MOVES_CODE | Hazard.DEEPENS_STACK):
            return Reach.CALLS
        return Reach.REGISTERS if is_back_end else Reach.OPERATIONS

    @property
    def is_outliner(self) -> bool:
        return "outlin" in self.name

    @property
    def is_structural(self) -> bool:
        """Whether it changes frames, calls, sections or the code model.

        A threshold only chooses among the calls that the inliner itself holds safe to inline.
        """
        if self.step is BuildStep.LINKER or "inline-" in self.name:
            return False
        is_setting = self.step in (BuildStep.COMPILE, BuildStep.MIDDLE_END, BuildStep.BACK_END)
        return self.hazards != Hazard.NONE or not is_setting

    def consent_for(self, value: str, triple: str) -> str | None:
        """The name that --allow must give for this value on this target, if any."""
        is_named = not self.consent_values or value in self.consent_values
        return self.consent if is_named and _holds(self.consent_targets, triple) else None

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


class FunctionAttribute(NamedTuple):
    """An attribute that can be forced on one function, or taken from it, by the function's name."""

    text: str  # As the compiler spells it.
    removed: bool = False
    hazards: Hazard = Hazard.NONE
    targets: tuple[str, ...] = ()  # As an option's.
    conflicting_flags: str = ""
    consent: str | None = None
    consent_targets: tuple[str, ...] = ()
    other_spellings: tuple[str, ...] = ()  # A probe finds the one that a compiler obeys.
    is_searched: bool = True
    setting: tuple[str, str] | None = None  # The option and value that it gives one function.

    def consent_for(self, triple: str) -> str | None:
        return self.consent if _holds(self.consent_targets, triple) else None


class OptionTable:
    """One compiler's options and function attributes, and the files that hold their prior.

    A compiler overrides the last three methods where its rows alone do not say enough.
    """

    def __init__(
        self, rows: Mapping[str, Option], attributes: Mapping[str, FunctionAttribute], *priors: Path
    ) -> None:
        self.rows, self.attributes, self.prior_files = rows, attributes, priors
        # A search asks about each module again in every build.
        self._decided_by = lru_cache(maxsize=4096)(self.decided_by)

    def validated(self, options: object) -> dict[str, str]:
        """The options in the table's order. Raises ValueError for anything outside the table."""
        if not isinstance(options, Mapping):
            raise ValueError("options must map names to values")
        for name, value in options.items():
            if name not in self.rows:
                raise ValueError(f"{name!r:.80} is not an option that this version knows")
            option = self.rows[name]
            if not option.takes(value):
                expected = "a whole number" if option.any_integer else " or ".join(option.values)
                raise ValueError(f"the option {name} is {value!r:.80}, not {expected} in quotes")
        return {name: options[name] for name in self.rows if name in options}

    def spelt(self, options: Mapping[str, str]) -> Iterator[tuple[Option, list[str]]]:
        """Each option with its words, in the table's order so that equal options spell alike."""
        names = self.validated(options)
        required = dict(pair for name in names for pair in self.rows[name].requires)
        for name, value in self.validated({**options, **required}).items():
            yield self.rows[name], self.rows[name].words(value)

    def requires_link(self, option: Option, lto: str | None) -> bool:
        """Whether its objects are sound only in a link that takes a further option."""
        return any(in_link(self.rows[name], lto) for name, _ in option.requires)

    def offered(
        self,
        triple: str,
        lto: str | None,
        linker: LinkerKind = LinkerKind.LLD,
        allow: Collection[str] = (),
        avoid: Hazard = Hazard.NONE,
    ) -> list[Option]:
        """The options that can act on such a build, each with the values that have consent."""
        granted = {None, *allow}
        if re.search("windows|mingw|cygwin|uefi", triple):
            avoid |= Hazard.NOT_ON_WINDOWS
        consented = (
            (option, tuple(v for v in option.values if option.consent_for(v, triple) in granted))
            for option in self.rows.values()
        )
        return [
            option if values == option.values else replace(option, values=values)
            for option, values in consented
            if values
            and _holds(option.targets, triple)
            and not option.hazards & avoid
            and option.step is not BuildStep.LTO  # It changes where every other option acts.
            and (in_compile(option, lto) or in_link(option, lto, linker))
        ]

    def offered_attributes(
        self,
        triple: str,
        command: Iterable[str] = (),
        avoid: Hazard = Hazard.NONE,
        allow: Collection[str] = (),
    ) -> list[str]:
        """The attributes that a search may try on the functions that this compile defines."""
        words = list(_unwrapped(command, is_linker=False))
        return [
            name
            for name, each in self.attributes.items()
            if each.is_searched
            and _holds(each.targets, triple)
            and each.consent_for(triple) in (None, *allow)
            and not each.hazards & avoid
            and not _conflicts(each, words)
        ]

    def contradicted(self, command: Iterable[str], is_linker: bool = False) -> set[str]:
        """The options that would override a flag in this command of a compiler or a linker."""
        return set(self._decided_by(tuple(_unwrapped(command, is_linker))))

    def deciding_flags(self, driver_command: Iterable[str]) -> list[str]:
        """The driver's flags that rule out an option or an attribute."""
        conflicts = self._any_conflict.fullmatch
        return [word for word in driver_command if word[:2] in ("-f", "-m") and conflicts(word)]

    @cached_property
    def _any_conflict(self) -> re.Pattern[str]:
        rows: list[Option | FunctionAttribute] = [*self.rows.values(), *self.attributes.values()]
        return re.compile("|".join(sorted({row.conflicting_flags for row in rows} - {""})))

    def decided_by(self, words: tuple[str, ...]) -> frozenset[str]:
        """The options that these flags already decide."""
        return frozenset(name for name, option in self.rows.items() if _conflicts(option, words))

    def required_by(self, flags: Collection[str]) -> dict[str, str]:
        """The options that a build with these flags needs as soon as it takes any other."""
        return {}

    def belief(
        self, option: Option, value: str, measured: Belief, lto: str | None, level: str
    ) -> Belief | None:
        """What to expect of a value in such a build, or None if it would change nothing."""
        return measured


def option_table(compiler: str) -> OptionTable:
    """The table of the compiler with this name. Raises ValueError if there is no such compiler."""
    if compiler not in _TABLES:
        raise ValueError(f"{compiler!r:.80} is not a compiler that this version knows")
    return importlib.import_module(f"{_TABLES[compiler]}.options").TABLE


def in_compile(option: Option, lto: str | None) -> bool:
    """Whether a change of this option means compiling again."""
    return option.step in (*_COMPILE_ONLY, BuildStep.MIDDLE_END) or (
        option.step is BuildStep.BACK_END and not lto
    )


def in_link(option: Option, lto: str | None, linker: LinkerKind = LinkerKind.LLD) -> bool:
    if linker not in option.linkers or option.step in _COMPILE_ONLY:
        return False
    if option.step is BuildStep.PIPELINE:
        return lto == "full"
    return option.step is BuildStep.LINKER or bool(lto)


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


def _holds(families: Collection[str], triple: str) -> bool:
    return not families or target_family(triple) in families


def _conflicts(row: Option | FunctionAttribute, words: Iterable[str]) -> bool:
    pattern = row.conflicting_flags
    return bool(pattern) and any(re.fullmatch(pattern, word) for word in words)


def _unwrapped(command: Iterable[str], is_linker: bool) -> Iterator[str]:
    """Each flag as its tool sees it, but for the compiler's level, which reads like lld's -O."""
    for before, word in pairwise(["", *command]):
        if word.startswith("-Wl,"):
            yield from word.split(",")[1:]
        elif word not in ("-Xlinker", "-Xclang") and (
            is_linker or before == "-Xlinker" or not word.startswith("-O")
        ):
            yield word
