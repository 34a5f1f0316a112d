"""Checking a policy's options against the table, and spelling them for each step of a build.

Options are a mapping from name to value. `lto` is "full", "thin" or None, as `lto_mode` gives it.
Words come in the table's order, so that equal mappings always make equal commands.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from es.policy.option import BuildStep, Hazard, LinkerKind, Option, target_family
from es.policy.option_table import (
    CONSENT,
    FUNCTION_ATTRIBUTES,
    OPTIONS,
    USUAL_PIPELINE,
    FunctionAttribute,
)

__all__ = [
    "CONSENT",
    "FUNCTION_ATTRIBUTES",
    "OPTIONS",
    "BuildStep",
    "Hazard",
    "LinkerKind",
    "Option",
]

_LLVM_PREFIX = {
    LinkerKind.LLD: "--plugin-opt=",
    LinkerKind.GNU: "--plugin-opt=",
    LinkerKind.WASM: "-mllvm=",
    LinkerKind.COFF: "/mllvm:",
}
_PASSED_TO_LLVM = re.compile(r"(?:--?plugin-opt=(?=-)|--?mllvm=|[-/]mllvm:)(.*)")
_LISTS = frozenset({"opt-disable", "force-attribute", "force-remove-attribute"})
LLVM_STEPS = (BuildStep.LEVEL, BuildStep.MIDDLE_END, BuildStep.LINK_MIDDLE_END, BuildStep.BACK_END)
_COMPILE_ONLY = (BuildStep.LTO, BuildStep.FRONT_END, BuildStep.LEVEL)
_WITH_FRAME_POINTER = "stack-protector-buffer-size"
_NEEDS_SUMMARY = re.compile(
    r"-fsanitize=.*\bcfi\b.*|-fwhole-program-vtables|-fvirtual-function-elimination|-funified-lto"
    r"|--lto-whole-program-visibility|--lto=thin"
)


def validated(options: object) -> dict[str, str]:
    """The options in the table's order. Raises ValueError for anything outside the table."""
    if not isinstance(options, Mapping):
        raise ValueError("options must map names to values")
    for name, value in options.items():
        if name not in OPTIONS:
            raise ValueError(f"{name!r:.80} is not an option that this version knows")
        option = OPTIONS[name]
        if not option.takes(value):
            expected = "a whole number" if option.any_integer else " or ".join(option.values)
            raise ValueError(f"the option {name} is {value!r:.80}, not {expected} in quotes")
    return {name: options[name] for name in OPTIONS if name in options}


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


def requires_link(option: Option, lto: str | None) -> bool:
    """Whether its objects are sound only in a link that takes a further option."""
    return any(in_link(OPTIONS[name], lto) for name, _ in option.requires)


def compile_flags(options: Mapping[str, str], lto: str | None) -> list[str]:
    """LLVM's options for a compile. The driver and `-cc1` take the same ones."""
    chosen = [w for o, w in _spelt(options) if o.step in LLVM_STEPS and in_compile(o, lto)]
    return [flag for words in chosen for word in words for flag in ("-mllvm", word)]


def front_end_flags(options: Mapping[str, str]) -> list[str]:
    """Flags for clang's driver when it compiles source. A module needs `front_end_attributes`."""
    chosen = [words for option, words in _spelt(options) if option.step is BuildStep.FRONT_END]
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
    for option, words in _spelt(options):
        if not in_link(option, lto, linker):
            continue
        if option.step is BuildStep.PIPELINE:
            passes += words
        elif option.step in LLVM_STEPS:
            flags += llvm_linker_flags(words, linker)
        else:
            flags += words
    if passes:
        start = [] if "link-pipeline" in options else [USUAL_PIPELINE]
        flags.append(f"--lto-newpm-passes={','.join([*start, *passes])}")
    return flags


def driver_link_flags(
    options: Mapping[str, str], lto: str | None, linker: LinkerKind = LinkerKind.LLD
) -> list[str]:
    """`linker_flags` for a link through clang. `-Wl,` would split a pipeline at its commas."""
    return [
        word
        for flag in linker_flags(options, lto, linker)
        for word in (("-Xlinker", flag) if "," in flag else (f"-Wl,{flag}",))
    ]


