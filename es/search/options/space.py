"""The options that a search may try on one project."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from es.binaries.lto import is_bitcode
from es.compilers.base import LinkerProgram, supported, usable, usual_level
from es.linkers.linker import linker_named
from es.optimizers.thompson import Thompson
from es.policy.option_prior import Beliefs, prior
from es.policy.options import Hazard, Option, Reach, in_link, target_family
from es.policy.policy import Policy
from es.project.build import Build
from es.project.project import Project
from es.search.options.features import code_features, cxx_share, learned_beliefs
from es.search.passes import (
    OptionChange,
    Trial,
    View,
)

# How likely an option of each reach is to break a rule, as a multiple of the usual odds.
_DANGERS = dict(zip(Reach, (0.1, 0.15, 0.5, 1.2, 2.5), strict=True))


def changes_between(old: Mapping[str, str], new: Mapping[str, str]) -> list[OptionChange]:
    """Options that go come first, so that bisection blames one that was added."""
    gone = [OptionChange(name, None) for name in sorted(old.keys() - new.keys())]
    return gone + [
        OptionChange(n, value) for n, value in sorted(new.items()) if old.get(n) != value
    ]


def changed(options: Mapping[str, str], changes: Iterable[OptionChange]) -> dict[str, str]:
    merged = {**options, **dict(changes)}
    return {name: value for name, value in merged.items() if value is not None}


def options_trial(best: Build, changes: Sequence[OptionChange]) -> Trial:
    """The best build with these changes to the options of the whole program."""

    def policy_with(chosen: Sequence[OptionChange]) -> Policy:
        return replace(best.policy, options=changed(best.policy.options, chosen))

    return Trial(changes, policy_with, best)


def available_options(view: View, allow: Collection[str]) -> list[Option]:
    """The options that the tools and the link can take, with consent, and that no flag decides."""
    project = view.project
    table = project.compiler.options
    decided = table.contradicted(project.linker_words[1:], is_linker=True)
    tunable = [project.modules[index].facts for index in project.tunable_modules]
    contradicted = {flags: table.contradicted(flags) for flags in {f.user_flags for f in tunable}}
    each_decides = [
        contradicted[facts.user_flags] | project.compiler.untested(facts).options
        for facts in tunable
    ]
    # A compile leaves out what its own flags decide, but an LTO link cannot tell files apart.
    decided |= set.intersection(*each_decides) if each_decides else set()
    if project.is_lto:
        decided = decided.union(*contradicted.values(), _untested_in_link(project))
    target = project.modules[0].target
    decided |= view.limits.protections.confinement.unconfined | view.options_without_routine
    offered = table.offered(target, project.lto, project.linker_kind, allow, _avoided(view))
    free = [option for option in offered if option.name not in decided]
    if view.limits.is_cautious:
        free = [option for option in free if not option.is_structural]
    if not project.linker.takes_options:
        free = [option for option in free if not in_link(option, project.lto, project.linker_kind)]
    if project.linker.sharing_links or not project.linker.takes_options:
        free = [option for option in free if not table.requires_link(option, project.lto)]
    return supported(free, project.compiler, project.lto, _linker_program(project))


def available_attributes(view: View, allow: Collection[str] = ()) -> list[str]:
    project = view.project
    target, flags = project.modules[0].target, _user_flags(project)
    is_known = any(project.compiler.untested(m.facts).takes_attributes for m in project.modules)
    if view.limits.is_cautious or not is_known:
        return []
    offered = project.compiler.options.offered_attributes(target, flags, _avoided(view), allow)
    return list(filter(project.compiler.has_attribute, offered))


def _untested_in_link(project: Project) -> set[str]:
    """The options that an LTO link does without, for the sake of any module that it compiles."""
    rows = project.compiler.options.rows
    pairs = zip(project.modules, project.baseline.parts, strict=True)
    own = [module.facts for module, part in pairs if is_bitcode(part.result.object)]
    return {
        name
        for facts in [*own, *project.foreign_lto_inputs]
        for name in project.compiler.untested(facts).options
        if in_link(rows[name], project.lto)
    }


def _user_flags(project: Project) -> list[str]:
    return sorted({word for module in project.modules for word in module.facts.user_flags})


def _avoided(view: View) -> Hazard:
    project, avoided = view.project, Hazard.NONE
    # No frame shows that calls nest deeper, so the cap on frames cannot judge such options.
    if view.limits.max_stack_growth is not None:
        avoided |= Hazard.DEEPENS_STACK
    # Clang compiles such assembly beside a frame pointer in silence, and LTO can move it anywhere.
    if target_family(project.modules[0].target) == "x86" and any(
        module.functions.assembly_uses_frame_register() for module in project.modules
    ):
        avoided |= Hazard.TAKES_REGISTER
    return avoided


def usable_options(
    options: Mapping[str, str], project: Project
) -> tuple[dict[str, str], list[str]]:
    """Those of a policy's options that the project's tools have, and the names of the rest."""
    if not options:
        return {}, []
    if project.is_lto:
        left_out = _untested_in_link(project)
        options = {name: value for name, value in options.items() if name not in left_out}
    return usable(options, project.compiler, project.lto, _linker_program(project))


def _linker_program(project: Project) -> LinkerProgram | None:
    path = shutil.which(project.linker_words[0]) if project.linker_words else None
    if not path or not linker_named(path):
        return None
    return LinkerProgram(Path(path), project.modules[0].target, project.linker_kind)


def beliefs_about(options: Iterable[Option], project: Project) -> Beliefs:
    """The prior for this project's target, level and language."""
    target, level = project.modules[0].target, usual_level(project.modules)
    return prior(project.compiler.options, options, target, project.lto, level, cxx_share(project))


def search_over(options: Iterable[Option], view: View, seed: int) -> Thompson:
    """A search that starts from the prior, and leaves out the values that are known not to pay."""
    useless = set(view.dropped_options)
    if view.measured.oz_bytes == view.project.baseline.linked_bytes:
        useless.add("level=Oz")
    kept = [
        replace(o, values=tuple(v for v in o.values if f"{o.name}={v}" not in useless))
        for o in options
    ]
    beliefs, project = beliefs_about(kept, view.project), view.project
    if view.guess:
        beliefs = learned_beliefs(
            view.guess, beliefs, code_features(project, project.baseline.sizes)
        )
    return Thompson(beliefs, seed, dangers={o.name: _DANGERS[o.reach] for o in kept})
