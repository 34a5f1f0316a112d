"""What the engine, the search, the recorder and the pools know of a compiler.

A compiler is a folder that `COMPILERS` names. Its `options` module has a `TABLE`, and its
`toolchain` module has a `Toolchain`, which is a `Compiler`, and a `find_toolchain`.
"""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from es.compilers.facts import CallShape, Definition, ModuleFacts, PointerUse, Rounding, Untested
from es.errors import InputError
from es.policy.options import COMPILERS, LinkerKind, Option, OptionTable
from es.policy.policy import Policy

if TYPE_CHECKING:  # es_cc runs no jobs, and starts faster without them.
    from es.compilers.allow_list import AllowList
    from es.compilers.recorded import RecordedCommand, SeenCompile, SingleCompile
    from es.jobs import Blob, CallSite, Job, Output, Result


class Compiler(Hashable, Protocol):
    """One installed compiler. It is a small hashable value, which pools send to other processes."""

    @property
    def name(self) -> str:
        """Its key in `COMPILERS`."""

    @property
    def members(self) -> Sequence[Compiler]:
        """The installed compilers that it stands for: itself, or the two of a mixed build."""

    @property
    def path(self) -> Path: ...
    @property
    def version(self) -> str: ...
    @property
    def identity(self) -> str:
        """Equal on two machines only if their compilers are the same build."""

    @property
    def variables(self) -> Sequence[str]:
        """The environment variables that can change a job's result."""

    @property
    def options(self) -> OptionTable: ...
    @property
    def ship_script(self) -> Path | None:
        """Shell functions that take the place of those in `cc` which are written for clang."""

    def tool(self, name: str) -> Path | None:
        """A companion such as a linker: the one installed with this compiler, else any on PATH."""

    @staticmethod
    def recognise(command: RecordedCommand, parent: RecordedCommand | None) -> SeenCompile | None:
        """The source that a finished program of this compiler made into an object, if any.

        `parent` is the command that started it. No compiler is chosen yet while a build runs.
        """

    def freeze(self, compiles: Sequence[SingleCompile], folder: Path, threads: int) -> FrozenCorpus:
        """Stores a module for each compile in `folder`, and keeps those that are up to date."""

    def has_option(
        self, option: Option, value: str, lto: str | None, linker: LinkerProgram | None
    ) -> bool:
        """Whether this version, and the linker if one is given, takes a value from the table."""

    def has_attribute(self, name: str) -> bool:
        """Whether this version takes a function attribute of the table."""

    def decides_by_caller(self) -> bool:
        """Whether a decision to inline can name the caller as well as the callee."""

    def untested(self, facts: ModuleFacts) -> Untested:
        """What `share` and `link_share` keep from a module, whatever the policy."""

    def share(
        self, policy: Policy, facts: ModuleFacts, all_levels: bool = False, unchecked: bool = False
    ) -> Policy:
        """The part of a policy that applies to one module. Equal shares give equal objects.

        With `unchecked`, nothing will check the linked program, so fragile code is left alone.
        """

    def reason_not_to_allocate(
        self, policy: Policy, problem: str, facts: ModuleFacts, all_levels: bool = False
    ) -> str | None:
        """Why a module's share leaves out the policy's answers to the register allocator."""

    def lto_inputs(self, paths: Iterable[Path], known: Container[bytes]) -> list[ModuleFacts]:
        """The modules for LTO that these objects and archives hold, but the `known` objects."""

    def link_share(
        self,
        policy: Policy,
        target: str,
        lto: str | None,
        linker: LinkerKind | None,
        command: Sequence[str],
        all_levels: bool,
        outputs: Output,
        inputs: Sequence[ModuleFacts] = (),
        unchecked: bool = False,
    ) -> LinkShare:
        """What a link must do to follow a policy. No option overrides the linker's `command`.

        `inputs` are the modules whose code the link generates, under LTO.
        """

    def source_flags(
        self, policy: Policy, modules: Sequence[Module], all_levels: bool
    ) -> SourceFlags:
        """What a ship folder adds to a compile of the one source that these modules come from."""

    def origin(self, module: Module) -> Origin:
        """What a ship folder can compare a later compile with, if no build was recorded."""

    def link_flags(
        self,
        policy: Policy,
        target: str,
        lto: str | None,
        linker: LinkerKind | None,
        command: Sequence[str],
        modules: Sequence[Module] = (),
    ) -> LinkFlags:
        """What a ship folder adds to the artifact's link."""

    def remark_passes(self, outputs: Output) -> str:
        """A pattern for the passes of an LTO link whose remarks tell these outputs, if any do."""

    def read_remarks(self, text: str) -> Result:
        """The stack frames and call sites that such remarks show."""

    def execute(self, job: Job, scratch: Path | None = None) -> Result:
        """Runs the job in a private folder under `scratch`. A failed compile is a result."""

    def reads_files(self, code: bytes) -> bool:
        """Whether a job's input has assembly such as `.incbin`, so that no cache may answer it."""

    def reproducer(self, job: Job, folder: Path) -> list[str]:
        """Writes the job's inputs to `folder`, and returns a command that repeats it there."""

    def allow_list(self, extra: Iterable[str] = ()) -> AllowList:
        """What a worker accepts from its clients, with the operator's `extra` patterns."""

    def code_bytes(self, file: Path) -> int:
        """The code and read-only data in an object or an image for one of its targets."""


