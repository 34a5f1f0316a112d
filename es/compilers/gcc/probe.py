"""Asking a gcc which options it has, and what its `optimize` attribute does to the user's flags."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

from es.compilers.gcc.flags import for_probe
from es.compilers.gcc.installation import Installation
from es.compilers.gcc.options import TABLE
from es.policy.options import BuildStep, target_family

_TO_ASSEMBLY = ("-S", "-x", "c", "-", "-o", "-")
# gcc refuses to inline a function whose options differ in any way, and lists those that do.
_PROGRAM = """
int outside(char *);
static int callee(int x) { return x + 1; }
int caller(int x) { return callee(x); }
int sample(char *to, int *from, float *sum, int n) {
  char buffer[64];
  if (!from) return 0;
  for (int i = 0; i < n; i++) to[i] = 0;
  *sum += sum[1] * sum[2];
  return outside(buffer) + (*from + 1 > *from);
}
"""
_DIFFERENCE = re.compile(r"^ +(\w+) \((\w+)/\w+\)$", re.MULTILINE)
_HELP = re.compile(r"^  -f([\w-]+)", re.MULTILINE)
# gcc lists these with its optimizers, but the attribute refuses them or applies them too late.
_OF_THE_LANGUAGE = """
    rtti threadsafe-statics strict-enums nothrow-opt short-enums short-wchar pack-struct exceptions
    non-call-exceptions
"""
_SWITCHES = {"0": "-fno-", "0x1": "-f"}


def redeclaration(name: str, attribute: str) -> str:
    """A line that gives an attribute to a C function that has been defined."""
    return f"extern __typeof({name}) {name} __attribute__(({attribute}));\n"


def optimize_attribute(flags: Sequence[str]) -> str:
    return f'__optimize__("{",".join(flags)}")'


@cache
def accepted_words(gcc: Installation) -> frozenset[str]:
    """The table's flags that this gcc takes without a remark."""
    families = {target_family(gcc.machine)}
    families |= {"thumb1"} if "arm" in families else set()
    words = [
        word
        for option in TABLE.rows.values()
        if option.step is not BuildStep.LINKER
        if not option.targets or families.intersection(option.targets)
        for value in option.values
        for word in option.words(value)
    ]
    return frozenset(_accepted(gcc, words))


def _accepted(gcc: Installation, words: Sequence[str]) -> Iterator[str]:
    done = gcc.run("-Os", *words, *_TO_ASSEMBLY)
    if not (done.returncode or done.stderr):
        yield from words
    elif len(words) > 1:
        yield from _accepted(gcc, words[: len(words) // 2])
        yield from _accepted(gcc, words[len(words) // 2 :])


@cache
def accepted_attributes(gcc: Installation) -> frozenset[str]:
    """The names of those that this gcc takes. Not every option can be set on one function."""
    names = list(TABLE.attributes)
    source = "".join(
        f"__attribute__(({optimize_attribute([TABLE.attributes[name].text])})) void f{at}() {{}}\n"
        for at, name in enumerate(names)
    )
    said = os.fsdecode(gcc.run("-Os", *_TO_ASSEMBLY, source=source).stderr)
    refused = {int(line) - 1 for line in re.findall(r"^<stdin>:(\d+):", said, re.MULTILINE)}
    return frozenset(name for at, name in enumerate(names) if at not in refused)


def restoring_flags(gcc: Installation, flags: Sequence[str]) -> tuple[str, ...] | None:
    """What an `optimize` attribute must repeat, so that by itself it changes nothing.

    The attribute undoes some flags, and some of the target's own choices. None means that no list
    was found which restores them all.
    """
    return _restoring_flags(gcc, tuple(for_probe(flags)))


@lru_cache(maxsize=256)
def _restoring_flags(gcc: Installation, flags: tuple[str, ...]) -> tuple[str, ...] | None:
    repeated = ["-fdce", *(flag for flag in flags if _is_per_function(gcc, flag))]
    code, differences = _with_attribute(gcc, flags, repeated)
    if differences:
        if not all(name.startswith("flag_") and own in _SWITCHES for name, own in differences):
            return None
        repeated += [_SWITCHES[own] + name[5:].replace("_", "-") for name, own in differences]
        code, differences = _with_attribute(gcc, flags, repeated)
    plain = gcc.run(*flags, "-w", *_TO_ASSEMBLY, source=_PROGRAM).stdout
    is_same = code and _code_of("sample", code) == _code_of("sample", plain)
    return tuple(repeated) if is_same and not differences else None


def is_in_force(gcc: Installation, flags: Sequence[str], word: str) -> bool:
    """Whether a function that is compiled with these flags has this switch anyway."""
    return _is_in_force(gcc, tuple(for_probe(flags)), word)


@lru_cache(maxsize=1024)
def _is_in_force(gcc: Installation, flags: tuple[str, ...], word: str) -> bool:
    repeated = _restoring_flags(gcc, flags)
    code, differences = _with_attribute(gcc, flags, [*repeated, word]) if repeated else (b"", [])
    return bool(code) and not differences


def _with_attribute(
    gcc: Installation, flags: Sequence[str], repeated: Sequence[str]
) -> tuple[bytes, list[tuple[str, str]]]:
    """The program's assembly, and each option that the attribute changes, with its proper value."""
    lines = (redeclaration(name, optimize_attribute(repeated)) for name in ("callee", "sample"))
    with tempfile.TemporaryDirectory(prefix="es-probe-") as folder:
        dump = Path(folder, "inlining")
        # gcc 10 misreads a path with a dash. Without -finline, a build could hide the differences.
        shown = ["-finline", f"-fdump-ipa-inline-details={dump.name}"]
        source = _PROGRAM + "".join(lines)
        done = gcc.run(*flags, *shown, *_TO_ASSEMBLY, source=source, folder=folder)
        if done.returncode or b"bad option" in done.stderr or not dump.exists():
            return b"", []
        report = dump.read_text(errors="replace")
    if "target specific option mismatch" in report:
        return b"", []
    return done.stdout, sorted(set(_DIFFERENCE.findall(report)))


def _code_of(function: str, assembly: bytes) -> bytes:
    """Its instructions, without the numbers of labels, which depend on the other functions."""
    body = assembly.partition(f"\n{function}:".encode())[2].partition(b".size")[0]
    return re.sub(rb"(\.L[A-Z]*)\d+", rb"\1", body)


def _is_per_function(gcc: Installation, flag: str) -> bool:
    if flag.startswith("--param="):
        name = flag.split("=")[1]
        return any(each.startswith(f"{name}=") for each in accepted_attributes(gcc))
    found = re.fullmatch(r"-f(?:no-)?([\w-]+)(?:=[\w.:-]*)?", flag)
    return bool(found and found[1] in _per_function_names(gcc))


@cache
def _per_function_names(gcc: Installation) -> frozenset[str]:
    listed = _HELP.findall(os.fsdecode(gcc.run("--help=optimizers").stdout))
    return frozenset(listed).difference(_OF_THE_LANGUAGE.split())
