"""Watching which programs of a running build read the files that it has made.

The kernel tells that a file was read, but not by whom. The reader is taken to be each running
program that names the file, or else each one that could have found it by itself. The kernel does
not tell that a program asked for a file's size, so that is inferred from its words and its script.
"""

import contextlib
import enum
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from inotify_simple import INotify, flags

from es import tool_names as tools
from es.binaries import lto
from es.binaries.archives import ArchiveError, is_archive, members
from es.binaries.elf import is_elf
from es.linkers.words import map_of_link, named_paths
from es.recording.recording import change_time, digest_of
from es.recording.trace import Process

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, from which Linux takes the times of files.
_SHELL = re.compile(r"(?:[bd]?a|z|m?k)?sh|busybox")
_RELOCATABLE = (b"\1\0", b"\0\1")  # An ELF file's type, in either byte order.
_EMBEDS = re.compile(rb"incbin|#\s*embed", re.IGNORECASE)
# How Python, CMake, Perl, Ruby, JavaScript and Tcl ask for a size without opening the file.
_ASKS_SIZE = re.compile(
    rb"""getsize|st_size|\bstat(?:Sync)?\s*\(|\bfile\s*[(.]?\s*size\b|(?<![\w"'-])-s\s+["']?\$""",
    re.IGNORECASE,
)
# They learn a file's name at most.
_TAKE_ONLY_NAMES = re.compile(r"basename|dirname|echo|ln|printf|readlink|realpath|test|true|\[")
_LONGEST_SCRIPT = 1 << 20


class Role(enum.Enum):
    """What a program can do with a file that it reads."""

    LINKS = enum.auto()  # It packs objects into an archive or a program, as the recording shows.
    PRINTS = enum.auto()  # Like nm, it writes only to its standard output, or is a recorded step.
    COMPILES = enum.auto()
    MAKE = enum.auto()  # It can put what a program printed into later commands.
    NINJA = enum.auto()  # It only shows what programs print.
    SHELL = enum.auto()
    UNKNOWN = enum.auto()


SCHEDULERS = (Role.MAKE, Role.NINJA)


class SeenFile(NamedTuple):
    """A file that the build wrote, as it was when some program used it."""

    path: str
    digest: str
    written: int
    is_object: bool  # Or an archive of them.
    members: tuple[str, ...] = ()


@dataclass(eq=False)
class ProgramRun:
    """One program's part in the build. Times are those of the files' clock."""

    role: Role
    parent: "ProgramRun | None"
    stdin: str
    stdout: str
    started: int
    has_numbers: bool  # Whether an argument could hold an address or a size.
    ended: int = 0
    # No file that it found at its start is newer. Since Linux 6.13, one can be ahead of the clock.
    found_until: int = 0
    map_path: str = ""  # Where a link writes its map. It may be `stdout`.
    named: set[str] = field(default_factory=set)  # The real paths of the build's own files.
    given: set[SeenFile] = field(default_factory=set)  # Those files, as they were at its start.
    read: set[SeenFile] = field(default_factory=set)
    made: dict[str, str] = field(default_factory=dict)  # The path of each recorded output.
    objects: set[str] = field(default_factory=set)  # What a compiler wrote, also from assembly.

    def ancestors(self) -> Iterator["ProgramRun"]:
        run = self.parent
        while run:
            yield run
            run = run.parent


