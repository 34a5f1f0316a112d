"""Clang's table of options, and how its rows are spelt for each step of a build."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, OPTIONS, USUAL_PIPELINE
from es.linkers.linker import linker_of_kind, passed_to_llvm
from es.policy.options import (
    UNMEASURED,
    Belief,
    BuildStep,
    Hazard,
    LinkerKind,
    Option,
    OptionTable,
    in_compile,
    in_link,
)

_LISTS = frozenset({"opt-disable", "force-attribute", "force-remove-attribute"})
LLVM_STEPS = (BuildStep.LEVEL, BuildStep.MIDDLE_END, BuildStep.LINK_MIDDLE_END, BuildStep.BACK_END)
_WITH_FRAME_POINTER = "stack-protector-buffer-size"
LINK_NEEDS_SUMMARY = "--lto-whole-program-visibility|--lto=thin"
_NEEDS_SUMMARY = re.compile(
    r"-fsanitize=.*\bcfi\b.*|-fwhole-program-vtables|-fvirtual-function-elimination|-funified-lto"
    f"|{LINK_NEEDS_SUMMARY}"
)
_X86_TRIPLE = re.compile(r"(?:x86_64|i[3-6]86)-")
_RENAMED_IN_23 = {"-enable-pre=0": "-enable-scalar-pre=0"}
_QUIET_SKIPS = "-opt-bisect-verbose=0"
_ELSEWHERE_SHARE = 0.7  # Of a mean that is used on a build unlike those that were measured.
_IDLE_UNDER_LTO = {"enable-linkonceodr-outlining"}  # Full LTO makes such functions internal.


class _ClangTable(OptionTable):
    """The rules about clang's options that no single row can state."""

    def decided_by(self, words: tuple[str, ...]) -> frozenset[str]:
        decided = set(map(llvm_name, passed_to_llvm(words))) - _LISTS
        needs_summary = any(map(_NEEDS_SUMMARY.fullmatch, words))
        return super().decided_by(words) | {
            option.name
            for option in OPTIONS.values()
            if (needs_summary and Hazard.DROPS_SUMMARY in option.hazards)
            or (decided and not decided.isdisjoint(map(llvm_name, _llvm_words(option))))
        }

    def required_by(self, flags: Collection[str]) -> dict[str, str]:
        required = dict(OPTIONS["save-restore"].requires if "+save-restore" in flags else ())
        # x86 branches around a selected load. Vectors avoid that, but an option can lose them.
        if "-vectorize-loops" in flags and any(map(_X86_TRIPLE.match, flags)):
            required["x86-cmov-converter-force-mem-operand"] = "0"
        return required

    def belief(
        self, option: Option, value: str, measured: Belief, lto: str | None, level: str
    ) -> Belief | None:
        """The prior was measured at -Oz with full LTO, so other builds get a vaguer one."""
        if option.name == "level":
            return None if value == level else (-5.0, 3.0) if value == "Oz" else measured
        if lto == "full" or option.step is BuildStep.LINKER:
            return measured
        if option.name in _IDLE_UNDER_LTO:
            return UNMEASURED
        mean, spread = measured
        return _ELSEWHERE_SHARE * mean, math.hypot(spread, mean / 2)


TABLE = _ClangTable(OPTIONS, FUNCTION_ATTRIBUTES, Path(__file__).with_name("option_prior.json"))


def compile_flags(options: Mapping[str, str], lto: str | None, major: int = 0) -> list[str]:
    """LLVM's options for a compile by this version. The driver and `-cc1` take the same ones."""
    chosen = [w for o, w in TABLE.spelt(options) if o.step in LLVM_STEPS and in_compile(o, lto)]
    words = respelt([word for each in chosen for word in each], major)
    return [flag for word in words for flag in ("-mllvm", word)]


def respelt(words: Sequence[str], major: int) -> list[str]:
    """The table's words as this version of clang takes them."""
    if major < 23:
        return list(words)
    # It would print a line for each pass that it runs.
    quiet = [_QUIET_SKIPS] if any(llvm_name(word) == "opt-disable" for word in words) else []
    return [*(_RENAMED_IN_23.get(word, word) for word in words), *quiet]


def front_end_flags(options: Mapping[str, str]) -> list[str]:
    """Flags for clang's driver when it compiles source. A module needs `front_end_attributes`."""
    chosen = [words for option, words in TABLE.spelt(options) if option.step is BuildStep.FRONT_END]
    return [flag for words in chosen for word in words for flag in ("-Xclang", word)]


def front_end_attributes(
    options: Mapping[str, str], cc1_flags: Sequence[str], held: Mapping[str, str] | None = None
) -> list[str]:
    """What `front_end_flags` would have put on a function of a module made with these flags.

    `held` is what the function has already, if it may not be an ordinary one.
    """
    attributes = []
    for word in front_end_flags(options)[1::2]:
        # Clang sets these two together, and neither on some helpers such as an ifunc's resolver.
        if word.startswith("-mframe-pointer=") and (held is None or _WITH_FRAME_POINTER in held):
            attributes.append(word.removeprefix("-m"))
        elif word.startswith("+"):
            own = [flag for before, flag in pairwise(cc1_flags) if before == "-target-feature"]
            own = [held["target-features"]] if held and "target-features" in held else own
            attributes.append(f"target-features={','.join([*own, word])}")
    return attributes


def linker_flags(
    options: Mapping[str, str], lto: str | None, linker: LinkerKind = LinkerKind.LLD
) -> list[str]:
    """Arguments for the linker itself, to go after the user's."""
    flags: list[str] = []
    passes: list[str] = []
    for option, words in TABLE.spelt(options):
        if not in_link(option, lto, linker):
            continue
        if option.step is BuildStep.PIPELINE:
            passes += words
        elif option.step in LLVM_STEPS:
            flags += linker_of_kind(linker).llvm_flags(words)
        else:
            flags += words
    if passes:
        start = [] if "link-pipeline" in options else [USUAL_PIPELINE]
        flags.append(linker_of_kind(linker).pipeline_flag([*start, *passes]))
    return flags


def is_table_word(word: str) -> bool:
    """Whether the table can put this word after `-mllvm`. Workers accept these."""
    name, _, value = word.removeprefix("-").partition("=")
    option = OPTIONS.get(name)
    if option and option.any_integer and option.takes(value):
        return word in option.words(value)
    return word in _table_words()


def is_table_pipeline(pipeline: str) -> bool:
    """Whether the table can make this list of passes. Workers accept these."""
    rows = (option for option in OPTIONS.values() if option.step is BuildStep.PIPELINE)
    pieces = {USUAL_PIPELINE, *(word for o in rows for v in o.values for word in o.words(v))}
    for piece in sorted(pieces, key=len, reverse=True):
        pipeline = pipeline.replace(piece, "\0")
    return set(pipeline.split(",")) == {"\0"}


def llvm_name(word: str) -> str:
    """The name of the LLVM option that a word such as `-enable-pre=0` sets."""
    return word.lstrip("-").partition("=")[0]


def _llvm_words(option: Option) -> list[str]:
    if option.step not in LLVM_STEPS:
        return []
    return [word for value in option.values for word in option.words(value)]


@cache
def _table_words() -> frozenset[str]:
    words = (word for option in OPTIONS.values() for word in _llvm_words(option))
    return frozenset([*words, *_RENAMED_IN_23.values(), _QUIET_SKIPS])
