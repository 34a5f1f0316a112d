"""What the user could save without any search: by a plain threshold, or by a flag of the link."""

from dataclasses import dataclass, replace

from es.comparison import LIKELIEST_THRESHOLD, THRESHOLDS, threshold_policy
from es.linkers.linker import lld_for
from es.project.build import Build
from es.project.project import Project
from es.search.options.offers import WITH_LTO
from es.search.passes import UNAFFORDABLE, Rejection, Steps, Trial, View, build, relink
from es.search.settings import INLINING, OPTIONS

_WORTH_TELLING = 0.01
_DROPS_UNUSED = frozenset({"--gc-sections", "-gc-sections", "-dead_strip"})


@dataclass(frozen=True)
class AlternativesPass:
    """A final pass that measures the plain build with one flag more.

    A search of options tries or offers them all but garbage collection, which is no option of the
    table, since it can drop what is needed.
    """

    levers: tuple[str, ...]
    name = "alternatives"

    def reserve(self, view: View) -> int:
        thresholds, project = self._least_thresholds(view), view.project
        has_links = thresholds > 1 and view.meter.budget.max_builds is not None
        links = len(self._link_flags(project)) if has_links else 0
        return thresholds + links + (thresholds > 1 and _could_use_lto(project))

    def finish(self, view: View) -> Steps[None]:
        project, baseline = view.project, view.project.baseline
        least, compares = self._least_thresholds(view), OPTIONS not in self.levers
        sizes: dict[str, int | Rejection] = {}
        if compares:
            yield from _try_thresholds(view, least, max(least, 1))
        for flag in self._link_flags(project):
            sizes[flag] = yield from relink(baseline.link.with_flags(flag.removeprefix("-Wl,")))
        if compares and _could_use_lto(project):
            built: Build | Rejection = UNAFFORDABLE
            if least > 1 or view.meter.allows(1, whole=True):
                policy = replace(project.blank_policy, options=WITH_LTO)
                (built,) = yield from build(Trial.of(policy, None, call_sites=False, to_beat=0))
            sizes["-flto"] = built.linked_bytes if isinstance(built, Build) else built
        limit = (1 - _WORTH_TELLING) * baseline.linked_bytes
        view.measured.unused_flags = {
            flag: size
            for flag, size in sizes.items()
            if isinstance(size, int) and 0 < size <= limit
        }
        if compares:
            yield from _try_thresholds(view, least, len(THRESHOLDS))
            view.measured.skipped += [flag for flag in sizes if sizes[flag] is UNAFFORDABLE]

    def _least_thresholds(self, view: View) -> int:
        """How many are tried even if the search could use their builds."""
        builds = view.meter.affordable_builds()
        is_compared = INLINING in self.levers and OPTIONS not in self.levers
        return min(builds // 16 + (builds >= 5), len(THRESHOLDS)) if is_compared else 0

    def _link_flags(self, project: Project) -> list[str]:
        flags = [] if OPTIONS in self.levers else ["-Wl,--icf=all"]
        # Joined objects have no entry point, so garbage collection or LTO would leave nothing.
        if project.linker.link.keeps_every_function or _DROPS_UNUSED & {*project.linker_words}:
            return flags
        return [f"-Wl,{lld_for(project.modules[0].target).drops_unused}", *flags]


def _try_thresholds(view: View, least: int, most: int) -> Steps[None]:
    """Goes on from the best so far, so that a small budget still finds a good threshold."""
    project, tried = view.project, view.measured.thresholds
    while len(tried) < most and (len(tried) < least or view.meter.allows(1, whole=True)):
        best = min(tried, key=lambda t: tried[t].linked_bytes, default=LIKELIEST_THRESHOLD)
        _, threshold = min((abs(t - best), t) for t in THRESHOLDS if t not in tried)
        policy = threshold_policy(threshold, project)
        (built,) = yield from build(Trial.of(policy, None, protected=False))
        if built is UNAFFORDABLE:
            return
        # One that breaks the build or changes what is protected saves nothing.
        if not isinstance(built, Build) or view.limits.protections.violation(built):
            built = project.baseline
        tried[threshold] = project.summary(built)


def _could_use_lto(project: Project) -> bool:
    return not (project.linker.link.keeps_every_function or project.is_lto)
