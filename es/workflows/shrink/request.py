"""What es_shrink and es_tune ask for. They differ only in the source of the project."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es.compilers.base import Compiler, Corpus
from es.policy.file import short_digest
from es.policy.policy import Policy
from es.project.linker import LinkRunner
from es.recording.build_system import ShrinkCommand
from es.search.settings import TuningSettings


class CorpusSource(NamedTuple):
    """A project given as a corpus, with the link that judges it."""

    corpus: Corpus
    linker: LinkRunner


class BuildSource(NamedTuple):
    """A project given as a build to record, with the files of it to shrink."""

    command: ShrinkCommand
    artifacts: Sequence[Path]  # With none, the only program that it links.
    toolchain: Compiler | None = None  # By default, the build's own.


@dataclass(frozen=True, kw_only=True)
class ShrinkRequest:
    """A project to shrink, the settings of the search, and the folder for the result."""

    source: CorpusSource | BuildSource
    output_path: Path
    settings: TuningSettings
    policy: Policy | None = None  # What --policy gave, unless that is the folder's own result.
    policy_folder: Path | None = None  # Where --policy lies, if it is a folder's policy.json.
    toolchain: Compiler | None = None  # By default, the build's own.
    size_command: str | None = None
    all_levels: bool = False
    threads: int = 1  # For the compiles from source, which always run on this machine.

    @property
    def only_measures(self) -> bool:
        return self.settings.budget.max_builds == 0 and not self.settings.only_guesses

    @property
    def policy_digest(self) -> str | None:
        """What tells one --policy from another. The bundled first guess is the same as none."""
        if guess := self.settings.own_guess:
            return guess.digest
        return short_digest(self.policy) if self.policy else None
