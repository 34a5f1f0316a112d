"""Writing a corpus, and knowing which of its modules are still up to date."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from es.compilers.clang.corpus import (
    DESCRIPTION_FILE,
    INDEX_FILE,
    INDEX_VERSION,
    MAX_MODULES,
    OLD_LIST_FILE,
    Clang,
    read_index,
    stays_inside,
)
from es.compilers.clang.extraction.freshness import SizeAndTime, describe_inputs, size_and_time
from es.compilers.clang.extraction.notes import Note, Skip, explain, skip_lines
from es.errors import InputError
from es.files import locked, write_atomically
from es.jobs import Blob
from es.machine import raise_if_exhausted
from es.ownership import require_own

# Only es_corpus reads this folder. Without it, the next run redoes every module.
STAMPS = ".stamps"
# New files wait here until all are made, so that a run which fails changes nothing.
_STAGED = f"{STAMPS}/staged"
_SIDE_FILES = ".side_files"
_STAMP_VERSION = 2
_MAX_NAME_BYTES = 200


class SkipError(Exception):
    """An input that gives no module. The message says why."""


class Extracted(NamedTuple):
    """A module's bitcode and flags, ready to be written into a corpus."""

    bitcode: bytes
    arguments: Sequence[str]  # From -cc1 on, with no input or output.
    inputs: Sequence[str] = ()  # Files whose change makes it stale, starting with the source.
    notes: Sequence[Note] = ()
    side_files: Sequence[str] = ()  # Files that `arguments` name, which every compile reads.
    driver_flags: Sequence[str] = ()  # Those that rule out an option of a policy.


@dataclass(frozen=True)
class PlannedModule:
    """A module that a corpus should hold, with the function that makes it."""

    source: str  # A relative path, which also names the module.
    variant: str  # Tells it from other modules of that source.
    recipe: str  # A digest of all that shapes the module, apart from its input files.
    extract: Callable[[], Extracted]
    notes: Sequence[Note] = ()
    object_path: str = ""  # As the build's link would spell it.


@dataclass(frozen=True)
class CorpusPlan:
    """The modules that a corpus should hold, and the inputs already known to give none."""

    toolchain: Clang
    modules: list[PlannedModule] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)


class UpdateCounts(NamedTuple):
    """How many modules a run of es_corpus made, left unchanged and removed."""

    made: int
    unchanged: int
    removed: int


