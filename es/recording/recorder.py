"""Turning the programs of a running build into a recording."""

import contextlib
import os
import re
import shutil
import signal
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from es import tool_names as tools
from es.binaries.archives import THIN_ARCHIVE_MAGIC, ArchiveError, is_archive, members
from es.compilers.base import compiler_class
from es.compilers.driver_flags import COMPILER_CHECK
from es.compilers.gnu_driver import Invocation, expand_response_files, output_of
from es.compilers.recorded import RecordedCommand, SeenCompile, plain_compile
from es.errors import MachineError
from es.linkers import words as linker_words
from es.recording.build_system import make_folder_of
from es.recording.dataflow import Dataflow
from es.recording.deleted import included_files
from es.recording.reads import ReadWatcher
from es.recording.recording import (
    IN_PLACE,
    RecordedCompile,
    RecordedStep,
    Recording,
    digest_of,
    file_digest,
)
from es.recording.trace import Process, trace

# Only these are stored. The rest of the environment may hold secrets.
_VARIABLES = re.compile(
    r"C(?:|_INCLUDE_|PLUS_INCLUDE_|OMPILER_)PATH|SDKROOT|SOURCE_DATE_EPOCH|CCC_OVERRIDE_OPTIONS"
    r"|CLANG_NO_DEFAULT_CONFIG|\w+_DEPLOYMENT_TARGET|LD_(?:RUN|LIBRARY)_PATH|LIBRARY_PATH"
    r"|LDEMULATION|GNUTARGET|ZERO_AR_DATE|COLLECT_GCC(?:_OPTIONS)?|GCC_EXEC_PREFIX"
)
# No step of these needs repeating. What they start is seen by itself.
_IGNORED = tools.BYSTANDERS | tools.MAKES
_SCHEDULERS = tools.MAKES | {"ninja"}
_FILE_CLOCK_LAG = 50_000_000  # File times come from a coarser clock, in nanoseconds.


@dataclass
class BuildCommand:
    """A command that make or ninja ran, with what was compiled and linked in it."""

    process: Process
    sources: set[str] = field(default_factory=set)
    links: list[RecordedStep] = field(default_factory=list)


@dataclass
class BuildRun:
    """What one run of the build did, apart from what it added to the recording."""

    started: int = field(default_factory=lambda: time.time_ns() - _FILE_CLOCK_LAG)  # File time.
    exit_code: int = 0
    compiles: int = 0
    links: list[RecordedStep] = field(default_factory=list)
    failed_links: list[RecordedStep] = field(default_factory=list)
    # The file that stands in for each image that overflows its memory, by the image's path.
    forced_images: dict[Path, Path] = field(default_factory=dict)
    # The cache or distributor that made each object for which no compiler ran here, by digest.
    served: dict[str, str] = field(default_factory=dict)
    programs: list[Process] = field(default_factory=list)  # The first of each name.
    # These serve a rerun. They are never stored, since they may hold secrets.
    command: Sequence[str] = ()
    jobs: dict[Process, BuildCommand] = field(default_factory=dict)  # In the order of their starts.
    folders: set[str] = field(default_factory=set)  # Those in which it was seen to write.


def record(
    command: Sequence[str],
    folder: Path,
    prune: Callable[[Recording, BuildRun], None] = lambda recording, run: None,
) -> tuple[Recording, BuildRun]:
    """Runs the build, and adds what it does to the recording in `folder`, even if it fails.

    `prune` takes out what is not to be stored.
    """
    recording = Recording.load(folder)
    recorder = Recorder(recording)
    recorder.run.command = command
    # A build that has adopted an earlier result is recorded without it.
    try:
        try:
            recorder.run.exit_code = trace(["env", "ES_SHIP=off", *command], recorder)
        except KeyboardInterrupt:
            recorder.run.exit_code = -signal.SIGINT
            recorder.finish(prune)
            raise
        recorder.finish(prune)
    except (MachineError, OSError):
        recorder.expire_outputs()
        raise
    return recording, recorder.run


