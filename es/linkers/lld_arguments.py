"""The arguments of ld.lld that a link job may hold.

A job spells each one as a single word, such as `--entry=main`, so that a worker and lld cannot
disagree on which word is whose value. No name here loads code or names a file to write.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from es.errors import InputError

SWITCHES = frozenset(
    """
    allow-multiple-definition allow-shlib-undefined apply-dynamic-relocs as-needed Bdynamic be8
    Bstatic Bsymbolic Bsymbolic-functions build-id check-sections demangle disable-new-dtags
    discard-all discard-locals discard-none EB eh-frame-hdr EL emit-relocs enable-new-dtags
    end-group end-lib export-dynamic fatal-warnings fix-cortex-a53-843419 fix-cortex-a8 gc-sections
    gdb-index ignore-data-address-equality ignore-function-address-equality lto-O0 lto-O1 lto-O2
    lto-O3 lto-CGO0 lto-CGO1 lto-CGO2 lto-CGO3 lto-whole-program-visibility nmagic
    no-allow-shlib-undefined no-as-needed no-check-sections no-demangle no-dependent-libraries
    no-dynamic-linker no-eh-frame-hdr no-export-dynamic no-fatal-warnings no-gc-sections
    no-merge-exidx-entries no-pie no-relax no-rosegment no-undefined no-undefined-version
    no-warn-mismatch no-whole-archive noinhibit-exec nostdlib omagic pic-veneer pie pop-state
    push-state relax relax-gp relocatable shared start-group start-lib static strip-all strip-debug
    target1-abs target1-rel undefined-version warn-common warn-unresolved-symbols whole-archive
    """.split()  # noqa: SIM905
)
# Their values are text, which lld never opens.
WITH_TEXT = frozenset(
    """
    build-id compress-debug-sections defsym dynamic-linker entry exclude-libs export-dynamic-symbol
    fini format hash-style icf image-base init keep-unique lto-partitions oformat orphan-handling
    pack-dyn-relocs rpath section-start soname sort-section target2 Tbss Tdata Ttext undefined
    undefined-glob unresolved-symbols wrap
    """.split()  # noqa: SIM905
)
FOLDERS = frozenset({"library-path", "sysroot"})
FILES = frozenset(
    """
    dynamic-list export-dynamic-symbol-list just-symbols retain-symbols-file script
    symbol-ordering-file version-script
    """.split()  # noqa: SIM905
)
LIBRARY, PIPELINE = "library", "lto-newpm-passes"
FOR_LLVM = frozenset({"mllvm", "plugin-opt"})
WITH_VALUE = WITH_TEXT | FOLDERS | FILES | FOR_LLVM | {LIBRARY, PIPELINE}
# These have no long name. The pattern keeps -m from being the start of -mllvm.
JOINED = re.compile(r"-O\d|-z[\w=.-]+|-m(?:\w*elf|aarch64|armelf|hexagon)\w*", re.ASCII)

_SHORT = {
    "e": "entry",
    "h": "soname",
    "L": "library-path",
    "l": LIBRARY,
    "T": "script",
    "u": "undefined",
    "b": "format",
    "E": "export-dynamic",
    "N": "omagic",
    "n": "nmagic",
    "q": "emit-relocs",
    "r": "relocatable",
    "S": "strip-debug",
    "s": "strip-all",
    "X": "discard-locals",
    "x": "discard-all",
    "(": "start-group",
    ")": "end-group",
}
# What these ask for is not in the image: by-products, messages, speed, and what lld ignores.
_IDLE_SWITCH = re.compile(
    r"cref|[Mtv]|trace|verbose|print-(?:map|memory-usage|(?:gc|icf)-sections)|warn-backrefs"
    r"|(?:no-)?color-diagnostics|no-add-needed|no-copy-dt-needed-entries|sort-common"
)
_IDLE_WITH_VALUE = re.compile(
    r"o|output|Map|dependency-file|why-extract|reproduce|threads|thinlto-(?:jobs|cache-\w+)"
    r"|error-limit|color-diagnostics|plugin|rpath-link|y|trace-symbol"
)
_IDLE_PLUGIN_OPTION = re.compile(r"(?:jobs|cache-dir|cache-policy|-pass-through)=.*")


class LldArgument(NamedTuple):
    """An option by its long name, or an input file, whose name is empty."""

    name: str
    value: str | None = None

    def __str__(self) -> str:
        if not self.name:
            return self.value or ""
        if len(self.name) == 1:
            return f"-{self.name}{self.value}"
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"

    @property
    def is_path(self) -> bool:
        return not self.name or self.name in FILES or self.name in FOLDERS


def read_arguments(words: Sequence[str]) -> list[LldArgument]:
    """Those that shape the image. Raises InputError for one that a job cannot hold."""
    rest = iter(words)
    arguments = [_read(word, rest) for word in rest]
    return [
        each
        for each in arguments
        if each and not (each.name == "plugin-opt" and _IDLE_PLUGIN_OPTION.match(each.value or ""))
    ]


def job_argument(word: str) -> LldArgument | None:
    """What one word of a job means, or None if a job may not hold it."""
    if not word.startswith(("-", "@")):
        return LldArgument("", word)
    if JOINED.fullmatch(word):
        return LldArgument(word[1], word[2:])
    name, has_value, value = word.removeprefix("--").partition("=")
    if name not in (WITH_VALUE if has_value else SWITCHES):
        return None
    return LldArgument(name, value if has_value else None)


def _read(word: str, rest: Iterator[str]) -> LldArgument | None:
    if not word.startswith("-"):
        return LldArgument("", word)
    name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
    name = _SHORT.get(name, name)
    if not has_value and (name in SWITCHES or _IDLE_SWITCH.fullmatch(name)):
        return LldArgument(name) if name in SWITCHES else None
    if name in WITH_VALUE or _IDLE_WITH_VALUE.fullmatch(name):
        value = value if has_value else next(rest, "")
        return LldArgument(name, value) if name in WITH_VALUE else None
    if JOINED.fullmatch(joined := word + next(rest, "") if name in ("m", "O", "z") else word):
        return LldArgument(joined[1], joined[2:])
    if word[1:2] in ("L", "l", "T"):
        return LldArgument(_SHORT[word[1]], word[2:])
    raise InputError(f"A link job cannot hold the argument {word[:200]!r}.")
