"""A recorded build's sources as modules: preprocessed text, with the flags that act on it."""

import hashlib
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from es.compilers.base import Compiler, FrozenCorpus
from es.compilers.driver_flags import without, without_outputs
from es.compilers.facts import ModuleFacts
from es.compilers.gcc import flags as gcc_flags
from es.compilers.gcc.functions import GccFunctions, read_functions
from es.compilers.gcc.installation import Installation
from es.compilers.gcc.probe import accepted_words
from es.compilers.gnu_driver import split_words
from es.compilers.recorded import RecordedCommand, SingleCompile, absolute
from es.errors import InputError
from es.files import write_atomically, write_if_changed
from es.jobs import DEFAULT_CPU_SECONDS, Blob, Job, Output
from es.policy.policy import COMPILER, GCC, Policy
from es.processes.limited import LimitedProcess, run_tool

_FILE = re.compile(rb'^# \d+ "([^<"][^"]*)"(?: 1\b|$)', re.MULTILINE)
# One that is still in force at the end of the file would reach every redeclared function.
_OWN_PRAGMA = re.compile(
    r"^#pragma (?:GCC )?(optimize|target|push_options|pop_options|long_calls)", re.M
)
_INCLUDE_PAIRS, _INCLUDE_WORDS = re.compile("-isystem|-idirafter"), re.compile("-I.+")
_FACTS_VERSION = 3  # Of the stored facts of functions, which a resumed run reads again.
_FRONT_ENDS = {"cc1": gcc_flags.C, "cc1plus": gcc_flags.CXX}


@dataclass(frozen=True, eq=False)
class Module:
    """One source of a build, as preprocessed text."""

    corpus: "Corpus" = field(repr=False)
    name: str
    source: str
    code: Blob
    flags: tuple[str, ...]
    target: str
    functions: GccFunctions = field(repr=False)
    object_path = None

    @property
    def compiler(self) -> Compiler:
        return self.corpus.compiler

    @property
    def label(self) -> str:
        return f"{self.corpus.name}/{self.name}"

    @property
    def level(self) -> str:
        return gcc_flags.level_of(self.flags)

    @property
    def lto(self) -> str | None:
        return gcc_flags.lto_of(self.flags)

    @cached_property
    def facts(self) -> ModuleFacts:
        own = (self.source, self.level, self.target, self.lto, self.functions, self.flags)
        return ModuleFacts(*own, compiler=self.compiler)

    def job(self, policy: Policy = COMPILER, outputs: Output = Output.NONE) -> Job:
        return Job(self.code, self.flags, policy, outputs, self.source, compiler=GCC)


@dataclass(eq=False)
class Corpus:
    """The modules of one artifact. It is made anew from the sources in each run."""

    path: Path
    compiler: Compiler
    modules: list[Module] = field(default_factory=list)
    has_thinlto = False

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def signature(self) -> str:
        return _digest(sorted(PurePosixPath(module.source).name for module in self.modules))[:12]

    @cached_property
    def fingerprint(self) -> str:
        return _digest([(each.name, each.code.digest, each.flags) for each in self.modules])


class _Frozen(NamedTuple):
    code: Blob
    flags: tuple[str, ...]
    functions: GccFunctions
    inputs: list[str]


def freeze(
    compiles: Sequence[SingleCompile], folder: Path, compiler: Compiler, threads: int
) -> FrozenCorpus:
    assert isinstance(compiler, Installation)
    corpus = Corpus(folder.with_name("preprocessed"), compiler)
    corpus.path.mkdir(parents=True, exist_ok=True)
    executor = ThreadPoolExecutor(threads)
    try:
        outcomes = list(executor.map(partial(_frozen, compiler, corpus.path), compiles))
    finally:
        executor.shutdown(cancel_futures=True)
    names, skipped, inputs, seen = [], {}, {}, Counter[str]()
    for each, frozen in zip(compiles, outcomes, strict=True):
        seen[each.name] += 1
        names.append(name := each.name + f".{seen[each.name]}" * (seen[each.name] > 1))
        if isinstance(frozen, str):
            skipped[each.name] = frozen
            continue
        target, inputs[name] = compiler.target(gcc_flags.for_probe(frozen.flags)), frozen.inputs
        corpus.modules.append(
            Module(corpus, name, each.name, frozen.code, frozen.flags, target, frozen.functions)
        )
    if not corpus.modules:
        name, reason = next(iter(skipped.items()))
        raise InputError(f"No source of this build can be tuned. For {name}: {reason}.")
    used = {module.code.path.stem for module in corpus.modules}
    for path in corpus.path.iterdir():
        if path.stem not in used:
            path.unlink()
    return FrozenCorpus(corpus, names, skipped, inputs)