def digest(*facts: object) -> str:
    """A SHA-256 digest of JSON values."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_corpus(
    path: Path, plan: CorpusPlan, threads: int, on_module: Callable[[], None] = lambda: None
) -> UpdateCounts:
    """Brings the corpus at `path` up to date with the plan.

    The corpus changes only once every module is made. A run that is interrupted, or meets a full
    disk, leaves it as it was, and the next one goes on from the modules that were finished.
    """
    if len(plan.modules) > MAX_MODULES:
        raise InputError(f"That is over {MAX_MODULES:,} modules. Choose some with --include.")
    if not plan.modules:
        raise _nothing_imported(plan.skipped)
    with _locked(path):
        store, earlier = _Store(path, plan.toolchain), _earlier_index(path)
        names, found = module_names(plan.modules), _Findings(skipped=list(plan.skipped))
        store.require_own_modules(names, earlier)
        executor = ThreadPoolExecutor(threads)
        try:
            outcomes = executor.map(store.update, names, plan.modules)
            for name, planned, outcome in zip(names, plan.modules, outcomes, strict=True):
                found.add(name, planned, outcome)
                on_module()
            if not found.modules:
                raise _nothing_imported(found.skipped)
            index = {
                "format_version": INDEX_VERSION,
                "compiler": {"version": plan.toolchain.version, "path": str(plan.toolchain.clang)},
                "notes": explain(found.notes, plan.toolchain),
                "skipped": [skip._asdict() for skip in found.skipped],
                "modules": found.modules,
                "side_files": store.copy_side_files(found.side_files),
                "inputs": describe_inputs(found.sources, found.headers, earlier),
            }
            store.commit({key: value for key, value in index.items() if value != {}})
        except OSError as error:
            raise_if_exhausted(error, tempfile.gettempdir(), path)
            raise
        finally:
            executor.shutdown(cancel_futures=True)
        stale = set(filter(stays_inside, earlier.get("modules", {}))) - found.modules.keys()
        for name in stale:
            store.remove(name)
    return UpdateCounts(found.made, len(found.modules) - found.made, len(stale))


def inputs_of(path: Path, name: str, index: Mapping[str, Any]) -> list[str]:
    """The files that a module was made from. If one was edited meanwhile, those of all modules."""
    try:
        return json.loads(_stamp_of(path, name).read_bytes())["inputs"]
    except FileNotFoundError:
        return [file for files in index["inputs"].values() for file in files]


def _stamp_of(path: Path, name: str) -> Path:
    return path / STAMPS / digest(name)[:32]


def _nothing_imported(skipped: Sequence[Skip]) -> InputError:
    if not skipped:
        return InputError("No module is left to import. Check --include and --exclude.")
    return InputError("\n".join(["No module could be imported:", *skip_lines(skipped)]))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    if not (ours := (path / STAMPS / "lock").exists()):
        require_own(path / _STAGED)
        require_own(path / INDEX_FILE, rb'\A\{\s*"format_version": \d+,\s*"compiler"')
        ours = (path / INDEX_FILE).exists()
    if any((path / name).exists() for name in (DESCRIPTION_FILE, OLD_LIST_FILE)) and not ours:
        raise InputError(f"{path} holds another tool's corpus. Give a new --output_path.")
    try:
        lock = locked(path / STAMPS / "lock", wait=False)
    except BlockingIOError:
        raise InputError(f"Another es_corpus is writing {path}. Wait for it to end.") from None
    except OSError as error:
        raise_if_exhausted(error, path)
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Give another --output_path."
        ) from None
    with lock:
        yield


def _earlier_index(path: Path) -> dict[str, Any]:
    try:
        return read_index(path)
    except InputError:
        return {}  # This run is the rebuild that the message asks for.


def module_names(modules: Sequence[PlannedModule]) -> list[str]:
    """Names each module after its source, with a tag where that is not unique."""
    uses = Counter(planned.source for planned in modules)
    names: dict[str, None] = {}
    for planned in modules:
        folder, base = os.path.split(planned.source)
        short = base if len(os.fsencode(base)) <= _MAX_NAME_BYTES else base[: _MAX_NAME_BYTES // 4]
        name, attempt = os.path.join(folder, short), 0
        while name in names or (not attempt and (uses[planned.source] > 1 or short != base)):
            tag = digest(planned.source, planned.variant, attempt)[:6]
            name, attempt = os.path.join(folder, f"{short}@{tag}"), attempt + 1
        names[name] = None
    return list(names)


class _Updated(NamedTuple):
    """A module that is up to date, with the size and time that each input had when it was read."""

    made: bool
    notes: Sequence[Note]
    inputs: Mapping[str, SizeAndTime | None]
    side_files: Sequence[str]
    driver_flags: Sequence[str]


@dataclass
class _Findings:
    """What a run has learnt of its modules, for the index."""

    skipped: list[Skip]
    made: int = 0
    modules: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: set[Note] = field(default_factory=set)
    sources: dict[str, SizeAndTime | None] = field(default_factory=dict)
    headers: dict[str, SizeAndTime | None] = field(default_factory=dict)
    side_files: set[str] = field(default_factory=set)

    def add(self, name: str, planned: PlannedModule, outcome: _Updated | SkipError) -> None:
        if isinstance(outcome, SkipError):
            self.skipped.append(Skip(planned.source, str(outcome)))
            return
        self.made += outcome.made
        self.modules[name] = {"source": planned.source}
        if planned.object_path:
            self.modules[name]["object"] = planned.object_path
        if outcome.driver_flags:
            self.modules[name]["driver_flags"] = " ".join(outcome.driver_flags)
        self.notes.update(planned.notes, outcome.notes)
        self.notes.update(("side file", path) for path in outcome.side_files)
        self.side_files.update(outcome.side_files)
        for position, (path, seen) in enumerate(outcome.inputs.items()):
            files = self.headers if position else self.sources
            files[path] = files.get(path, seen) and seen


class _ModuleFiles(NamedTuple):
    bitcode: Path
    command: Path
    stamp: Path


class _Store:
    """The files of a corpus's modules, and the stamps that say what each was made from."""

    def __init__(self, path: Path, toolchain: Clang) -> None:
        self._path, self._compiler = path, toolchain.identity
        self._size_and_time = cache(size_and_time)  # Modules share most of their headers.
        self._waiting: list[str] = []  # The modules that are staged.

    def update(self, name: str, planned: PlannedModule) -> _Updated | SkipError:
        """Stages the module, unless the corpus or an unfinished run holds it already."""
        if current := self._if_current(self._files(name), planned):
            return current
        staged = self._staged_files(name)
        try:
            updated = self._if_current(staged, planned) or self._make(staged, planned)
        except SkipError as skip:
            return skip
        self._waiting.append(name)
        return updated

    def require_own_modules(self, names: Iterable[str], earlier: Mapping[str, Any]) -> None:
        """Raises InputError if a module would replace a file that no earlier run wrote."""
        own = set(earlier.get("modules", ()))
        # The index may be damaged, or a run may have ended while it moved its modules into place.
        for folder in (self._path, self._path / _STAGED):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                own.update(json.loads((folder / DESCRIPTION_FILE).read_bytes())["modules"])
        for name in names:
            if name not in own and not (files := self._files(name)).stamp.exists():
                require_own(files.bitcode)
                require_own(files.command)

    def copy_side_files(self, originals: Iterable[str]) -> dict[str, str]:
        """Copies files into the corpus, and returns their names there."""
        copies = {}
        for original in sorted(originals):
            content = Blob.of(Path(original)).digest
            copies[original] = f"{_SIDE_FILES}/{content[:16]}{Path(original).suffix}"
            copy = self._path / copies[original]
            if not (copy.is_file() and Blob.of(copy).digest == content):
                copy.parent.mkdir(exist_ok=True)
                write_atomically(copy, Path(original).read_bytes())
        return copies

    def commit(self, index: Mapping[str, Any]) -> None:
        """Moves the staged modules into place. All that takes room is done before any move."""
        staging = self._path / _STAGED
        staging.mkdir(exist_ok=True)
        description = {"modules": list(index["modules"]), "has_thinlto": False}
        lists = {INDEX_FILE: index, DESCRIPTION_FILE: description}
        for name, content in lists.items():
            write_atomically(staging / name, json.dumps(content, indent=1) + "\n")
        for name in self._waiting:
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
        for name in self._waiting:
            self._files(name).stamp.unlink(missing_ok=True)
            for staged, file in zip(self._staged_files(name), self._files(name), strict=True):
                if staged.exists():
                    staged.replace(file)
        for name in lists:
            (staging / name).replace(self._path / name)
        shutil.rmtree(staging)
        for copy in (self._path / _SIDE_FILES).glob(f"{'[0-9a-f]' * 16}*"):
            if f"{_SIDE_FILES}/{copy.name}" not in index.get("side_files", {}).values():
                copy.unlink()

    def remove(self, name: str) -> None:
        for file in self._files(name):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._path / folder).rmdir()

    def _files(self, name: str) -> _ModuleFiles:
        stamp = _stamp_of(self._path, name)
        return _ModuleFiles(self._path / f"{name}.bc", self._path / f"{name}.cmd", stamp)

    def _staged_files(self, name: str) -> _ModuleFiles:
        stem = self._path / _STAGED / digest(name)[:32]
        return _ModuleFiles(*map(stem.with_suffix, (".bitcode", ".command", ".stamp")))

    def _if_current(self, files: _ModuleFiles, planned: PlannedModule) -> _Updated | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            known = json.loads(files.stamp.read_bytes())
            inputs = {path: self._size_and_time(path) for path in known["inputs"]}
            copyable = all(map(os.path.isfile, known["side_files"]))
            if copyable and known["state"] == self._state(files, planned, inputs):
                notes = [(kind, detail) for kind, detail in known["notes"]]
                return _Updated(False, notes, inputs, known["side_files"], known["driver_flags"])
        return None

    def _make(self, files: _ModuleFiles, planned: PlannedModule) -> _Updated:
        started = time.time_ns()
        module = planned.extract()
        files.stamp.parent.mkdir(exist_ok=True)
        files.stamp.unlink(missing_ok=True)
        write_atomically(files.bitcode, module.bitcode)
        command = "".join(f"{word}\0" for word in module.arguments)
        write_atomically(files.command, os.fsencode(command))
        inputs = {path: self._size_and_time(path) for path in module.inputs}
        # A file that is gone, or was edited during the compile, may not be the one that was read.
        now = time.time_ns()
        inputs |= {
            path: None for path, seen in inputs.items() if seen and started <= seen[1] <= now
        }
        if all(inputs.values()):
            known = {
                "state": self._state(files, planned, inputs),
                "inputs": list(inputs),
                "notes": module.notes,
                "side_files": module.side_files,
                "driver_flags": module.driver_flags,
            }
            write_atomically(files.stamp, json.dumps(known))
        return _Updated(True, module.notes, inputs, module.side_files, module.driver_flags)

    def _state(
        self, files: _ModuleFiles, planned: PlannedModule, inputs: Mapping[str, SizeAndTime | None]
    ) -> str:
        contents = [Blob.of(file).digest for file in (files.bitcode, files.command)]
        return digest(_STAMP_VERSION, self._compiler, planned.recipe, contents, inputs)
