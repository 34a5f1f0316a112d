"""What was seen of a build. Files go by the digest of their content, so renaming hides nothing.

A recording grows from run to run: a build that compiles one changed file and links again adds
to what is known of the other files.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from es.compilers.gnu_driver import Invocation
from es.compilers.recorded import RecordedCommand
from es.files import write_atomically
from es.policy.policy import CLANG
from es.tool_names import CLANG as CLANG_NAMES
from es.tool_names import tool_name

_FORMAT_VERSION = 1
INDEX_FILE, _FILES = "recording.json", "files"
IN_PLACE = ""  # Stands for the digest of an input that is read where it lies, such as libc.


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: str | Path) -> str | None:
    try:
        return digest_of(Path(path).read_bytes()) if os.path.isfile(path) else None
    except OSError:
        return None


def change_time(path: str | Path) -> int:
    """When a file last changed, which no copy or checkout can set back. 0 if it is missing."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


@dataclass(frozen=True)
class RecordedCompile:
    """One source that a compiler's driver made into one object."""

    command: RecordedCommand  # It may compile other sources too, and link them.
    source: str  # As the command spells it.
    output: str  # An absolute path.
    digest: str  # Of the object.
    generated: str = ""  # The digest of the source, if the build wrote it and so may delete it.
    compiler: str = CLANG  # Its key in `COMPILERS`.
    # If the command only writes assembly, the one that assembles it, and its name for that file.
    assembler: RecordedCommand | None = None
    assembly: str = ""

    @property
    def source_path(self) -> str:
        return self.command.path(self.source)

    @property
    def links_too(self) -> bool:
        """Whether its command also links, so that the object has a name of the driver's choice."""
        return self._invocation.links

    @property
    def product(self) -> str:
        """What its command is asked for: the object, the assembly or the program."""
        if self.assembler:
            return self.assembler.path(self.assembly)
        given = self._invocation
        return self.command.path(given.output or "a.out") if given.links else self.output

    @property
    def identity(self) -> str:
        """It is the same in every run of the build."""
        return f"{self.source_path}\n{self.product}"

    @property
    def words_digest(self) -> str:
        return digest_of(repr(list(self.command.words[1:])).encode())

    @property
    def _invocation(self) -> Invocation:
        return Invocation(list(self.command.words[1:]), self.command.directory)


@dataclass(frozen=True)
class RecordedStep:
    """A link, or a tool such as strip or objcopy. Files are named as the command spells them."""

    command: RecordedCommand
    inputs: Mapping[str, str]  # The digest of each file that it may have read.
    outputs: Mapping[str, str]  # The digest of each file that it wrote.
    linked: str = ""  # For a link, the output that is the program.
    driver: RecordedCommand | None = None  # The compiler's command that ran this link.
    make_folder: str = ""  # Where the outermost make works, if one runs this link.
    overwrote: bool = False  # Whether an earlier build had left that program in its place.

    @property
    def linked_digest(self) -> str:
        """The digest of the file as the linker wrote it, before any step changes it."""
        return self.outputs[self.linked]

    @property
    def is_run_by_gcc(self) -> bool:
        """Whether the build's own command for this link is one of gcc."""
        is_clang = self.driver and tool_name(os.path.realpath(self.driver.words[0])) in CLANG_NAMES
        return "COLLECT_GCC" in self.command.variables and not is_clang

    @property
    def is_final_link(self) -> bool:
        is_partial = not {"-r", "-i", "-Ur", "--relocatable"}.isdisjoint(self.command.words)
        return bool(self.linked) and not is_partial