def llvm_linker_flags(words: Iterable[str], linker: LinkerKind) -> list[str]:
    """Passes LLVM's own options through a linker."""
    if linker is LinkerKind.MACHO:
        return [flag for word in words for flag in ("-mllvm", word)]
    return [_LLVM_PREFIX[linker] + word for word in words]


def contradicted(command: Iterable[str], is_linker: bool = False) -> set[str]:
    """The options that would override a flag in this command of the driver, `-cc1` or a linker."""
    return set(_contradicted(tuple(_unwrapped(command, is_linker))))


@lru_cache(maxsize=4096)  # A search asks about each module again in every build.
def _contradicted(words: tuple[str, ...]) -> frozenset[str]:
    passed = [word for before, word in pairwise(words) if before in ("-mllvm", "--mllvm")]
    passed += [found[1] for found in map(_PASSED_TO_LLVM.fullmatch, words) if found]
    decided = {llvm_name(word) for word in passed} - _LISTS
    needs_summary = any(map(_NEEDS_SUMMARY.fullmatch, words))
    return frozenset(
        option.name
        for option in OPTIONS.values()
        if (needs_summary and Hazard.DROPS_SUMMARY in option.hazards)
        or (option.rivals and any(re.fullmatch(option.rivals, word) for word in words))
        or (decided and not decided.isdisjoint(map(llvm_name, _llvm_words(option))))
    )


def deciding_flags(driver_command: Iterable[str]) -> list[str]:
    """The flags that rule out an option or an attribute. Many leave no trace in `-cc1`'s."""
    rivals = _all_rivals()
    return [word for word in driver_command if word[:2] in ("-f", "-m") and rivals.fullmatch(word)]


def offered(
    triple: str,
    lto: str | None,
    linker: LinkerKind = LinkerKind.LLD,
    allow: Collection[str] = (),
    avoid: Hazard = Hazard.NONE,
) -> list[Option]:
    """The options that can act on such a build, and that have the user's consent."""
    family = target_family(triple)
    if re.search("windows|mingw|cygwin|uefi", triple):
        avoid |= Hazard.NOT_ON_WINDOWS
    return [
        option
        for option in OPTIONS.values()
        if (not option.targets or family in option.targets)
        and (option.consent is None or option.consent in allow)
        and not option.hazards & avoid
        and option.step is not BuildStep.LTO  # It changes where every other option acts.
        and (in_compile(option, lto) or in_link(option, lto, linker))
    ]


def offered_attributes(
    triple: str, command: Iterable[str] = (), avoid: Hazard = Hazard.NONE
) -> list[str]:
    """The attributes that a search may try on the functions that this compile defines."""
    words = list(_unwrapped(command, is_linker=False))
    return [
        name
        for name, each in FUNCTION_ATTRIBUTES.items()
        if (not each.targets or target_family(triple) in each.targets)
        and not each.hazards & avoid
        and not (each.rivals and any(re.fullmatch(each.rivals, word) for word in words))
    ]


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


def _spelt(options: Mapping[str, str]) -> Iterator[tuple[Option, list[str]]]:
    required = dict(pair for name in validated(options) for pair in OPTIONS[name].requires)
    for name, value in validated({**options, **required}).items():
        yield OPTIONS[name], OPTIONS[name].words(value)


def _unwrapped(command: Iterable[str], is_linker: bool) -> Iterator[str]:
    """Each flag as its tool sees it, but for the compiler's level, which reads like lld's -O."""
    for before, word in pairwise(["", *command]):
        if word.startswith("-Wl,"):
            yield from word.split(",")[1:]
        elif word not in ("-Xlinker", "-Xclang") and (
            is_linker or before == "-Xlinker" or not word.startswith("-O")
        ):
            yield word


def _llvm_words(option: Option) -> list[str]:
    if option.step not in LLVM_STEPS:
        return []
    return [word for value in option.values for word in option.words(value)]


@cache
def _all_rivals() -> re.Pattern[str]:
    rows: tuple[Option | FunctionAttribute, ...] = (
        *OPTIONS.values(),
        *FUNCTION_ATTRIBUTES.values(),
    )
    return re.compile("|".join(sorted({row.rivals for row in rows} - {""})))


@cache
def _table_words() -> frozenset[str]:
    return frozenset(word for option in OPTIONS.values() for word in _llvm_words(option))