class _Stamp(NamedTuple):
    inode: int
    size: int
    changed: int


def _stamp(path: str) -> _Stamp | None:
    """None unless the path is a regular file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return _Stamp(status.st_ino, status.st_size, status.st_ctime_ns) if is_file else None


class _Started(NamedTuple):
    """A program that has yet to end, with the files that its words name as they were before."""

    command: RecordedCommand
    inputs: dict[str, str]
    stamps: dict[str, _Stamp | None]


class Recorder:
    """Adds each program that it is told of to a recording."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.run = recording, BuildRun()
        recording.since = recording.since or self.run.started
        self._started: dict[Process, _Started] = {}
        self._compiles: dict[tuple[str, str], RecordedCompile] = {}
        self._made: set[str] = set()  # In this run. The first program to make a file is credited.
        self._by_products: set[str] = set()  # The maps and other such files of this run's links.
        self._known = {*recording.producers, *(each.digest for each in recording.compiles)}
        self._assembly: dict[str, RecordedCompile] = {}  # What -S has written, by its digest.
        self._names: set[str] = set()
        self._outputs: set[str] = set()  # The objects and linked files that this run wrote.
        self._reads = ReadWatcher(recording.since, self._is_built)

    def started(self, process: Process) -> None:
        with self._reads.starting(process, _tool(process)):
            self._note_start(process)

    def ended(self, process: Process, succeeded: bool) -> None:
        with self._reads.ending(process):
            self._note_end(process, succeeded)

    def digest_to_record(self, made: RecordedCompile) -> str:
        """A subclass may change the object, since the build is still waiting for it."""
        return made.digest

    def _is_built(self, digest: str) -> bool:
        return digest in self._known or digest in self.recording.producers

    def _note_start(self, process: Process) -> None:
        tool = _tool(process)
        if (name := os.path.basename(process.executable)) not in self._names:
            self._names.add(name)
            self.run.programs.append(process)
        self._note_job(process)
        if tool in _IGNORED or _checks_compiler(process):
            return
        # A file that cannot be read is for the program itself to report.
        with contextlib.suppress(FileNotFoundError, PermissionError, ArchiveError):
            if tool in tools.LINKERS:
                self._link_started(process)
            elif _compiler(process) or tool in tools.CACHES or self._assembled(process):
                self._started[process] = _Started(_command(process), {}, {})
            elif name == "rm":
                self._removal_started(process)
            elif tool not in tools.GCC_FRONT_ENDS:
                self._tool_started(process)

    def _note_end(self, process: Process, succeeded: bool) -> None:
        started, tool = self._started.pop(process, None), _tool(process)
        if started and not succeeded and tool in tools.LINKERS:
            outputs = _written_by(started)
            if (map_file := linker_words.map_of_link(started.command.words)) not in ("", "-"):
                outputs.setdefault(map_file, "")  # A linker may give up before it writes that.
            self.run.failed_links.append(self._link(process, started, outputs))
        if not (started and succeeded):
            return
        if assembled := self._assembled(process):
            self._assembler_ended(process, started.command, *assembled)
        elif compiler := _compiler(process):
            self._compiler_ended(process, started.command, compiler)
        elif tool in tools.CACHES:
            self._cache_ended(process, started.command)
        else:
            self._step_ended(process, started)

    def _note_job(self, process: Process) -> None:
        if _tool(process) in _SCHEDULERS:
            if job := self._job_of(process):  # The jobs within it count instead.
                del self.run.jobs[job.process]
        elif process.parent and _tool(process.parent) in _SCHEDULERS:
            self.run.jobs[process] = BuildCommand(process)

    def _job_of(self, process: Process | None) -> BuildCommand | None:
        while process and process not in self.run.jobs:
            process = process.parent
        return self.run.jobs[process] if process else None

    def finish(self, prune: Callable[[Recording, BuildRun], None]) -> None:
        def key(each: RecordedCompile) -> tuple[str, ...]:
            return (each.command.directory, each.source, *each.command.words)

        fresh = list(self._compiles.values())
        redone = {*map(key, fresh)}
        earlier = [each for each in self.recording.compiles if key(each) not in redone]
        self.recording.compiles = [*earlier, *fresh]
        self.run.compiles = len(fresh)
        self._reads.close()
        seen = (file.path for copies in self._reads.files.values() for file in copies)
        self.run.folders = set(map(os.path.dirname, seen))
        dataflow = Dataflow.load(self.recording)
        dataflow.add(self.recording, self._reads.runs, self._reads.files)
        dataflow.save(self.recording)
        prune(self.recording, self.run)
        self.recording.save()

    def expire_outputs(self) -> None:
        """Has the next build make again what this one made, since its record could not be kept."""
        for path in self._outputs:
            with contextlib.suppress(OSError):
                os.utime(path, (1, 1))

    def _compiler_ended(self, process: Process, command: RecordedCommand, compiler: str) -> None:
        parent = self._started.get(process.parent) if process.parent else None
        seen = compiler_class(compiler).recognise(command, parent.command if parent else None)
        if not (found := seen or _compile_to_assembly(command)):
            return
        command, source, output = found
        if not (digest := file_digest(os.path.join(command.directory, output))):
            return
        path, generated = os.path.join(command.directory, source), ""
        if (stamp := _stamp(path)) and stamp.changed >= self.recording.since:
            generated = self.recording.keep(Path(path).read_bytes())
        made = RecordedCompile(command, source, command.path(output), digest, generated, compiler)
        if seen:
            self._note_compile(process, made)
        else:
            self._assembly[digest] = made

    def _assembled(self, process: Process) -> tuple[str, RecordedCompile] | None:
        """The file that the program only assembles, if it is just as a compile wrote it."""
        is_driver = _tool(process) in tools.COMPILERS and "-c" in process.words
        is_assembler = _tool(process) == tools.ASSEMBLER and not _compiler(process)
        if not (self._assembly and (is_driver or is_assembler)):
            return None
        asked = Invocation(list(process.words[1:]), process.directory)
        if asked.sources or len(asked.other_sources) != 1:
            return None
        (name,) = asked.other_sources
        compiled = self._assembly.get(file_digest(os.path.join(process.directory, name)) or "")
        return (name, compiled) if compiled else None

    def _assembler_ended(
        self, process: Process, command: RecordedCommand, name: str, compiled: RecordedCompile
    ) -> None:
        output = command.path(output_of(list(command.words[1:])) or f"{Path(name).stem}.o")
        if compiled.output == command.path(name) and (digest := file_digest(output)):
            made = replace(compiled, output=output, digest=digest, assembler=command, assembly=name)
            self._note_compile(process, made)

    def _note_compile(self, process: Process, made: RecordedCompile) -> None:
        made = replace(made, digest=self.digest_to_record(made))
        self._outputs.add(made.output)
        self._compiles[made.output, made.digest] = made
        self._reads.note_output(process, made.output, made.digest)
        self._made.add(made.digest)
        self._known.add(made.digest)
        if job := self._job_of(process):
            job.sources.add(made.source_path)

    def _removal_started(self, process: Process) -> None:
        """Keeps the headers of a folder that is about to go, if something was compiled in it."""
        paths = (os.path.realpath(os.path.join(process.directory, w)) for w in process.words[1:])
        for folder in filter(os.path.isdir, paths):
            used = (Path(each.command.directory) for each in self._compiles.values())
            if any(each.is_relative_to(folder) for each in used):
                for path in included_files(folder):
                    self.recording.deleted[path] = self.recording.keep(Path(path).read_bytes())

    def _cache_ended(self, process: Process, command: RecordedCommand) -> None:
        found = plain_compile(command)
        digest = found and file_digest(os.path.join(command.directory, found.output))
        if digest and digest not in self._known:
            self.run.served[digest] = _tool(process)

    def _link_started(self, process: Process) -> None:
        command = _command(process)
        words = linker_words.with_file_lists(command.words, command.directory)
        command = replace(command, words=words)
        inputs = {}
        for name in linker_words.files_read(words, command.directory):
            stamp = _stamp(path := os.path.join(command.directory, name))
            is_old = not stamp or stamp.changed < self.recording.since
            inputs[name] = IN_PLACE if is_old and os.path.isabs(name) else self._keep(path)
        names = [*linker_words.named_paths(words), linker_words.output_of_link(words)]
        self._started[process] = _Started(command, inputs, _stamps(names, command.directory))

    def _tool_started(self, process: Process) -> None:
        """Notes a program whose words name something that the build made."""
        stamps = _stamps(linker_words.named_paths(process.words), process.directory)
        edits = not tools.OBJECT_EDITORS.isdisjoint(
            [_tool(process), tools.tool_name(process.words[0])]
        )
        inputs = {}
        for name, stamp in stamps.items():
            if stamp:
                path = os.path.join(process.directory, name)
                is_new = stamp.changed >= self.recording.since
                is_ours = is_new and (edits or file_digest(path) in self.recording.producers)
                inputs[name] = self._keep(path) if is_ours else IN_PLACE
        if any(inputs.values()):
            words = [_program_path(process), *process.words[1:]]
            command = RecordedCommand(words, process.directory, _variables(process))
            self._started[process] = _Started(command, inputs, stamps)

    def _step_ended(self, process: Process, started: _Started) -> None:
        (command, inputs, _), outputs = started, _written_by(started)
        # An output that an earlier build left behind is no input, unless there is no other.
        fresh = {n: key for n, key in inputs.items() if n not in outputs or key in self._made}
        if _tool(process) in tools.OBJECT_EDITORS and _has_own_output(command, fresh, outputs):
            fresh = {name: key for name, key in fresh.items() if name not in outputs}
        step = RecordedStep(command, fresh if any(fresh.values()) else inputs, outputs)
        # What runs a linker, as collect2 does, seems to write its map too.
        products = [name for name in outputs if outputs[name] not in self._by_products]
        if _tool(process) in tools.LINKERS:
            step = self._link(process, started, outputs)
            if (linked := step.linked) not in outputs:
                return
            products = [linked]
            self._by_products.update(outputs[name] for name in outputs if name != linked)
            self._outputs.add(command.path(linked))
            self.run.links.append(step)
            if job := self._job_of(process):
                job.links.append(step)
        for name in products:
            digest = outputs[name]
            self._reads.note_output(process, command.path(name), digest)
            if step.is_final_link and digest in self._made:
                digest += f" {command.path(name)}"  # Equal programs each keep their own link.
                self._made.discard(digest)
            self.recording.places[command.path(name)] = digest
            if digest not in self._made and digest not in step.inputs.values():
                self.recording.producers[digest] = step
                self._made.add(digest)

    def _link(self, process: Process, started: _Started, outputs: dict[str, str]) -> RecordedStep:
        command, inputs, before = started
        linked = linker_words.output_of_link(command.words)
        return RecordedStep(
            command,
            {name: key for name, key in inputs.items() if name not in (*outputs, linked)},
            outputs,
            linked,
            self._driver_of(process),
            make_folder_of(process),
            overwrote=bool(before[linked]),
        )

    def _driver_of(self, linker: Process) -> RecordedCommand | None:
        """The compiler's command that runs a linker. Clang may do so through gcc and collect2."""
        driver, parent = None, linker.parent
        while parent and _tool(parent) in (*tools.RECORDED_COMPILERS, "collect2"):
            driver, parent = self._started.get(parent, driver), parent.parent
        return driver.command if driver else None

    def _keep(self, path: str) -> str:
        """Stores a step's input. An archive with objects of the build is stored as its members."""
        content = Path(path).read_bytes()
        if not is_archive(content):
            return self.recording.keep(content)
        inside = [(member.name, member.data[:]) for member in members(Path(path))]
        listing = [(name, digest_of(data)) for name, data in inside]
        is_thin = content.startswith(THIN_ARCHIVE_MAGIC)
        digest = digest_of(repr(listing).encode() if is_thin else content)
        ours = (key in self._known or key in self.recording.producers for _, key in listing)
        if not (is_thin or self.run.served or any(ours)):
            return self.recording.keep(content)
        for _, data in inside:
            self.recording.keep(data)
        self.recording.archives[digest] = listing
        return digest


