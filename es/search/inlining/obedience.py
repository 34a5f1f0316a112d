"""Making sure that the compiler follows decisions by name."""

from dataclasses import dataclass

from es.errors import InputError
from es.project.build import Build
from es.project.project import Project


@dataclass
class Obedience:
    """Whether a build has shown that the compiler does as it is asked."""

    is_shown: bool = False

    def require(self, build: Build, project: Project) -> None:
        """Compares what was asked with what was done, where the compiler had chosen otherwise."""
        if self.is_shown:
            return
        usual = {site[:3] for sites in project.baseline.calls().values() for site in sites}
        outcomes = [
            site.inlined == asked
            for part in build.parts
            for sites in part.calls.values()
            for site in sites
            if site.decidable
            and (asked := part.policy.decisions.callees.get(site.callee)) is not None
            and (site.caller, site.callee) not in part.policy.decisions.pairs
            and (site.caller, site.callee, asked) not in usual
        ]
        self.is_shown = any(outcomes)
        if outcomes and not self.is_shown:
            raise InputError(
                f"{project.compiler.path} ignores decisions by name: none of "
                f"{len(outcomes)} calls went as asked.",
                "Name a stock clang with --clang_path.",
            )
