"""Opening whole programs, to train a program policy on them or to measure one."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from es.compilers.base import Compiler, Corpus
from es.distributed.local import usable_cores
from es.errors import InputError
from es.jobs import Output
from es.policy.file import read_policy
from es.project.folding_link import FoldingLink
from es.project.linker import LinkRunner
from es.project.project import Project
from es.recording.artifact import Artifact, RecordedBuild, compiles_in, programs_of, shown_path
from es.recording.build_system import ShrinkCommand
from es.recording.proof import prove
from es.recording.recorder import BuildRun
from es.recording.recording import INDEX_FILE, Recording, change_time, file_digest
from es.report.blocks import counted
from es.runs.budget import Budget
from es.runs.runner import JobRunner
from es.search.guess.program import WholeProgram
from es.search.settings import TuningSettings
from es.training.program.request import ProgramSource
from es.workflows.session import Session
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.run import search_linker

_AGAIN = "Run its es_shrink command again, with --max_builds 0."


@dataclass(frozen=True)
class RecordedProgram:
    """The build that an output folder of es_shrink has recorded. Its files must be in place."""

    name: str
    recording: Recording
    artifact: Artifact
    compiler: Compiler
    size_command: str | None = None

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (ShrinkFolder(folder).recording / INDEX_FILE).is_file()

    @classmethod
    def open(cls, folder: Path, size_command: str | None = None) -> "RecordedProgram":
        own = ShrinkFolder(folder)
        recording = Recording.load(own.recording)
        programs = programs_of(recording)
        scope = read_policy(own.policy).scope if own.policy.exists() else None
        # A recording also holds the programs that share sources with the artifact.
        shrunk = [p for p, link in programs.items() if scope and scope.holds_output(link.linked)]
        path = max(shrunk or programs, key=lambda p: len(programs[p].inputs), default="")
        if not (digest := file_digest(path)) or digest != recording.places.get(path):
            raise InputError(f"The program of {folder} is gone, or has been built again.", _AGAIN)
        link, run = programs[path], BuildRun()
        artifact = Artifact(Path(path), digest, link, compiles_in(recording, link), run)
        _require_unedited(folder, recording, (each.source_path for each in artifact.compiles))
        compiler = RecordedBuild(recording, run, ShrinkCommand((), ())).toolchain(artifact, "")
        return cls(str(folder), recording, artifact, compiler, size_command)

    @property
    def fingerprint(self) -> str:
        return self.artifact.digest

    def project(self, runner: JobRunner, outputs: Output) -> Project:
        threads = min(runner.pool.slots, usable_cores())
        proof = prove(self.recording, self.artifact, self.compiler, runner, threads, outputs)
        _require_unedited(self.name, self.recording, proof.modules.all_inputs)
        linker = search_linker(proof, self.size_command)
        return Project(proof.modules.corpus.modules, runner, linker, outputs=outputs)


def _require_unedited(name: object, recording: Recording, paths: Iterable[str]) -> None:
    """A module that no longer gives the build's code would be left out without a word."""
    if edited := next((path for path in paths if change_time(path) > recording.saved), None):
        raise InputError(f"{shown_path(edited)} has changed since {name} was recorded.", _AGAIN)


@dataclass(frozen=True)
class CorpusProgram:
    """A corpus, with the user's link or else with one that drops and folds functions."""

    corpus: Corpus
    link_command: str | None = None
    size_command: str | None = None

    @property
    def name(self) -> str:
        return self.corpus.name

    @property
    def compiler(self) -> Compiler:
        return self.corpus.modules[0].compiler

    @property
    def fingerprint(self) -> str:
        return self.corpus.fingerprint

    def project(self, runner: JobRunner, outputs: Output) -> Project:
        modules = self.corpus.modules
        link = self.link_command or FoldingLink.of(modules)
        linker = LinkRunner(self.compiler, link, self.size_command)
        return Project(modules, runner, linker, outputs=outputs)


@contextmanager
def opened_programs(
    sources: Sequence[ProgramSource], allow: Collection[str], session: Session
) -> Iterator[list[WholeProgram]]:
    """Builds each program plainly. Within the block, LTO links are jobs on the pool."""
    outputs = TuningSettings(budget=Budget()).outputs
    session.say(f"Making the plain builds of {counted(len(sources), 'program')}.")
    unique, known = {each.fingerprint: each for each in sources}, dict[str, WholeProgram]()
    with ExitStack() as held:
        for compiler in dict.fromkeys(each.compiler for each in sources):
            own = held.enter_context(session.for_compiler(compiler)).with_cache()
            listed = [each for each in unique.values() if each.compiler == compiler]
            with ThreadPool(min(own.pool.slots, usable_cores())) as threads:
                programs = threads.map(partial(_opened, own.runner, outputs, allow), listed, 1)
            known |= zip((each.fingerprint for each in listed), programs, strict=True)
            say = own.say if own.has_workers else lambda message: None
            for project in (each.project for each in programs if each.project.lto):
                held.enter_context(project.linker.using(own.pool, say))
        yield [known[source.fingerprint] for source in sources]


def _opened(
    runner: JobRunner, outputs: Output, allow: Collection[str], source: ProgramSource
) -> WholeProgram:
    return WholeProgram(source.name, source.project(runner, outputs), allow)