def _has_own_output(
    command: RecordedCommand, inputs: Mapping[str, str], outputs: Collection[str]
) -> bool:
    """Whether objcopy or strip writes one file from another, and does not change it in place."""
    files = {word for before, word in pairwise(command.words) if before != "--add-gnu-debuglink"}
    return any(key and name in files and name not in outputs for name, key in inputs.items())


def _compile_to_assembly(command: RecordedCommand) -> SeenCompile | None:
    asked = Invocation(list(command.words[1:]), command.directory)
    if "-S" not in asked.flags or "-cc1" in asked.flags or not asked.is_one_compile:
        return None
    source = asked.sources[0]
    return SeenCompile(command, source, asked.output or f"{Path(source).stem}.s")


def _checks_compiler(process: Process) -> bool:
    """Whether a configure step runs it, to try the compiler out."""
    return any(map(COMPILER_CHECK.search, (f"{process.directory}/", *process.words[1:]))) or (
        process.parent is not None
        and _tool(process.parent) in tools.RECORDED_COMPILERS
        and _checks_compiler(process.parent)
    )


def _compiler(process: Process) -> str | None:
    """The name of the compiler that the program is a part of, if it can write an object."""
    if _tool(process) == tools.ASSEMBLER and process.parent and _tool(process.parent) in tools.GCC:
        process = process.parent
    return tools.RECORDED_COMPILERS.get(_tool(process))


