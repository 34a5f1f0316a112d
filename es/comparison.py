"""A policy beside its rivals: the corpus's own flags, and the best plain threshold."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from es.compilers.base import first_lto, usual_level
from es.policy.policy import Policy
from es.project.build import BuildSummary
from es.project.linker import LinkError
from es.project.project import Project
from es.project.undefined import UndefinedSymbolError
from es.safety.protections import Protections, find_protections

THRESHOLDS = (0, 15, 25, 40, 60)
LIKELIEST_THRESHOLD = 30  # A small budget tries those nearest to it.


def gain(baseline: float, size: float) -> float:
    """The share of the baseline's bytes that is saved."""
    return (baseline - size) / max(baseline, 1)


@dataclass(frozen=True)
class ProjectComparison:
    """One project's baseline, beside its builds under a policy and under each threshold."""

    name: str
    baseline: BuildSummary
    policy: BuildSummary
    thresholds: Mapping[int, BuildSummary] = field(default_factory=dict)
    level: str = "Oz"
    lto: str | None = None
    trained_on: bool | None = None  # None where that is not known.
    corpus_modules: int = 0  # More than were built, where only a sample was.

    @classmethod
    def of(
        cls,
        project: Project,
        baseline: BuildSummary,
        policy: BuildSummary,
        thresholds: Mapping[int, BuildSummary],
        trained_on: bool | None,
    ) -> "ProjectComparison":
        modules, corpus = project.modules, project.modules[0].corpus
        how = usual_level(modules), "thin" if corpus.has_thinlto else first_lto(modules)
        return cls(corpus.name, baseline, policy, thresholds, *how, trained_on, len(corpus.modules))

    @property
    def best_threshold(self) -> int | None:
        return min(self.thresholds, key=lambda t: self.thresholds[t].linked_bytes, default=None)


def threshold_policy(threshold: int, project: Project) -> Policy:
    return replace(project.blank_policy, options={"inline-threshold": str(threshold)})


def threshold_summary(protections: Protections, threshold: int) -> BuildSummary:
    """A rival that breaks the link or changes what is protected saves nothing."""
    project = protections.project
    with contextlib.suppress(LinkError):
        build = project.build(threshold_policy(threshold, project), outputs=protections.outputs)
        if not protections.violation(build):
            return project.summary(build)
    return project.summary(project.baseline)


def _policy_summary(protections: Protections, policy: Policy) -> BuildSummary:
    project = protections.project
    try:
        build = project.build(policy)
    except UndefinedSymbolError as error:
        return replace(project.summary(project.baseline), violation=error.cause)
    return replace(project.summary(build), violation=protections.violation(build))


def compare(
    project: Project, policy: Policy, thresholds: Sequence[int], allow: Collection[str] = ()
) -> ProjectComparison:
    known = policy.trained_on.corpora if policy.trained_on else ()
    protections = find_protections(project, allow=allow)
    return ProjectComparison.of(
        project,
        project.summary(project.baseline),
        _policy_summary(protections, policy),
        {t: threshold_summary(protections, t) for t in thresholds},
        project.modules[0].corpus.signature in known if known else None,
    )


@dataclass(frozen=True)
class ModuleChange:
    """One module's object bytes, without the policy and with it."""

    label: str
    baseline_bytes: int
    policy_bytes: int

    @property
    def growth(self) -> int:
        return self.policy_bytes - self.baseline_bytes


@dataclass(frozen=True)
class Comparison:
    """Several projects' comparisons. Totals are sums of bytes, so large modules count most."""

    projects: Sequence[ProjectComparison]

    @property
    def baseline_bytes(self) -> int:
        return sum(project.baseline.linked_bytes for project in self.projects)

    @property
    def policy_bytes(self) -> int:
        return sum(project.policy.linked_bytes for project in self.projects)

    @property
    def gain(self) -> float:
        return gain(self.baseline_bytes, self.policy_bytes)

    @property
    def violations(self) -> list[str]:
        """How the policy may change what the programs do."""
        return [p.policy.violation for p in self.projects if p.policy.violation]

    @property
    def threshold_bytes(self) -> int | None:
        """Each project at its own best threshold."""
        if not all(project.thresholds for project in self.projects):
            return None
        return sum(min(b.linked_bytes for b in p.thresholds.values()) for p in self.projects)

    @property
    def module_changes(self) -> list[ModuleChange]:
        """In object bytes, the worst first."""
        changes = [
            ModuleChange(f"{project.name}/{name}", size, project.policy.module_bytes[name])
            for project in self.projects
            for name, size in project.baseline.module_bytes.items()
        ]
        return sorted(changes, key=lambda change: (-change.growth, change.label))

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_bytes": self.baseline_bytes,
            "policy_bytes": self.policy_bytes,
            "threshold_bytes": self.threshold_bytes,
            "gain": self.gain,
            "baseline_object_bytes": sum(p.baseline.object_bytes for p in self.projects),
            "policy_object_bytes": sum(p.policy.object_bytes for p in self.projects),
            "corpora": [_project_to_json(project) for project in self.projects],
            "worst_modules": [vars(c) for c in self.module_changes[:10] if c.growth > 0],
        }


def _project_to_json(project: ProjectComparison) -> dict[str, Any]:
    return {
        "name": project.name,
        "level": project.level,
        "lto": project.lto,
        "trained_on": project.trained_on,
        "modules": len(project.baseline.module_bytes),
        "baseline_bytes": project.baseline.linked_bytes,
        "policy_bytes": project.policy.linked_bytes,
        "baseline_object_bytes": project.baseline.object_bytes,
        "policy_object_bytes": project.policy.object_bytes,
        "best_threshold": project.best_threshold,
        "threshold_bytes": {str(t): b.linked_bytes for t, b in project.thresholds.items()},
        "failures": dict(project.policy.failures),
        "left_alone": dict(project.policy.left_alone),
        "caveat": project.policy.caveat,
        "violation": project.policy.violation,
    }
