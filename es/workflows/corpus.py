"""The steps of es_corpus: writing a corpus, and saying what it holds and may gain."""

import contextlib
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from es.comparison import Comparison, ProjectComparison, compare
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.extraction.store import CorpusPlan, UpdateCounts, write_corpus
from es.compilers.clang.toolchain import find_toolchain
from es.corpus.census import CallSites, Census, count_call_sites, trial_sample
from es.distributed.local import usable_cores
from es.errors import InputError
from es.project.linker import LinkRunner
from es.project.project import Project
from es.report.corpus import describe, trial_verdict, warnings
from es.report.progress import CompileProgress
from es.runs.runner import JobRunner
from es.ship.policies import load_policy

_TRIAL_THRESHOLDS = (0, 25, 60)


def make_corpus(path: Path, plan: CorpusPlan, threads: int | None) -> UpdateCounts:
    with CompileProgress(len(plan.modules)) as progress:
        return write_corpus(path, plan, threads or usable_cores(), progress.advance)


@dataclass
class CorpusSummary:
    """What es_corpus has found out about a corpus."""

    corpus: Corpus
    census: Census
    written: UpdateCounts | None  # None for a corpus that is only described.
    call_sites: CallSites | None = None
    trial: ProjectComparison | None = None

    def count_call_sites(self, runner: JobRunner) -> None:
        self.call_sites = count_call_sites(self.corpus, self.census.bitcode_bytes, runner)

    def run_trial(self, runner: JobRunner, linker: LinkRunner) -> None:
        # The user's own link needs every object.
        takes_sample = linker.link.keeps_every_function
        modules = trial_sample(self.corpus) if takes_sample else self.corpus.modules
        project = Project(modules, runner, linker)
        self.trial = compare(project, load_policy("pretrained"), _TRIAL_THRESHOLDS)

    def to_json(self) -> dict[str, Any]:
        return {
            **(self.written._asdict() if self.written else {}),
            **asdict(self.census),
            "skipped": [skip._asdict() for skip in self.census.skipped],
            "warnings": warnings(self.census),
            **({"call_sites": asdict(self.call_sites)} if self.call_sites else {}),
            **({"trial": Comparison([self.trial]).to_json()} if self.trial else {}),
        }

    def __str__(self) -> str:
        parts = [describe(str(self.corpus.path), self.census, self.call_sites)]
        parts += warnings(self.census)
        if self.written:
            parts.append(
                "Modules made: {:,}; unchanged: {:,}; removed: {:,}.".format(*self.written)
            )
        if self.trial:
            parts.append(trial_verdict(self.trial))
        elif self.written:
            parts.append(f"To see what there may be to gain: {self._trial_command()}")
        return "\n\n".join(parts)

    def _trial_command(self) -> str:
        command = ["es_corpus", "--describe", str(self.corpus.path), "--trial"]
        with contextlib.suppress(InputError):
            if find_toolchain().identity == self.corpus.toolchain.identity:
                return shlex.join(command)
        return shlex.join([*command, f"--clang_path={self.corpus.toolchain.clang}"])