def _tool(process: Process) -> str:
    """The program's name in the table of tools, if it is there."""
    # Some toolchains are one program, which looks at the name that it was called by.
    is_multi_call = os.path.basename(process.executable) == "llvm"
    return tools.tool_name(process.words[0] if is_multi_call else process.executable)


def _program_path(process: Process) -> str:
    """An absolute path with the name that the build used, since clang++ and ld.lld go by it."""
    name = process.words[0]
    if "/" in name:
        found: str | None = os.path.join(process.directory, name)
    else:
        found = shutil.which(name, path=process.environment.get("PATH"))
    beside = os.path.join(os.path.dirname(process.executable), os.path.basename(name))
    for path in filter(None, (found, beside)):
        if os.path.realpath(path) == process.executable:
            return os.path.abspath(path)
    return process.executable


def _variables(process: Process) -> dict[str, str]:
    return {key: value for key, value in process.environment.items() if _VARIABLES.fullmatch(key)}


def _command(process: Process) -> RecordedCommand:
    # Builds delete their response files afterwards.
    arguments = expand_response_files(list(process.words[1:]), process.directory)
    words = [_program_path(process), *arguments]
    return RecordedCommand(words, process.directory, _variables(process), process.words[0])


def _written_by(started: _Started) -> dict[str, str]:
    """The digest of each file that a program which has ended names and has changed."""
    command, _, before = started
    after = _stamps(before, command.directory)
    changed = [name for name in before if after[name] and after[name] != before[name]]
    digests = {name: file_digest(os.path.join(command.directory, name)) for name in changed}
    return {name: digest for name, digest in digests.items() if digest}


def _stamps(names: Iterable[str], directory: str) -> dict[str, _Stamp | None]:
    return {name: _stamp(os.path.join(directory, name)) for name in names}