class ReadWatcher(contextlib.ExitStack):
    """Collects `runs` and `files`. The recorder reads files too, inside `starting` and `ending`."""

    def __init__(self, since: int, is_built: Callable[[str], bool]) -> None:
        super().__init__()
        self._since, self._is_built = since, is_built
        self.runs: list[ProgramRun] = []
        self.files: dict[str, set[SeenFile]] = defaultdict(set)  # By digest.
        self._all: dict[Process, ProgramRun] = {}
        self._running: dict[Process, ProgramRun] = {}
        self._current: dict[str, tuple[tuple[int, ...], SeenFile]] = {}
        self._watched: dict[int, str] = {}
        self._looked_at: set[str] = set()
        self._parents: set[ProgramRun | None] = set()
        self._has_reader = False
        self._events: INotify | None = None
        with contextlib.suppress(OSError):
            self._events = self.enter_context(INotify())

    @contextlib.contextmanager
    def starting(self, process: Process, tool: str) -> Iterator[None]:
        self._collect()
        parent = self._all.get(process.parent) if process.parent else None
        self._parents.add(parent)
        if process.parent and process.parent.pid == process.pid:  # It has replaced that program.
            self._end(process.parent)
        has_numbers = any(re.search(r"=(?:0x[0-9a-f]|\d{3})", word) for word in process.words)
        run = ProgramRun(_role(process, tool), parent, *process.streams, 0, has_numbers)
        if tool in tools.LINKERS and (written := map_of_link(process.words)):
            path = os.path.realpath(os.path.join(process.directory, written))
            run.map_path = run.stdout if written == "-" else path
        for name in (*named_paths(process.words), run.stdin):
            if file := self._look(os.path.join(process.directory, name)):
                run.named.add(file.path)
                run.given.add(file)
                if not self._watch(file):
                    run.read.add(file)
        yield
        self._collect(skipped=run)
        run.found_until = time.time_ns()
        run.started = self._now(run)
        self._all[process] = self._running[process] = run
        self.runs.append(run)

    @contextlib.contextmanager
    def ending(self, process: Process) -> Iterator[None]:
        self._collect()
        run = self._running.get(process)
        yield
        if not run:
            return
        is_redirected = run.parent and run.stdout != run.parent.stdout
        outputs = [*run.made.values(), *([run.stdout] if is_redirected else [])]
        for name in (*named_paths(process.words), *outputs):
            if file := self._look(os.path.join(process.directory, name)):
                self._watch(file)
                # The files' clock is coarse, so an input may seem as new as an output.
                is_new = file.written >= run.started and file not in run.given
                if run.role is Role.COMPILES and file.is_object and is_new:
                    run.objects.add(file.digest)
        if run.role is Role.UNKNOWN and (measured := set(self._measured(process, run))):
            run.read |= measured
            self._has_reader |= any(self._is_built(file.digest) for file in measured)
        self._end(process)
        self._collect(skipped=run)
        self._now(run)

    def note_output(self, process: Process, path: str, digest: str) -> None:
        if run := self._all.get(process):
            run.made[digest] = path

    def _measured(self, process: Process, run: ProgramRun) -> Iterator[SeenFile]:
        """The files whose size a program that is ending may have taken, as `stat app.bin` does."""
        given = [file for file in run.given if not file.is_object]
        name = os.path.basename(process.words[0])
        is_chore = _TAKE_ONLY_NAMES.fullmatch(name) or (name, *process.words[1:2]) == (
            "cmake",
            "-E",
        )
        if not (is_chore or run in self._parents):  # A wrapper leaves its files to its child.
            # One that has changed or removed a file, as chmod and rm do, was given it for that.
            yield from (file for file in given if change_time(file.path) == file.written)
        if self.files and not is_chore and _ASKS_SIZE.search(text := _script_of(process)):
            mentioned = set(map(os.fsdecode, re.findall(rb"[\w+-]*\.[\w.+-]+", text)))
            mentioned.update(os.path.basename(file.path) for file in given)
            for file in (file for copies in self.files.values() for file in copies):
                names = {os.path.basename(file.path), os.path.splitext(file.path)[1]}
                # What an earlier build left would cast doubt on all that this one writes.
                is_new = file.written >= self.runs[0].started
                if is_new and not (file.is_object or mentioned.isdisjoint(names)):
                    yield file

    def _end(self, process: Process) -> None:
        if run := self._running.pop(process, None):
            run.ended = time.time_ns()

    def _now(self, run: ProgramRun) -> int:
        """Where it matters, waits for the files' clock, so that it parts before from after."""
        is_fed = run.named or run.read or run.stdin.startswith("pipe:")
        names_built = any(self._is_built(self._current[path][1].digest) for path in run.named)
        if run.role in (Role.SHELL, Role.UNKNOWN) and is_fed and (names_built or self._has_reader):
            now = time.time_ns()
            while time.clock_gettime_ns(_FILE_CLOCK) <= now:
                time.sleep(0.001)
        return time.clock_gettime_ns(_FILE_CLOCK)

    def _look(self, path: str) -> SeenFile | None:
        """None unless the build wrote the file."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_ctime_ns < self._since:
                return None
            path, stamp = (
                os.path.realpath(path),
                (status.st_ino, status.st_size, status.st_ctime_ns),
            )
            self._looked_at.add(path)
            if path not in self._current or self._current[path][0] != stamp:
                self._current[path] = (stamp, _seen(path, status.st_ctime_ns))
        except (OSError, ValueError, ArchiveError):
            return None
        file = self._current[path][1]
        self.files[file.digest].add(file)
        return file

    def _watch(self, file: SeenFile) -> bool:
        """False if the kernel refuses, as it does beyond its limit on watches."""
        with contextlib.suppress(OSError):
            if self._events:
                self._watched[self._events.add_watch(file.path, flags.CLOSE_NOWRITE)] = file.path
                return True
        return False

    def _collect(self, skipped: ProgramRun | None = None) -> None:
        """Credits the reads since the last call. Some were ours, if made for the `skipped` run."""
        events = self._events.read(timeout=0) if self._events else []
        paths = {self._watched.get(e.wd) for e in events if e.mask & flags.CLOSE_NOWRITE}
        if any(event.mask & flags.Q_OVERFLOW for event in events):
            paths |= {path for run in self._running.values() for path in run.named}
        ours, self._looked_at = self._looked_at, set()
        waiting = {each for run in self._running.values() for each in run.ancestors() if paths}
        for path in filter(None, paths):
            known = self._current[path]
            file = self._look(path) or known[1]
            if self._current[path] is known:
                self._looked_at.discard(path)
            naming = [run for run in self._running.values() if path in run.named]
            readers = [run for run in naming if run not in waiting]
            is_ours = path in ours or (skipped and skipped.role is Role.LINKS and _is_input(file))
            for run in readers or (() if is_ours else self._suspects(file, waiting)):
                run.read |= {known[1], file}  # It may have written the file after reading it.
                self._has_reader |= run.role is not Role.LINKS and self._is_built(file.digest)

    def _suspects(self, file: SeenFile, waiting: Collection[object]) -> list[ProgramRun]:
        """The running programs that may have read a file which none of them names."""
        # What has started make or ninja, as cmake does, leaves the work to that.
        schedulers = (run for run in self._running.values() if run.role in SCHEDULERS)
        idle = {each for run in schedulers for each in (run, *run.ancestors()) if each in waiting}
        running = {
            process: run
            for process, run in self._running.items()
            if run not in waiting or (run.role is Role.UNKNOWN and run not in idle)
        }
        if not (self._is_built(file.digest) or file.members):
            return list(running.values())
        # Running a program reads it and its libraries, but does not show how they were compiled.
        built = [each.executable for each in running if each.executable in self._current]
        is_loaded = file.path in built or (built and _is_input(file) and not file.is_object)
        if is_loaded or (_is_input(file) and any(r.role is Role.LINKS for r in running.values())):
            return []

        def may_have_read(process: Process, run: ProgramRun) -> bool:
            if run.role is Role.COMPILES:
                return _may_embed(process, file)
            # Some build systems read each object, only to see whether it has changed.
            is_build_system = file.is_object and run.found_until < file.written
            return run.role in (Role.SHELL, Role.UNKNOWN) and not is_build_system

        return [run for process, run in running.items() if may_have_read(process, run)]


def _role(process: Process, tool: str) -> Role:
    tool = tool or tools.tool_name(process.words[0])
    if tool in tools.LINKERS or tool in ("ar", "ranlib", "collect2"):
        return Role.LINKS
    if tool in tools.MAKES or tool == "ninja":
        return Role.NINJA if tool == "ninja" else Role.MAKE
    if tool in tools.BYSTANDERS or tool in tools.OBJECT_EDITORS:
        return Role.PRINTS
    if tool in (*tools.COMPILERS, *tools.GCC_FRONT_ENDS, *tools.CACHES):
        return Role.COMPILES
    if tool == tools.ASSEMBLER and "COLLECT_GCC" in process.environment:
        return Role.COMPILES
    return Role.SHELL if _SHELL.fullmatch(os.path.basename(process.executable)) else Role.UNKNOWN


def _script_of(process: Process) -> bytes:
    """The text that an interpreter may be running: its `-c` or `-e`, or the first file it names."""
    for before, word in pairwise(process.words):
        if before in ("-c", "-e"):
            return os.fsencode(word)
        with contextlib.suppress(OSError, ValueError):
            if (path := Path(process.directory, word)).is_file():
                text = path.read_bytes() if path.stat().st_size < _LONGEST_SCRIPT else b""
                return b"" if b"\0" in text else text
    return b""


def _seen(path: str, written: int) -> SeenFile:
    content = Path(path).read_bytes()
    inside = (
        [digest_of(each.data[:]) for each in members(Path(path))] if is_archive(content) else []
    )
    is_object = lto.is_bitcode(content) or (is_elf(content) and content[16:18] in _RELOCATABLE)
    is_object |= bool(inside) or path.endswith((".o", ".obj"))
    return SeenFile(path, digest_of(content), written, is_object, tuple(inside))


def _is_input(file: SeenFile) -> bool:
    """Whether a link takes files of this kind."""
    return file.is_object or bool(re.search(r"\.(?:so(?:\.[\d.]+)?|dylib)$", file.path))


def _may_embed(compile_: Process, file: SeenFile) -> bool:
    """Whether a compile's command, or a file that it names, could make it copy the file in."""
    name = os.fsencode(os.path.basename(file.path))
    texts = [os.fsencode(word) for word in compile_.words if word.startswith("-D")]
    for word in named_paths(compile_.words):
        with contextlib.suppress(OSError, ValueError):
            if (path := Path(compile_.directory, word)).is_file():
                texts.append(text if b"\0" not in (text := path.read_bytes()) else b"")
    return any(name in text or _EMBEDS.search(text) for text in texts)
