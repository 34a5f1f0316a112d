"""What the user could save without any search: by a plain threshold, or by a flag or two."""

from dataclasses import dataclass, replace

from es.comparison import LIKELIEST_THRESHOLD, THRESHOLDS, threshold_policy
from es.linkers.linker import is_elf_target, lld_for
from es.project.build import Build
from es.project.project import Project
from es.search.options.offers import WITH_LTO
from es.search.passes import (
    UNAFFORDABLE,
    AddedFlags,
    Rejection,
    Steps,
    Trial,
    View,
    build,
    plain_size,
)
from es.search.settings import INLINING, OPTIONS

_WORTH_TELLING = 0.01
_DROPS_UNUSED = frozenset({"--gc-sections", "-gc-sections", "-dead_strip"})
_OWN_SECTIONS = ("-ffunction-sections", "-fdata-sections")
_BUILDS_WORTH_ONE = 16  # A search of options with this budget spares one for garbage collection.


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
        if OPTIONS in self.levers:
            has_links = view.meter.affordable_builds() >= _BUILDS_WORTH_ONE
        links = len(self._lacking(project)) if has_links else 0
        return thresholds + links + (thresholds > 1 and _could_use_lto(project))

    def finish(self, view: View) -> Steps[None]:
        project, baseline = view.project, view.project.baseline
        least, compares = self._least_thresholds(view), OPTIONS not in self.levers
        sizes: dict[str, int | Rejection] = {}
        if compares:
            yield from _try_thresholds(view, least, max(least, 1))
        for flags in self._lacking(project):
            sizes[str(flags)] = yield from plain_size(flags)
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
        else:
            view.measured.unmeasured_flags += [f for f in sizes if not isinstance(sizes[f], int)]

    def _least_thresholds(self, view: View) -> int:
        """How many are tried even if the search could use their builds."""
        builds = view.meter.affordable_builds()
        is_compared = INLINING in self.levers and OPTIONS not in self.levers
        return min(builds // 16 + (builds >= 5), len(THRESHOLDS)) if is_compared else 0

    def _lacking(self, project: Project) -> list[AddedFlags]:
        folding = [] if OPTIONS in self.levers else [AddedFlags(link=("--icf=all",))]
        # Joined objects have no entry point, so garbage collection or LTO would leave nothing.
        if project.linker.link.keeps_every_function:
            return folding
        dropping = (lld_for(project.modules[0].target).drops_unused,)
        collecting = AddedFlags(
            _lacking_sections(project) if OPTIONS in self.levers else (),
            () if _DROPS_UNUSED & {*project.linker_words} else dropping,
        )
        return [collecting, *folding] if any(collecting) else folding


def _lacking_sections(project: Project) -> tuple[str, ...]:
    """The flags for a section each that most modules lack. LTO drops what is unused by itself."""
    modules = project.modules
    if project.is_lto or not is_elf_target(modules[0].target):
        return ()
    counts = {flag: sum(flag in each.facts.flags for each in modules) for flag in _OWN_SECTIONS}
    return tuple(flag for flag, count in counts.items() if 2 * count < len(modules))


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
