"""Fitting another compiler's flags to clang.

Clang is asked, by compiling a tiny file to an object, so it does not matter at which stage or in
which words it refuses a flag. A refused flag is translated or dropped, unless it chooses the
processor: then the entry is skipped.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

from es.compilers.clang.extraction.cc1 import cc1_jobs, run_cc1
from es.compilers.clang.extraction.drivers import Driver, predefined_macros
from es.compilers.clang.extraction.notes import Note
from es.compilers.clang.extraction.store import SkipError
from es.compilers.clang.extraction.targets import PROCESSOR_FLAG, respelt, unchosen
from es.compilers.gnu_driver import source_kind

FlagWords = tuple[str, ...]  # A flag, with its value if that is a word of its own.

_PROBE_SOURCE = "int g(int *);\nint v;\nint f(void) { int a[9]; a[0] = v; return g(a); }\n"
# With these, clang also refuses the flags that it would ignore.
_STRICT = ("-Werror=unused-command-line-argument", "-Werror=ignored-optimization-argument")
_TAKES_ANY_WORD = re.compile(r"-X\w+|-mllvm|-[DUIx]|-include|-imacros|-dumpbase|-aux-info")
# Flags that find and shape the source, or that concern only the link or the messages. If one
# names a missing file, the entry is skipped for that reason.
_NOT_ASKED = re.compile(
    r"(?!-I-$)-[IDUxlLT].*|-include.*|-imacros.*|-i(?:system|quote|dirafter|sysroot).*|-[cSEw]"
    r"|--sysroot.*|-nostd\w*inc.*|-Wp,-(?:[IDU]|include)[^,]*(?:,[^-,][^,]*)?|-Wl,.*|-Xlinker"
    r"|-Qunused-arguments|-Wno-everything|-fmodule-.*|-fprebuilt-module.*",
    re.DOTALL,
)
_LIST = re.compile(r"(-W[ap],|-f(?:no-)?sanitize[\w-]*=)(.*,.*)")
_TRANSLATIONS = ((r"-flto=\d+", "-flto"), (r"-Wa,--defsym[,=]", "-Wa,-defsym,"))

# Predefined macros that tell one processor from another, and those that tell its variants apart.
_PROCESSOR_MACROS = (
    *("__x86_64__", "__i386__", "__arm__", "__aarch64__", "__riscv", "__AVR__", "__MSP430__"),
    *("__mips__", "__powerpc__", "__sparc__", "__m68k__", "__s390__", "__XTENSA__"),
    *("__SIZEOF_POINTER__", "__SIZEOF_INT__", "__BYTE_ORDER__"),
)
_VARIANT_MACROS = (
    *("__ARM_ARCH", "__thumb__", "__ARM_PCS_VFP", "__AVR_ARCH__", "__mips_isa_rev"),
    *("__riscv_flen", "__riscv_compressed", "__riscv_mul", "__riscv_float_abi_soft"),
)


@dataclass(frozen=True)
class _Probe:
    """A compile of a tiny file, to which flags can be added."""

    driver: tuple[str, ...]
    directory: str
    suffix: str
    flags: tuple[str, ...] = ()

    def plus(self, flags: Iterable[FlagWords]) -> "_Probe":
        return replace(self, flags=(*self.flags, *chain(*flags)))

    def accepts(self, flags: Iterable[FlagWords]) -> bool:
        return _refusal(self.plus(flags)) is None


def adapt_flags(
    driver: Driver, arguments: Sequence[str], directory: str, suffix: str
) -> tuple[list[str], list[Note]]:
    """The arguments as clang takes them, and notes of what changed.

    `suffix` is one that names the source's language. Raises SkipError if clang cannot build for
    the processor that the arguments choose.
    """
    end = arguments.index("--") if "--" in arguments else len(arguments)
    given = _grouped(arguments[:end])
    chosen = [flag for flag in given if PROCESSOR_FLAG.fullmatch(flag[0])]
    probe, processor, notes = _keep_processor(
        driver, list(chain(*chosen)), _Probe(driver.command, directory, suffix)
    )
    rest = [flag for flag in given if flag not in chosen]
    asked = [flag for flag in rest if flag[0][0] == "-" and not _NOT_ASKED.fullmatch(flag[0])]
    changes = _changes(probe, list(dict.fromkeys(asked)))
    for flag, kept in changes.items():
        old, new = " ".join(flag), " ".join(kept)
        notes.append(("translated", f"{old} to {new}") if kept else ("dropped", old))
    adapted = [*processor, *chain(*(changes.get(flag, flag) for flag in rest))]
    if driver.gcc:
        notes += _compare_with_gcc(driver, arguments, adapted)
    return [*adapted, *arguments[end:]], notes


def _grouped(arguments: Sequence[str]) -> list[FlagWords]:
    """Joins each flag with its value. An input file stands alone."""
    groups: list[FlagWords] = []
    for word in filter(None, arguments):
        last = groups[-1] if groups else ("",)
        is_value = not word.startswith("-") and not source_kind(word)
        is_value &= not re.search(r"\.(?:o|a|so[.\d]*)$", word)
        takes_value = len(last) == 1 and last[0].startswith("-") and "=" not in last[0]
        if takes_value and (is_value or _TAKES_ANY_WORD.fullmatch(last[0])):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups


def _keep_processor(
    driver: Driver, flags: list[str], probe: _Probe
) -> tuple[_Probe, list[str], list[Note]]:
    """A probe for the entry's processor, clang's flags for that, and notes of what changed."""
    names_target = any("-target" in flag for flag in flags)
    if driver.target is None and not names_target:
        raise SkipError(
            f"the processor of {driver.stands_in_for} is unknown; put that compiler on PATH, "
            "or name its target with --target"
        )
    target = driver.target or ""
    notes: list[Note] = []
    spelt = []
    for flag in flags:
        spelt += (new := respelt(flag, target, flags))
        if new != [flag]:
            notes.append(("translated", f"{flag} to {' '.join(new) or 'nothing'}"))
    defaults = unchosen(driver.default_flags(flags), flags)
    defaults = [new for flag in defaults for new in respelt(flag, target, flags)]
    # On this machine's target, an ignored -mthumb shows that the build meant another one.
    strictness = [_STRICT, ()] if driver.is_cross or names_target else [_STRICT]
    for added in (defaults, []):
        for strict in strictness:
            if (tried := probe.plus([strict, tuple(added + spelt)])).accepts([]):
                return tried, added + spelt, notes + [("added", flag) for flag in added]
    raise SkipError(
        f"clang cannot build for the processor of {' '.join([driver.stands_in_for, *flags])} "
        f"({_refusal(tried)}); mend these flags, or if that compiler is not installed, name its "
        "target with --target"
    )


def _changes(probe: _Probe, flags: list[FlagWords]) -> dict[FlagWords, FlagWords]:
    """What must become of each flag that clang refuses. An empty value drops it."""
    changes = dict.fromkeys(_refused(probe, flags), ())
    if not probe.accepts(flag for flag in flags if flag not in changes):
        # Some flags clash, though each is taken alone. The earlier one stays.
        for end, flag in enumerate(flags, 1):
            if not probe.accepts(each for each in flags[:end] if each not in changes):
                changes[flag] = ()
    # A flag may have been refused only for lack of another, so it is asked beside all the rest.
    whole = probe.plus(flag for flag in flags if flag not in changes)
    salvaged = {flag: _salvaged(whole, flag) for flag in changes}
    if not whole.accepts(salvaged.values()):
        return dict(changes)
    return {flag: kept for flag, kept in salvaged.items() if kept != flag}


def _refused(probe: _Probe, flags: list[FlagWords]) -> list[FlagWords]:
    """Finds them by halving. Entries share most halves, and so the answers."""
    if probe.accepts(flags):
        return []
    half = len(flags) // 2
    return _refused(probe, flags[:half]) + _refused(probe, flags[half:]) if half else flags


def _salvaged(probe: _Probe, flag: FlagWords) -> FlagWords:
    """The flag, a translation of it, or the items of its list that clang takes."""

    def taken(words: FlagWords) -> FlagWords:
        translated = (re.sub(f"^{old}", new, words[0]) for old, new in _TRANSLATIONS)
        spellings = ((word, *words[1:]) for word in (words[0], *translated))
        return next((each for each in spellings if probe.accepts([each])), ())

    if (kept := taken(flag)) or not (listed := _LIST.fullmatch(flag[0])):
        return kept
    # In -Wa,-I,dir,-a the item `-I,dir` has a comma of its own.
    items = re.split(",(?=-)" if listed[1].startswith("-W") else ",", listed[2])
    return tuple(chain(*(taken((listed[1] + item,)) for item in items)))


@lru_cache(maxsize=4096)
def _refusal(probe: _Probe) -> str | None:
    """Clang's reason for refusing the probe, or None if it makes an object."""
    with tempfile.TemporaryDirectory(prefix="es-probe-") as scratch:
        source = Path(scratch, f"probe{probe.suffix}")
        source.write_text(_PROBE_SOURCE)
        try:
            jobs = cc1_jobs(probe.driver, [*probe.flags, "-c", str(source)], probe.directory)
            for job in jobs:
                if job[-1] == str(source):
                    # Passes stay off, since some write files of their own.
                    quiet = ["-w", "-disable-llvm-passes", f"-fmodules-cache-path={scratch}"]
                    run_cc1([*job, *quiet], probe.directory, os.path.join(scratch, "probe.o"))
                    return None
        except SkipError as refusal:
            return str(refusal)
    return "it compiles nothing"


def _compare_with_gcc(driver: Driver, given: Sequence[str], adapted: Sequence[str]) -> list[Note]:
    """Checks the target that comes out, by the macros that the two compilers predefine."""
    machine_flag = re.compile(r"-m(?!llvm).*|-E[BL]").fullmatch
    flags = tuple(filter(machine_flag, given))
    theirs = predefined_macros((driver.gcc, *flags))
    ours = predefined_macros((*driver.command, *filter(machine_flag, adapted)))
    if not theirs or not ours:
        return []

    def differences(names: Sequence[str]) -> list[str]:
        return [
            f"{name} is {theirs.get(name, 'unset')} in gcc and {ours.get(name, 'unset')} in clang"
            for name in names
            if theirs.get(name) != ours.get(name)
        ]

    if found := differences(_PROCESSOR_MACROS):
        command = " ".join([driver.gcc, *flags])
        raise SkipError(f"clang would build for another processor than {command}: {found[0]}")
    return [("variant", difference) for difference in differences(_VARIANT_MACROS)]
