"""A policy as plain flags for clang and its linker, which a ship folder hands out."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from es.compilers.base import LinkFlags, Module, Origin, SourceFlags
from es.compilers.clang import attributes
from es.compilers.clang.apply import Application, apply, apply_to_link, is_required
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.corpus import Module as ClangModule
from es.compilers.clang.extraction.freshness import changed_source
from es.compilers.clang.option_table import OPTIONS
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
    return _flags_of(applied)


def origin(module: Module) -> Origin:
    assert isinstance(module, ClangModule)
    sources, headers = _inputs(module.corpus)
    own = [path for path in sources if f"/{path}".endswith(f"/{module.source}")]
    source = min(own, key=len, default=os.path.abspath(module.source))
    is_unedited = own and os.path.isfile(source) and headers is not None
    return Origin(source, module.flags, [source, *(headers or ())] if is_unedited else [])


@lru_cache(maxsize=1)
def _inputs(corpus: Corpus) -> tuple[list[str], list[str] | None]:
    """The paths of a corpus's sources, and those of its headers unless a file has changed."""
    inputs = corpus.index.get("inputs", {})
    headers = None if changed_source(corpus) else list(inputs.get("headers", ()))
    return list(inputs.get("sources", ())), headers


def link_flags(
    policy: Policy,
    target: str,
    lto: str | None,
    linker: LinkerKind | None,
    command: Sequence[str],
    modules: Sequence[Module],
) -> LinkFlags:
    inputs = (module.facts for module in modules if apply(policy, module.facts).lto_to_come)
    applied = apply_to_link(policy, target, lto, linker, command, inputs=inputs)
    settings = {setting: _link_conflicts(policy, setting) for setting in applied.settings}
    required = [setting for setting in applied.settings if is_required(policy, setting)]
    others = {setting: flags for setting, flags in settings.items() if setting not in required}
    return LinkFlags(others, applied.needs_gold_plugin, required)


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
    return SourceFlags(settings, attributes.attribute_file(sorted(rows)))


def _defines(facts: ModuleFacts, function: str) -> bool:
    return bool(facts.contents and function in facts.contents.functions)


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
