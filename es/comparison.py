"""A policy beside its rivals: the corpus's own flags, and the best plain threshold."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from es.compilers.base import first_lto, usual_level
from es.linkers.memory import MEMORY_USE_FLAG, RegionUse, declares_regions, printed_regions
from es.linkers.order import ordered_command
from es.policy.policy import Policy
from es.processes.watchdog import watched_folder
from es.project.build import Build, BuildSummary
from es.project.link import Link, LinkPlan
from es.project.linker import LinkError
from es.project.project import Project
from es.project.undefined import UndefinedSymbolError, is_hosted
from es.project.user_commands import run_to_end
from es.safety.protecting import find_protections
from es.safety.protections import Protections

THRESHOLDS = (0, 15, 25, 40, 60)
LIKELIEST_THRESHOLD = 30  # A small budget tries those nearest to it.


def gain(baseline: float, size: float) -> float:
    """The share of the baseline's bytes that is saved."""
    return (baseline - size) / max(baseline, 1)


@dataclass(frozen=True)
class RegionChange:
    """The bytes used in one memory region of the linker script, without the policy and with it."""

    name: str
    length: int
    baseline_bytes: int
    policy_bytes: int

    @property
    def free_bytes(self) -> int:
        """With the policy. It is negative if the region overflows."""
        return self.length - self.policy_bytes


def memory_use(project: Project, build: Build) -> dict[str, RegionUse]:
    """How full each region is. With several artifacts, a region's name says whose it is."""
    first, objects = project.linker, LinkPlan(build.link.objects)
    if not first.companions:
        return _regions(first.link, build.link)
    plans = [(first, build.link), *((each, objects) for each in first.companions)]
    return {
        f"{name} of {linker.artifact_name}": use
        for linker, plan in plans
        for name, use in _regions(linker.link, plan).items()
    }


def _regions(link: Link, plan: LinkPlan) -> dict[str, RegionUse]:
    """Links once more. Linkers report the regions even if one overflows."""
    with watched_folder("es-link-") as scratch:
        flags = [*plan.flags, *(plan.plugin.flags() if plan.plugin else ()), MEMORY_USE_FLAG]
        words, folder = link.command(plan.objects, flags, scratch, scratch / "image")
        words = plan.plugin.wrapped(words, scratch) if plan.plugin else words
        words = ordered_command(words, plan.order, scratch) if plan.order else words
        return printed_regions(run_to_end(words, folder, sandbox=link.sandbox(scratch)).stdout)


def region_changes(project: Project, baseline: Build, build: Build) -> list[RegionChange]:
    """Empty if the link has no regions, or if its linker does not report them."""
    link = project.linker.link
    if link.keeps_every_function or not baseline.elf:
        return []
    is_ordinary = baseline.fits and is_hosted(project.modules[0].target)
    if is_ordinary and not declares_regions(link.other_inputs()):
        return []
    before = memory_use(project, baseline)
    after = memory_use(project, build) if before and build.link != baseline.link else before
    return [
        RegionChange(name, use.length, before[name].used, use.used)
        for name, use in after.items()
        if name in before
    ]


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
    compiler: str = ""  # Its name and version, and the target.
    oz_bytes: int | None = None  # The baseline with the option level=Oz, where that was measured.
    regions: Sequence[RegionChange] = ()
    protected: Sequence[str] | None = None  # Sentences on what no policy may change.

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
        names = " and ".join(f"{each.name} {each.version}" for each in project.compiler.members)
        compiler = f"{names} for {modules[0].target}"
        scope = trained_on, len(corpus.modules)
        return cls(corpus.name, baseline, policy, thresholds, *how, *scope, compiler)

    @property
    def baseline_fits(self) -> bool:
        """A link with --noinhibit-exec passes either way, so its regions are asked too."""
        return self.baseline.fits and all(r.baseline_bytes <= r.length for r in self.regions)

    @property
    def policy_fits(self) -> bool:
        return self.policy.fits and all(region.free_bytes >= 0 for region in self.regions)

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


def compare(
    project: Project, policy: Policy, thresholds: Sequence[int], allow: Collection[str] = ()
) -> ProjectComparison:
    known = policy.trained_on.corpora if policy.trained_on else ()
    protections = find_protections(project, allow=allow)
    try:
        build = protections.project.build(policy)
        violation = protections.violation(build)
    except UndefinedSymbolError as error:
        build, violation = protections.project.baseline, error.cause
    compared = ProjectComparison.of(
        project,
        project.summary(project.baseline),
        replace(protections.project.summary(build), violation=violation),
        {t: threshold_summary(protections, t) for t in thresholds},
        project.modules[0].corpus.signature in known if known else None,
    )
    regions = region_changes(project, project.baseline, build)
    return replace(compared, regions=regions, protected=list(protections.notices()))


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
    def seen_and_unseen(self) -> "tuple[Comparison, Comparison] | None":
        """The projects that the policy was trained on, and those that it was not, if both exist."""
        seen = [project for project in self.projects if project.trained_on]
        unseen = [project for project in self.projects if project.trained_on is False]
        return (Comparison(seen), Comparison(unseen)) if seen and unseen else None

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

    def to_json(self, with_objects: bool = True) -> dict[str, Any]:
        """Without `with_objects`, every figure is of a linked image."""
        corpora = [_project_to_json(project) for project in self.projects]
        document = {**self._totals(), "threshold_bytes": self.threshold_bytes, "corpora": corpora}
        if len(corpora) == 1:
            document |= {k: corpora[0][k] for k in ("regions", "oz_bytes") if k in corpora[0]}
        if parts := self.seen_and_unseen:
            document |= {"seen": parts[0]._totals(), "unseen": parts[1]._totals()}
        if with_objects:
            document |= _object_bytes(self.projects)
            document["worst_modules"] = [vars(c) for c in self.module_changes[:10] if c.growth > 0]
            for own, project in zip(corpora, self.projects, strict=True):
                own |= _object_bytes([project])
        return document

    def _totals(self) -> dict[str, Any]:
        return {
            "baseline_bytes": self.baseline_bytes,
            "policy_bytes": self.policy_bytes,
            "gain": self.gain,
        }


def _object_bytes(projects: Sequence[ProjectComparison]) -> dict[str, int]:
    return {
        "baseline_object_bytes": sum(project.baseline.object_bytes for project in projects),
        "policy_object_bytes": sum(project.policy.object_bytes for project in projects),
    }


def _project_to_json(project: ProjectComparison) -> dict[str, Any]:
    regions = [{**vars(each), "free_bytes": each.free_bytes} for each in project.regions]
    measured = {"regions": regions, "oz_bytes": project.oz_bytes, "protected": project.protected}
    return {
        "name": project.name,
        "compiler": project.compiler,
        "level": project.level,
        "lto": project.lto,
        "trained_on": project.trained_on,
        "modules": len(project.baseline.module_bytes),
        "baseline_bytes": project.baseline.linked_bytes,
        "policy_bytes": project.policy.linked_bytes,
        **{key: value for key, value in measured.items() if value},
        "best_threshold": project.best_threshold,
        "threshold_bytes": {str(t): b.linked_bytes for t, b in project.thresholds.items()},
        "failures": dict(project.policy.failures),
        "left_alone": dict(project.policy.left_alone),
        "caveat": project.policy.caveat,
        "violation": project.policy.violation,
    }
