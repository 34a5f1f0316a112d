"""A policy as plain flags for clang and its linker, which a ship folder hands out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from es.compilers.base import LinkFlags, Module, SourceFlags
from es.compilers.clang import attributes
from es.compilers.clang.apply import Application, apply, apply_to_link
from es.compilers.clang.option_table import FUNCTION_ATTRIBUTES, OPTIONS
from es.compilers.clang.options import LINK_NEEDS_SUMMARY
from es.compilers.facts import ModuleFacts
from es.policy.options import BuildStep, Hazard, LinkerKind
from es.policy.policy import Policy


def source_flags(policy: Policy, modules: Sequence[Module], all_levels: bool) -> SourceFlags:
    """A source that is compiled several ways follows the compile that has a named section."""
    applied = [apply(policy, module.facts, all_levels) for module in modules]
    placed = [
        each for each in applied if each.facts.contents and each.facts.contents.in_named_sections
    ]
    applied = placed or [each for each in applied if not each.left_alone] or applied
    flags, conflicts = _flags_of(applied), _compile_conflicts(applied[0])
    if not conflicts:
        return flags
    spare = _flags_of([_without_conflicting_parts(each) for each in applied])
    return flags._replace(conflicting_flags=conflicts, spare=spare)


def link_flags(
    policy: Policy, target: str, lto: str | None, linker: LinkerKind | None, command: Sequence[str]
) -> LinkFlags:
    applied = apply_to_link(policy, target, lto, linker, command)
    settings = {setting: _link_conflicts(policy, setting) for setting in applied.settings}
    return LinkFlags(settings, applied.needs_gold_plugin)


def _flags_of(applied: Sequence[Application]) -> SourceFlags:
    # Clang complains of any name that the module lacks.
    rows = {
        row for each in applied for row in each.attribute_rows() if _defines(each.facts, row[0])
    }
    first = applied[0]
    removals = [
        option
        for option in first.removal_flags()[1::2]
        if _defines(first.facts, option.partition("=")[2].partition(":")[0])
    ]
    full_cost = [attributes.FULL_COST] if first.policy.decisions else []
    for_llvm = [("-mllvm", option) for option in (*first.option_flags[1::2], *removals, *full_cost)]
    settings = [*first.driver_settings, *for_llvm]
    return SourceFlags(first.facts.level, settings, attributes.attribute_file(sorted(rows)))


def _defines(facts: ModuleFacts, function: str) -> bool:
    return bool(facts.contents and function in facts.contents.functions)


def _compile_conflicts(application: Application) -> str:
    given = application.policy.attributes_for(application.facts.source).values()
    patterns = {FUNCTION_ATTRIBUTES[name].conflicting_flags for names in given for name in names}
    patterns |= {OPTIONS[name].conflicting_flags for name in application.options if name != "lto"}
    return _for_grep(patterns)


def _link_conflicts(policy: Policy, setting: Sequence[str]) -> str:
    patterns = set()
    # The objects are sound only with a required option, so the link always gets that.
    required = {name for chosen in policy.options for name, _ in OPTIONS[chosen].requires}
    for name in policy.options.keys() - required:
        option = OPTIONS[name]
        if option.step is BuildStep.PIPELINE:
            is_its_own = setting[0].startswith("--lto-newpm-passes=")
        else:
            words = filter(None, option.words(policy.options[name]))
            is_its_own = setting[-1].endswith(tuple(words))
        if is_its_own:
            patterns.add(option.conflicting_flags)
            patterns.add(LINK_NEEDS_SUMMARY if Hazard.DROPS_SUMMARY in option.hazards else "")
    return _for_grep(patterns)


def _for_grep(patterns: Iterable[str]) -> str:
    """Joins Python's patterns into a POSIX one. No look-ahead concerns a flag that a user types."""
    pattern = "|".join(sorted(filter(None, patterns)))
    return re.sub(r"\(\?![^)]*\)", "", pattern).replace("(?:", "(").replace(r"\d", "[0-9]")


def _without_conflicting_parts(application: Application) -> Application:
    policy = application.policy
    options = {
        n: v for n, v in policy.options.items() if n == "lto" or not OPTIONS[n].conflicting_flags
    }
    free = {
        name for name, attribute in FUNCTION_ATTRIBUTES.items() if not attribute.conflicting_flags
    }
    given = {key: names & free for key, names in policy.attributes.items()}
    return replace(application, policy=replace(policy, options=options, attributes=given))
