"""Linking a runnable data set with one object replaced, and running it against the plain build."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from es.compilers.base import Module
from es.corpus.datasets import DRIVERS, HOST, RUNNABLE, SPLITS, DatasetFolder
from es.errors import EsError
from es.files import locked
from es.jobs import DEFAULT_CPU_SECONDS, FailureKind, Output
from es.processes.limited import Exit, LimitedProcess

_SHARED_DRIVERS = ("main.c", "hosted.c")
_PROGRAM, _PRINTED = "program", "printed.txt"
_TIMED_RUNS = 3
_CLOCK_STEP = 1e-6  # A time of zero would have no ratio to another.
_RUN_SECONDS = 5  # A right program needs a small part of that.


class WrongProgramError(EsError):
    """A program that does not link, does not end well, or prints something else than before."""


def project_of(module: Module) -> str:
    """The name of the module's data set, or else of its corpus."""
    named = DatasetFolder.in_cache().name_at(module.corpus.path)
    if named is None:
        return module.corpus.name
    return module.name.partition("/")[0] if named.name in SPLITS else named.name


def program_of(module: Module) -> "RunnableProgram | None":
    """The runnable data set that the module belongs to, if this machine can run it."""
    folder, name = DatasetFolder.in_cache(), project_of(module)
    named = folder.name_at(module.corpus.path)
    if not (named and named.target == HOST and name in RUNNABLE):
        return None
    start = f"{name}/" if named.name in SPLITS else ""
    return RunnableProgram(
        name, [m for m in module.corpus.modules if m.name.startswith(start)], folder
    )


@dataclass
class RunnableProgram:
    """A library with a driver, which tests it on made-up inputs and prints a checksum.

    What is run comes from this package alone, and never from a file in the corpus.
    """

    name: str
    modules: Sequence[Module]
    folder: DatasetFolder

    def seconds(self, module: Module, replacement: Path | None = None) -> float:
        """The least CPU time of a few runs. Raises WrongProgramError if any of them goes wrong."""
        replacement = replacement or self._object(module, self._plain)
        expected = (self._plain / _PRINTED).read_text()
        others = [self._object(each, self._plain) for each in self.modules if each is not module]
        with tempfile.TemporaryDirectory(prefix="es-program-") as name:
            self._link([replacement.absolute(), *others], self._plain, Path(name))
            ends = [self._run(Path(name)) for _ in range(_TIMED_RUNS)]
        if wrong := next((end for end in ends if end.output != expected), None):
            raise WrongProgramError(
                f"{self.name} prints {wrong.output.strip()!r:.80}, "
                f"and its plain build prints {expected.strip()!r}."
            )
        return max(min(end.cpu_seconds for end in ends), _CLOCK_STEP)

    @cached_property
    def _plain(self) -> Path:
        """A folder with the objects of the plain build and what that prints. It is made once."""
        row, tree = RUNNABLE[self.name], self.folder.tree(self.name)
        sources = [DRIVERS / name for name in (row["driver"], *_SHARED_DRIVERS)]
        key = [self.modules[0].compiler.identity, row, *map(Path.read_bytes, sources)]
        key += [(module.code.digest, module.facts.flags) for module in self.modules]
        folder = self.folder.root / "programs" / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        with locked(folder.parent / ".lock"):
            if not folder.exists():
                _made_whole(folder, lambda draft: self._build(sources, tree, draft))
        return folder

    def _build(self, drivers: Sequence[Path], tree: Path, folder: Path) -> None:
        compiler = self.modules[0].compiler
        for module in self.modules:
            result = compiler.execute(module.job(outputs=Output.OBJECT))
            if result.failure:
                raise EsError(f"{module.name} failed to compile:", f"\n{result.failure.message}")
            self._object(module, folder).write_bytes(result.object)
        flags = ["-O2", "-w", *RUNNABLE[self.name]["flags"].split()]
        for source in drivers:
            output = folder / f"driver-{source.stem}.o"
            command = [str(compiler.path), *flags, "-c", str(source), "-o", str(output)]
            _finished(command, tree, f"The driver of {self.name} does not compile")
        self._link([self._object(module, folder) for module in self.modules], folder, folder)
        (folder / _PRINTED).write_text(self._run(folder).output)

    def _object(self, module: Module, folder: Path) -> Path:
        return folder / f"module-{self.modules.index(module)}.o"

    def _link(self, objects: Sequence[Path], plain: Path, folder: Path) -> None:
        files = map(os.fspath, [*objects, *sorted(plain.glob("driver-*.o"))])
        driver = str(self.modules[0].compiler.path)
        command = [driver, "-Wl,--gc-sections", *files, "-lm", "-o", _PROGRAM]
        _finished(command, folder, f"{self.name} does not link")

    def _run(self, folder: Path) -> Exit:
        command = [str(folder / _PROGRAM), str(RUNNABLE[self.name]["rounds"])]
        return _finished(command, folder, f"{self.name} fails its own check", _RUN_SECONDS)


def _finished(
    command: Sequence[str], folder: Path, fault: str, seconds: float = DEFAULT_CPU_SECONDS
) -> Exit:
    with LimitedProcess(command, folder, seconds) as process:
        ended = process.wait()
    if ended.failure and ended.failure.kind is FailureKind.TIMEOUT:
        raise WrongProgramError(f"{fault}: it does not end within {seconds:g} CPU seconds.")
    if ended.failure:
        said = ended.output.strip() or ended.failure.message.replace("the compiler", "it")
        raise WrongProgramError(f"{fault}: {said}")
    return ended


def _made_whole(folder: Path, make: Callable[[Path], None]) -> None:
    """Fills a draft first, so that a folder which exists is complete."""
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    make(draft)
    draft.rename(folder)