@dataclass
class Recording:
    """The compiles and steps of a build, with copies of the files that the steps read."""

    folder: Path
    since: int = 0  # When the first recorded build began, in nanoseconds of file time.
    compiles: list[RecordedCompile] = field(default_factory=list)
    producers: dict[str, RecordedStep] = field(default_factory=dict)  # By each output's digest.
    # The name and digest of each member, for archives that are kept as their members.
    archives: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # Outputs' digests, by absolute path.
    prebuilt: list[str] = field(default_factory=list)  # What even a full build does not compile.
    # The source of each compile outside the artifact, with its object's path if that is left.
    forgotten_compiles: list[tuple[str, str]] = field(default_factory=list)
    forgotten_links: list[str] = field(default_factory=list)  # The paths that they wrote.
    deleted: dict[str, str] = field(default_factory=dict)  # Headers that went with a work folder.

    @classmethod
    def load(cls, folder: Path) -> "Recording":
        """An empty recording if the folder holds none that is whole."""
        try:
            stored = json.loads((folder / INDEX_FILE).read_bytes())
            steps = [read_step(**step) for step in stored["steps"]]
            recording = cls(
                folder,
                stored["since"],
                [_compile(**each) for each in stored["compiles"]],
                {digest: steps[number] for digest, number in stored["producers"].items()},
                {key: list(map(tuple, members)) for key, members in stored["archives"].items()},
                stored["places"],
                stored["prebuilt"],
                list(map(tuple, stored.get("forgotten_compiles", ()))),
                stored.get("forgotten_links", []),
                stored.get("deleted", {}),
            )
            is_whole = all(recording.file(digest).exists() for digest in stored["files"])
            return recording if is_whole and stored["format"] == _FORMAT_VERSION else cls(folder)
        except (OSError, ValueError, LookupError, TypeError):
            return cls(folder)

    def save(self) -> None:
        """Also forgets whatever led only to files that are no longer in the build's tree."""
        self.places = {path: key for path, key in self.places.items() if os.path.exists(path)}
        live = set(self.behind(self.places.values(), through_programs=True))
        self.producers = {key: step for key, step in self.producers.items() if key in live}
        self.archives = {key: members for key, members in self.archives.items() if key in live}
        live |= {*(each.generated for each in self.compiles), *self.deleted.values()}
        steps = {id(step): step for step in self.producers.values()}
        numbers = {key: number for number, key in enumerate(steps)}
        (self.folder / _FILES).mkdir(parents=True, exist_ok=True)
        kept = {file.name for file in (self.folder / _FILES).iterdir()}
        stored = {
            "format": _FORMAT_VERSION,
            "since": self.since,
            "compiles": list(map(asdict, self.compiles)),
            "steps": list(map(asdict, steps.values())),
            "producers": {key: numbers[id(step)] for key, step in self.producers.items()},
            "archives": self.archives,
            "places": self.places,
            "prebuilt": self.prebuilt,
            "forgotten_compiles": self.forgotten_compiles,
            "forgotten_links": self.forgotten_links,
            "deleted": self.deleted,
            "files": sorted(kept & live),
        }
        write_atomically(self.folder / INDEX_FILE, json.dumps(stored))
        for digest in kept - live:
            self.file(digest).unlink()

    @property
    def saved(self) -> int:
        """The file time of the last `save`, which follows the build."""
        return change_time(self.folder / INDEX_FILE)

    def behind(self, digests: Iterable[str], through_programs: bool = False) -> Iterator[str]:
        """These files, and all that went into them, as far back as objects and linked programs."""
        pending, seen = list(digests), {IN_PLACE}
        while pending:
            if (digest := pending.pop()) not in seen:
                seen.add(digest)
                yield digest
                step = self.producers.get(digest)
                if step and (through_programs or not step.is_final_link):
                    pending += step.inputs.values()
                pending += [member for _, member in self.archives.get(digest, ())]

    def file(self, digest: str) -> Path:
        return self.folder / _FILES / digest

    def keep(self, content: bytes) -> str:
        """Stores a copy, and returns its digest."""
        digest = digest_of(content)
        path = self.file(digest)
        if not path.exists() or path.stat().st_size != len(content):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        else:
            path.touch()  # Its time says when a step last read such a file.
        return digest


def _compile(command: dict, assembler: dict | None = None, **rest: Any) -> RecordedCompile:
    second = RecordedCommand(**assembler) if assembler else None
    return RecordedCompile(RecordedCommand(**command), assembler=second, **rest)


def read_step(command: dict, driver: dict | None, **rest: Any) -> RecordedStep:
    recorded_driver = RecordedCommand(**driver) if driver else None
    return RecordedStep(RecordedCommand(**command), driver=recorded_driver, **rest)
