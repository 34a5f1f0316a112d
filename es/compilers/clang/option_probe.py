"""Finding which of the table's options a clang and a linker have.

Each is asked about the whole table in a few processes, once; the answer is kept in the cache.
"""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from es.compilers.base import LinkerProgram
from es.compilers.clang.installation import Installation
from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, NO_INLINE, NO_OUTLINE, OPTIONS
from es.compilers.clang.options import LLVM_STEPS, TABLE, llvm_name, respelt
from es.errors import EsError
from es.files import cache_directory, write_atomically
from es.linkers.linker import linker_of_kind, through_driver
from es.policy.options import CONSENT, BuildStep, LinkerKind, Option, in_compile, in_link
from es.processes.limited import run_tool

_SOURCE = "void _start(void) {}\nvoid mainCRTStartup(void) {}\nint main(void) { return 0; }\n"
_SECONDS = 120
_BODY = "{ p[0] = a * 77; p[1] = a ^ 0x1234567; p[2] = a + 0x7654321; p[3] = 9; p[4] = a - %d; }"
# For each protecting attribute: a source, its flags, and a word that is in the assembly only with
# the attribute on all of the source's functions, or only without it.
_ATTRIBUTE_PROBES = {
    NO_OUTLINE: (
        "".join(f"void f{n}(volatile int *p, int a) {_BODY % n}\n" for n in range(4)),
        ["-mllvm", "-enable-machine-outliner=always"],
        "OUTLINED_FUNCTION",
    ),
    NO_INLINE: (
        "static int f0(int a) { return a * a; }\nint f1(int a) { return f0(a); }",
        [],
        "f0",
    ),
}
# A clang for a target without an outliner may have one of these too.
_PROBE_TARGETS = ("", "--target=aarch64-elf", "--target=thumbv7m-eabi", "--target=riscv32")

# A program's complaint about some words, or None if it takes them.
_Attempt = Callable[[Sequence[str]], str | None]


def has_option(
    option: Option,
    value: str,
    toolchain: Installation,
    lto: str | None,
    linker: LinkerProgram | None,
) -> bool:
    """Whether these tools take the value. With no `linker`, it is taken to have clang's LLVM."""
    value = option.values[0] if option.any_integer else value
    if option.step is BuildStep.FRONT_END:
        return " ".join(option.words(value)) not in _compiler_lacks(toolchain)
    linked = in_link(option, lto, linker.kind if linker else LinkerKind.LLD)
    if option.step in LLVM_STEPS and (linked or in_compile(option, lto)):
        words = set(option.words(value))
        # A link gets the table's own spelling, whatever its version.
        in_compiler = words if linked else respelt(sorted(words), toolchain.major)
        if not _compiler_lacks(toolchain).isdisjoint(in_compiler):
            return False
        return not (linked and linker and words & _linker_lacks(toolchain, linker))
    spelt = " ".join(option.words(value))
    return not (linked and linker and spelt in _linker_lacks(toolchain, linker))


@cache
def attribute_spelling(toolchain: Installation, name: str) -> str | None:
    """The spelling of a protecting attribute that this clang is seen to obey, if there is one."""
    attribute = FUNCTION_ATTRIBUTES[name]
    spellings = [attribute.text, *attribute.other_spellings]
    ignored = _remembered(
        [toolchain.identity, spellings],
        lambda folder: _ignored_spellings(toolchain, name, spellings, folder),
    )
    return next((spelling for spelling in spellings if spelling not in ignored), None)


def _ignored_spellings(
    toolchain: Installation, name: str, spellings: Sequence[str], folder: Path
) -> list[str]:
    source, flags, word = _ATTRIBUTE_PROBES[name]
    (folder / "probe.c").write_text(source)

    def shows_word(target: Sequence[str], spelling: str = "") -> bool | None:
        (folder / "probe.csv").write_text("".join(f"f{n},{spelling}\n" for n in range(4)))
        forced = ["-mllvm", "-forceattrs-csv-path=probe.csv"] if spelling else []
        command = [
            str(toolchain.clang),
            *target,
            "-Oz",
            "-S",
            "probe.c",
            "-o",
            "-",
            *flags,
            *forced,
        ]
        status, said = _run(command, folder)
        return None if status else bool(re.search(rf"(?m)^_?{word}\w*:", said))

    is_shown_when_obeyed = name == NO_INLINE
    for target in map(str.split, _PROBE_TARGETS):
        if shows_word(target) == (not is_shown_when_obeyed):
            return [each for each in spellings if shows_word(target, each) != is_shown_when_obeyed]
    return list(spellings)


@cache
def _compiler_lacks(toolchain: Installation) -> frozenset[str]:
    return _remembered([toolchain.identity], lambda folder: _probe_compiler(toolchain, folder))


@cache
def _linker_lacks(toolchain: Installation, linker: LinkerProgram) -> frozenset[str]:
    status = linker.path.stat()
    key = [toolchain.identity, repr(linker), status.st_size, status.st_mtime_ns]
    return _remembered(key, lambda folder: _probe_linker(toolchain, linker, folder))


