"""Writing a corpus, and knowing which of its modules are still up to date."""

import contextlib
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from es.compiler.corpus import (
    DESCRIPTION_FILE,
    INDEX_FILE,
    INDEX_VERSION,
    MAX_MODULES,
    read_index,
    stays_inside,
)
from es.compiler.toolchain import Toolchain
from es.corpus.notes import Note, Skip, explain, skip_lines
from es.errors import InputError
from es.files import locked, write_atomically

# Only es_corpus reads this folder. Without it, the next run redoes every module.
STAMPS = ".stamps"
_STAMP_VERSION = 1
_MAX_NAME_BYTES = 200


class SkipError(Exception):
    """An input that gives no module. The message says why."""


class Extracted(NamedTuple):
    """A module's bitcode and flags, ready to be written into a corpus."""

    bitcode: bytes
    arguments: Sequence[str]  # From -cc1 on, with no input or output.
    inputs: Sequence[str] = ()  # Files whose change makes it stale.
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class PlannedModule:
    """A module that a corpus should hold, with the function that makes it."""

    source: str  # A relative path, which also names the module.
    variant: str  # Tells it from other modules of that source.
    recipe: str  # A digest of all that shapes the module, apart from its input files.
    extract: Callable[[], Extracted]
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class CorpusPlan:
    """The modules that a corpus should hold, and the inputs already known to give none."""

    toolchain: Toolchain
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

    An interrupted run keeps the modules that it finished, and the next one goes on from there.
    """
    if len(plan.modules) > MAX_MODULES:
        raise InputError(f"That is over {MAX_MODULES:,} modules. Choose some with --include.")
    if not plan.modules:
        raise _nothing_imported(plan.skipped)
    with _locked(path):
        store, earlier = _Store(path, plan.toolchain), _earlier_modules(path)
        names = _names(plan.modules)
        sources, notes, skipped, made = {}, [], list(plan.skipped), 0
        executor = ThreadPoolExecutor(threads)
        try:
            outcomes = executor.map(store.update, names, plan.modules)
            for name, planned, outcome in zip(names, plan.modules, outcomes, strict=True):
                if isinstance(outcome, SkipError):
                    skipped.append(Skip(planned.source, str(outcome)))
                else:
                    sources[name] = {"source": planned.source}
                    notes += [*planned.notes, *outcome.notes]
                    made += outcome.made
                on_module()
        finally:
            executor.shutdown(cancel_futures=True)
        if not sources:
            raise _nothing_imported(skipped)
        index = {
            "format_version": INDEX_VERSION,
            "compiler": {"version": plan.toolchain.version, "path": str(plan.toolchain.clang)},
            "notes": explain(notes, plan.toolchain),
            "skipped": [skip._asdict() for skip in skipped],
            "modules": sources,
        }
        description = {"modules": list(sources), "has_thinlto": False}
        write_atomically(path / INDEX_FILE, json.dumps(index, indent=1) + "\n")
        write_atomically(path / DESCRIPTION_FILE, json.dumps(description, indent=1) + "\n")
        stale = earlier - sources.keys()
        for name in stale:
            store.remove(name)
    return UpdateCounts(made, len(sources) - made, len(stale))


def _nothing_imported(skipped: Sequence[Skip]) -> InputError:
    if not skipped:
        return InputError("No module is left to import. Check --include and --exclude.")
    return InputError("\n".join(["No module could be imported:", *skip_lines(skipped)]))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    ours = (path / INDEX_FILE).exists() or (path / STAMPS).exists()
    if (path / DESCRIPTION_FILE).exists() and not ours:
        raise InputError(f"{path} holds another tool's corpus. Give a new --output_path.")
    try:
        lock = locked(path / STAMPS / "lock", wait=False)
    except BlockingIOError:
        raise InputError(f"Another es_corpus is writing {path}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Give another --output_path."
        ) from None
    with lock:
        yield


def _earlier_modules(path: Path) -> set[str]:
    try:
        return set(filter(stays_inside, read_index(path).get("modules", {})))
    except InputError:
        return set()  # This run is the rebuild that the message asks for.


def _names(modules: Sequence[PlannedModule]) -> list[str]:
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
    made: bool
    notes: Sequence[Note]


class _Store:
    """The files of a corpus's modules, and the stamps that say what each was made from."""

    def __init__(self, path: Path, toolchain: Toolchain) -> None:
        self._path, self._compiler = path, toolchain.identity
        self._seen: dict[str, tuple[int, int] | None] = {}  # Modules share most of their headers.

    def update(self, name: str, planned: PlannedModule) -> _Updated | SkipError:
        bitcode, command, stamp = self._files(name)
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            known = json.loads(stamp.read_bytes())
            if known["state"] == self._state(name, planned, known["inputs"]):
                return _Updated(False, [(kind, detail) for kind, detail in known["notes"]])
        started = time.time_ns()
        try:
            module = planned.extract()
        except SkipError as skip:
            return skip
        stamp.unlink(missing_ok=True)
        bitcode.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(bitcode, module.bitcode)
        write_atomically(command, os.fsencode("".join(f"{word}\0" for word in module.arguments)))
        # A file that is gone, or was edited during the compile, may not be the one that was read.
        times, now = map(self._size_and_time, module.inputs), time.time_ns()
        if all(seen and not started <= seen[1] <= now for seen in times):
            state = self._state(name, planned, module.inputs)
            known = {"state": state, "inputs": module.inputs, "notes": module.notes}
            stamp.write_text(json.dumps(known))
        return _Updated(True, module.notes)

    def remove(self, name: str) -> None:
        for file in self._files(name):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._path / folder).rmdir()

    def _files(self, name: str) -> tuple[Path, Path, Path]:
        stamp = self._path / STAMPS / digest(name)[:32]
        return self._path / f"{name}.bc", self._path / f"{name}.cmd", stamp

    def _state(self, name: str, planned: PlannedModule, inputs: Sequence[str]) -> str:
        sizes = [file.stat().st_size for file in self._files(name)[:2]]
        times = list(map(self._size_and_time, inputs))
        return digest(_STAMP_VERSION, self._compiler, planned.recipe, sizes, times)

    def _size_and_time(self, path: str) -> tuple[int, int] | None:
        if path not in self._seen:
            try:
                status = os.stat(path)
                self._seen[path] = (status.st_size, status.st_mtime_ns)
            except OSError:
                self._seen[path] = None
        return self._seen[path]