class Module(Hashable, Protocol):
    """One source file of a build, stored so that it compiles anywhere without its headers."""

    @property
    def compiler(self) -> Compiler: ...
    @property
    def corpus(self) -> Corpus: ...
    @property
    def name(self) -> str:
        """A path that no other module of the corpus has."""

    @property
    def object_path(self) -> str | None:
        """The name by which the build's link knows its object, if the corpus has that."""

    @property
    def label(self) -> str:
        """Its name after that of the corpus, for messages."""

    @property
    def source(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def level(self) -> str: ...
    @property
    def lto(self) -> str | None:
        """The kind of LTO that its flags ask for: "full", "thin" or None."""

    @property
    def code(self) -> Blob:
        """What its jobs compile, such as bitcode or preprocessed text."""

    @property
    def facts(self) -> ModuleFacts: ...
    @property
    def functions(self) -> Functions: ...

    def job(self, policy: Policy = ..., outputs: Output = ...) -> Job:
        """The job that compiles this module under its share of a policy."""


class Corpus(Protocol):
    """A folder of modules."""

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> Path: ...
    @property
    def modules(self) -> Sequence[Module]: ...
    @property
    def signature(self) -> str:
        """A digest of the sources' names, which recognises a project however it is built."""

    @property
    def fingerprint(self) -> str:
        """A digest of the modules' content, but not of their folder."""

    @property
    def has_thinlto(self) -> bool:
        """Whether its compiles are ThinLTO's own back end, so that the link optimizes nothing."""


class Functions(Protocol):
    """What a module's functions are and do, by symbol. The safety checks rest on these."""

    def definitions(self) -> list[Definition]:
        """Each function that the module defines or declares."""

    def named_by_functions(self) -> dict[str, set[str]]:
        """The symbols that each function names in the source, before anything is inlined."""

    def frame_readers(self) -> dict[str, int]:
        """Each function that looks at its frame, with the callers it sees or `RETURNS_TWICE`."""

    def pointer_use(self) -> PointerUse:
        """Which functions may be called through a pointer, and which make such calls."""

    def call_shapes(self) -> dict[str, CallShape]:
        """Each function that the module calls directly. Only the first guess reads these."""

    def interrupt_handlers(self) -> list[str]:
        """The functions that have the `interrupt` attribute."""

    def rounding_functions(self) -> dict[str, Rounding]:
        """Each function whose floating-point results depend on what the compiler knows there."""

    def assembly_uses_frame_register(self) -> bool:
        """Whether inline assembly names x86's rbp, in its text or in its constraints."""


class PluginUnavailableError(InputError):
    """The compiler or the linker cannot build or load a plugin; the message says why."""


class LinkPlugin(Protocol):
    """Code that follows or records a policy in an LTO link. It raises PluginUnavailableError."""

    def flags(self) -> list[str]:
        """The linker's words that load it."""

    def wrapped(self, command: Sequence[str], scratch: Path) -> list[str]:
        """The link's command, changed so that the plugin finds its policy in `scratch`."""

    def call_sites(self, scratch: Path) -> tuple[CallSite, ...]:
        """What it decided in the link that has just run."""

    def raise_if_refused(self, printed: str) -> None:
        """Looks for the plugin as the cause in what a failed link printed."""


class FrozenCorpus(NamedTuple):
    """The modules that a build's compiles gave."""

    corpus: Corpus
    names: Sequence[str]  # Of each compile's module, in order. The corpus lacks a skipped one.
    skipped: Mapping[str, str]  # Why a source gave no module.
    inputs: Mapping[str, Sequence[str]]  # The source and headers of each module, by its name.


class LinkShare(NamedTuple):
    """The part of a policy that applies to a link."""

    flags: tuple[str, ...] = ()  # For the linker itself, to go after the user's.
    plugin: LinkPlugin | None = None  # For what no flag can say. Without it, the flags still hold.


class SourceFlags(NamedTuple):
    """A policy as flags for one source. A setting is the few words that go or stay together."""

    settings: Sequence[Sequence[str]] = ()
    attributes: bytes = b""  # A side file of attributes for its functions.
    extension: str = "csv"  # Of that file.


class Origin(NamedTuple):
    """What a corpus knows of the compile that one of its modules came from."""

    source: str  # An absolute path.
    flags: Sequence[str]  # As the driver passed them on.
    unedited_files: Sequence[str]  # The source and its headers, or none if any has changed since.


class LinkFlags(NamedTuple):
    """A policy as flags for the linker itself."""

    settings: Mapping[tuple[str, ...], str]  # Each has a POSIX pattern for flags that rule it out.
    needs_gold_plugin: bool = False  # The policy adds LTO, which this linker has only by a plugin.
    required: Sequence[Sequence[str]] = ()  # Settings without which tuned objects would be wrong.


class LinkerProgram(NamedTuple):
    """The linker that a build runs, and the target that it links for."""

    path: Path
    triple: str
    kind: LinkerKind = LinkerKind.LLD


def find_compiler(name: str, path: str | Path | None = None) -> Compiler:
    """The compiler of this kind at `path`, or else the usual one. Raises InputError if unfit."""
    return importlib.import_module(f"{COMPILERS[name]}.toolchain").find_toolchain(path)


def compiler_class(name: str) -> type[Compiler]:
    return importlib.import_module(f"{COMPILERS[name]}.toolchain").Toolchain


def supported(
    options: Iterable[Option],
    compiler: Compiler,
    lto: str | None,
    linker: LinkerProgram | None = None,
) -> list[Option]:
    """The options, each with only the values that these tools have, if it has any."""
    narrowed = []
    for option in options:
        values = tuple(v for v in option.values if compiler.has_option(option, v, lto, linker))
        narrowed += [replace(option, values=values)] if values else []
    return narrowed


def usable(
    options: Mapping[str, str],
    compiler: Compiler,
    lto: str | None,
    linker: LinkerProgram | None = None,
) -> tuple[dict[str, str], list[str]]:
    """A policy's options that these tools have, and the names of those that they lack."""
    rows = compiler.options.rows
    kept = {n: v for n, v in options.items() if compiler.has_option(rows[n], v, lto, linker)}
    return kept, [name for name in options if name not in kept]


def usual_level(modules: Sequence[Module]) -> str:
    """The most common optimization level, such as "Oz", in a sample of the modules."""
    sample = modules[:: len(modules) // 200 + 1]
    return Counter(module.level for module in sample).most_common(1)[0][0]


def first_lto(modules: Sequence[Module]) -> str | None:
    """The kind of LTO of the first module that has any. A few files without it do not count."""
    return next(filter(None, (module.lto for module in modules)), None)