def _remembered(key: list[object], probe: Callable[[Path], list[str]]) -> frozenset[str]:
    table = [option.words(value) for option in OPTIONS.values() for value in option.values]
    digest = hashlib.sha256(json.dumps([key, table]).encode()).hexdigest()[:32]
    record = cache_directory() / "probes" / f"options-{digest}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return frozenset(json.loads(record.read_bytes())["lacks"])
    with tempfile.TemporaryDirectory(prefix="es-probe-") as scratch:
        Path(scratch, "probe.c").write_text(_SOURCE)
        lacks = probe(Path(scratch))
    with contextlib.suppress(OSError, EsError):  # A cache that cannot be written is no fault.
        record.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(record, json.dumps({"lacks": lacks}))
    return frozenset(lacks)


def _probe_compiler(toolchain: Installation, folder: Path) -> list[str]:
    def attempt(words: Sequence[str], prefix: str = "-mllvm") -> str | None:
        flags = [flag for word in words for flag in (prefix, word)]
        status, said = _run([toolchain.clang, "-fsyntax-only", "probe.c", *flags], folder)
        return said if status else None

    if complaint := attempt([]):
        raise EsError(f"{toolchain.clang} cannot compile a trivial file: {complaint.strip()}")
    words = _llvm_words(OPTIONS.values())
    words += sorted(set(respelt(words, toolchain.major)) - set(words))
    lacks = _refused(words, attempt)
    # Older versions take these two, but only for Hexagon.
    if toolchain.major < 22:
        lacks += [word for word in words if llvm_name(word).startswith("max-store-mem")]
    # -cc1 reads only the last of a flag's values, so each gets a process of its own.
    settings = _spelt(OPTIONS.values(), BuildStep.FRONT_END)
    lacks += [setting for setting in settings if attempt(setting.split(), "-Xclang")]
    # -opt-disable takes any name in silence, so look for each pass in clang's own lists of them.
    skips = [word for word in words if llvm_name(word) == "opt-disable" and word not in lacks]
    passes = set()
    for listing in ("-print-pipeline-passes", "-debug-pass=Arguments") if skips else ():
        _, said = _run([toolchain.clang, "-O3", "-S", "probe.c", "-mllvm", listing], folder)
        passes |= set(re.findall(r"\w[\w-]*", said))
    return lacks + [word for word in skips if word.partition("=")[2] not in passes]


def _probe_linker(toolchain: Installation, linker: LinkerProgram, folder: Path) -> list[str]:
    def link(module: str, flags: Iterable[str]) -> str | None:
        lto = ["-flto"] if module == "bitcode.o" else []
        choice = spelling.driver_choice.format(linker.path)
        passed = through_driver([*spelling.probe_flags, *flags])
        status, said = _run([*clang, *lto, choice, "-nostdlib", module, *passed], folder)
        return said if status else None

    def spelt(step: BuildStep) -> list[str]:
        return _spelt(options, step)

    def own(module: str) -> _Attempt:
        return lambda flags: link(module, " ".join(flags).split())

    clang = [str(toolchain.clang), f"--target={linker.triple}", "-O2"]
    spelling = linker_of_kind(linker.kind)
    options = TABLE.offered(linker.triple, "full", linker.kind, allow=CONSENT)
    options = [option for option in options if in_link(option, "full", linker.kind)]
    _run([*clang, "-c", "probe.c", "-o", "native.o"], folder)
    _run([*clang, "-c", "probe.c", "-flto", "-o", "bitcode.o"], folder)
    # A linker that cannot link the probe is trusted: the build itself will say what it refuses.
    lacks = [] if link("native.o", []) else _refused(spelt(BuildStep.LINKER), own("native.o"))
    if link("bitcode.o", []):
        return lacks
    lacks += _refused(spelt(BuildStep.LINK_LEVEL), own("bitcode.o"))
    lacks += _refused(
        spelt(BuildStep.PIPELINE),
        lambda passes: link("bitcode.o", [spelling.pipeline_flag(passes)]),
    )
    return lacks + _refused(
        _llvm_words(options), lambda words: link("bitcode.o", spelling.llvm_flags(words))
    )


def _spelt(options: Iterable[Option], step: BuildStep) -> list[str]:
    return [" ".join(o.words(v)) for o in options if o.step is step for v in o.values]


def _llvm_words(options: Iterable[Option]) -> list[str]:
    chosen = [option for option in options if option.step in LLVM_STEPS]
    return [word for option in chosen for value in option.values for word in option.words(value)]


def _refused(words: Sequence[str], attempt: _Attempt) -> list[str]:
    """LLVM names all the options that it does not know at once. Others are found by halving."""
    complaint = attempt(words) if words else None
    if complaint is None:
        return []
    if len(words) == 1:
        return list(words)
    if named := [word for word in words if f"argument '{word}'" in complaint]:
        return named + _refused([word for word in words if word not in named], attempt)
    half = len(words) // 2
    return _refused(words[:half], attempt) + _refused(words[half:], attempt)


def _run(command: Sequence[str | Path], folder: Path) -> tuple[int, str]:
    # A build that is being recorded must not see the probe as one of its own commands.
    unset = ("CC_PRINT_OPTIONS", "CCC_OVERRIDE_OPTIONS", "LLD_REPRODUCE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    try:
        done = run_tool(command, folder, cwd=folder, env=environment, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EsError(f"Cannot ask {command[0]} which options it has: {error}") from None
    if done.returncode < 0:  # Something else ended it, which says nothing about an option.
        raise EsError(f"{command[0]} ended with signal {-done.returncode}. Run the command again.")
    return done.returncode, os.fsdecode(done.stdout + done.stderr)
