"""The smallest level, -Oz, as a rival of a build that is at another level."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from es.compilers.base import usual_level
from es.policy.policy import Policy
from es.project.build import Build
from es.project.project import Project
from es.search.options.short_list import shortened
from es.search.options.space import available_options, changed, options_trial
from es.search.passes import (
    UNAFFORDABLE,
    OptionChange,
    Steps,
    Trial,
    View,
    build,
    keep,
    keep_if_smaller,
    second_try,
)

SMALLEST_LEVEL = OptionChange("level", "Oz")
_LEAST_BUILDS = 4  # With fewer, the prior's first guess is a better use of a build.


def try_smallest_level(view: View, allow: Collection[str]) -> Steps[None]:
    """Starts the search from -Oz, if that is smaller and passes every check."""
    best, name = view.best, SMALLEST_LEVEL.name
    wanted = changed(best.policy.options, [SMALLEST_LEVEL])
    if name in best.policy.options or shortened(wanted, view) != wanted or not _is_affordable(view):
        return
    offered = (option.name for option in available_options(view, allow))
    if not (rival := _rival(view.project)) or name not in offered:
        return
    (built,) = yield from build(trial := options_trial(best, [SMALLEST_LEVEL]))
    if not isinstance(built, Build):
        return
    if built.policy == rival:
        view.measured.oz_bytes = built.linked_bytes
    if built.linked_bytes < best.linked_bytes and (failure := (yield from keep(trial, built))):
        yield from keep_if_smaller(second_try(trial, failure), view)


@dataclass(frozen=True)
class LevelPass:
    """A final pass that measures -Oz alone, unless the start of the search already has."""

    name = "level"

    def reserve(self, view: View) -> int:
        is_open = view.measured.oz_bytes is None and _is_affordable(view)
        return int(is_open and _rival(view.project) is not None)

    def finish(self, view: View) -> Steps[None]:
        if view.measured.oz_bytes is None and (rival := _rival(view.project)):
            trial = Trial.of(rival, None, call_sites=False, to_beat=0, protected=False)
            (built,) = yield from build(trial)
            if isinstance(built, Build):
                view.measured.oz_bytes = built.linked_bytes
            elif built is UNAFFORDABLE:
                view.measured.skipped.append("-Oz")


def _is_affordable(view: View) -> bool:
    return view.meter.affordable_builds() >= _LEAST_BUILDS


def _rival(project: Project) -> Policy | None:
    """None if the build is at -Oz, or if the option cannot stand for that flag in most of it."""
    compiler, modules, name = project.compiler, project.modules, SMALLEST_LEVEL.name
    if usual_level(modules) == SMALLEST_LEVEL.value:
        return None
    if not compiler.has_option(compiler.options.rows[name], "Oz", project.lto, None):
        return None
    policy = replace(project.blank_policy, options=changed({}, [SMALLEST_LEVEL]), file_options={})
    shares = (compiler.share(policy, each.facts, project.all_levels) for each in modules)
    return policy if 2 * sum(name in share.options for share in shares) > len(modules) else None
