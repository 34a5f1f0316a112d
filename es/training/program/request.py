"""What a run of `es_trainer --problem program` is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from es.compilers.base import Compiler
from es.jobs import Output
from es.policy.program import ProgramPolicy
from es.project.project import Project
from es.runs.runner import JobRunner
from es.training.request import TrainingRequest


class ProgramSource(Protocol):
    """A program as the user has named it, before anything is compiled."""

    @property
    def name(self) -> str: ...
    @property
    def compiler(self) -> Compiler: ...
    @property
    def fingerprint(self) -> str: ...

    def project(self, runner: JobRunner, outputs: Output) -> Project: ...


@dataclass(frozen=True, kw_only=True)
class ProgramRequest(TrainingRequest):
    """The inputs of such a run. Its programs take the place of corpora."""

    programs: Sequence[ProgramSource]
    eval_programs: Sequence[ProgramSource] = ()
    first_policy: ProgramPolicy

    def identity(self, toolchain: Compiler) -> dict[str, Any]:
        return super().identity(toolchain) | {
            "training corpus": [each.fingerprint[:12] for each in self.programs],
            "validation corpus": [each.fingerprint[:12] for each in self.eval_programs],
            "starting policy": self.first_policy.digest,
        }