def _frozen(gcc: Installation, folder: Path, each: SingleCompile) -> _Frozen | str:
    """The module, or why the source gives none."""
    command = each.command
    arguments = without_outputs(command.words[1:])
    first = (_jobs(command, [*arguments, "-c"]) or [[""]])[0]
    language = _FRONT_ENDS.get(os.path.basename(first[0]))
    if not language or "-fpreprocessed" in first:
        return "it is not C or C++ that has yet to be preprocessed"
    if not _is_same_compiler(gcc, command):
        return f"another gcc than {gcc.path} compiles it"
    done = run_tool([*command.program, *arguments, "-w", "-E"], folder, cwd=command.directory)
    if done.returncode or not done.stdout.startswith(b"# "):
        said = os.fsdecode(done.stderr).partition("\n")[0]
        return f"it cannot be preprocessed with its line numbers. {said}".strip()
    flags = (*_job_flags(command, each.source, language), "-x", language)
    stem = _digest([hashlib.sha256(done.stdout).hexdigest(), flags, gcc.identity, each.name])[:32]
    write_if_changed(path := folder / f"{stem}.i", done.stdout)
    functions = _functions(gcc, path, flags)
    if isinstance(functions, str):
        return functions
    named = (os.fsdecode(re.sub(rb"\\(.)", rb"\1", name)) for name in _FILE.findall(done.stdout))
    paths = {absolute(command.directory, name) for name in named if not name.endswith("/")}
    return _Frozen(Blob.of(path), flags, functions, sorted(filter(os.path.isfile, paths)))


def _is_same_compiler(gcc: Installation, command: RecordedCommand) -> bool:
    """gcc and g++ of one installation count as one."""
    own, theirs = (
        run_tool([*program, "-print-prog-name=cc1"]).stdout
        for program in ([str(gcc.path)], command.program)
    )
    return os.path.realpath(own.strip()) == os.path.realpath(theirs.strip())


def _job_flags(command: RecordedCommand, source: str, language: str) -> list[str]:
    """Spec files and search paths give way to the known flags that they add, if that is all."""
    flags = gcc_flags.code_flags(command.words[1:], source)
    if (fewer := gcc_flags.without_locations(flags)) == flags:
        return flags
    asked = ["-pipe", "-c", "-x", language, os.devnull]
    own, bare = (_jobs(command, [*each, *asked]) for each in (flags, fewer))
    if own == bare or not (own and bare):
        return fewer if own == bare else flags
    compiled, *later = (without(job, _INCLUDE_PAIRS, _INCLUDE_WORDS) for job in own)
    added = list((Counter(compiled) - Counter(bare[0])).elements())
    if not all(re.fullmatch(gcc_flags.KNOWN, word) for word in added):
        return flags
    # The proof of the recording shows whether the order of these flags matters.
    again = _jobs(command, [*added, *fewer, *asked])
    is_same = list(map(sorted, again)) == list(map(sorted, [compiled, *later]))
    return [*added, *fewer] if is_same else flags


def _jobs(command: RecordedCommand, arguments: Sequence[str]) -> list[list[str]]:
    """The programs that the driver would run."""
    said = run_tool([*command.program, *arguments, "-###"], cwd=command.directory).stderr
    return [split_words(line) for line in os.fsdecode(said).splitlines() if line.startswith(" ")]


def _functions(gcc: Installation, path: Path, flags: tuple[str, ...]) -> GccFunctions | str:
    stored = path.with_suffix(f".json{_FACTS_VERSION}")
    try:
        return GccFunctions.from_json(json.loads(stored.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError):
        pass
    dumped = ["-fdump-ipa-cgraph=symbols", "-fdump-tree-ssa-asmname=code"]
    # LTO ends the compile before its costly half.
    quick = ["-g0", *["-flto", "-fno-fat-lto-objects"] * ("-flto" in accepted_words(gcc))]
    command = [str(gcc.path), *flags, *quick, *dumped, "-w", "-S", str(path.absolute()), "-o", "s"]
    with tempfile.TemporaryDirectory(prefix="es-functions-") as name:
        with LimitedProcess(command, Path(name), 10 * DEFAULT_CPU_SECONDS) as process:
            if failure := process.wait().failure:
                return failure.message.partition("\n")[0]
        symbols, code = (
            file.read_text(errors="replace") if file.exists() else ""
            for file in (Path(name, "symbols"), Path(name, "code"))
        )
    text = path.read_text(errors="replace")
    macros = gcc.macros(gcc_flags.for_probe(flags))
    if _never_fuses(flags):
        macros = frozenset(each for each in macros if not each.startswith("__FP_FAST_FMA"))
    is_redeclarable = flags[-1] == gcc_flags.C and not _has_lasting_pragma(text)
    functions = read_functions(symbols, code, text, macros, is_redeclarable)
    write_atomically(stored, json.dumps(functions.to_json()))
    return functions


def _never_fuses(flags: Sequence[str]) -> bool:
    """ISO C turns the fusing of products and sums off, and gcc's own dialects leave it on."""
    chosen = [flag for flag in flags if flag.startswith("-ffp-contract=")]
    dialects = [flag for flag in flags if flag.startswith(("-std=", "--std=", "-ansi"))]
    is_iso = flags[-1] == gcc_flags.C and bool(dialects) and "gnu" not in dialects[-1]
    return chosen[-1].endswith("=off") if chosen else is_iso


def _has_lasting_pragma(text: str) -> bool:
    depth = 0
    for name in _OWN_PRAGMA.findall(text):
        depth += (name == "push_options") - (name == "pop_options")
        if name == "long_calls" or (depth <= 0 and name in ("optimize", "target")):
            return True
    return depth > 0


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
