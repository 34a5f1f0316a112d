"""Tuned decisions as flags for each source, for builds with no Python and no plugin."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from es.compilers.clang.corpus import Corpus, Module, all_modules
from es.compilers.clang.facts import function_bodies, names_in
from es.compilers.clang.function_bodies import module_text
from es.compilers.clang.toolchain import Toolchain
from es.errors import InputError
from es.policy.names import Decisions, stable_name
from es.policy.policy import Policy
from es.ship.attribute_includes import (
    FULL_COST_WORD,
    PROBE_FILES,
    SIDE_FOLDER,
    cmake_include,
    make_include,
)
from es.ship.source_flags import (
    SideFiles,
    SourceFlags,
    flags_by_suffix,
    require_plain_flags,
    usual_link,
)

CMAKE_FILE, MAKE_FILE = "attributes.cmake", "attributes.mk"


def default_corpus_paths(policy_name: str) -> list[str]:
    """The corpus of the es_tune run whose folder holds the policy, if it still exists."""
    path = Path(policy_name).expanduser()
    note = (path if path.is_dir() else path.parent) / "corpus_path.txt"
    if not note.is_file():
        return []
    return [os.fsdecode(line) for line in note.read_bytes().splitlines() if os.path.isdir(line)]


def export_attributes(
    policy: Policy,
    corpora: Sequence[Corpus],
    toolchain: Toolchain,
    output: Path,
    all_levels: bool = False,
) -> str:
    """Writes the includes and their side files, and returns what to tell the user."""
    require_plain_flags(policy)
    modules = modules_to_export(corpora)
    safe = _without_decisions_on_placed_code(policy, modules, toolchain)
    sources = flags_by_suffix(safe, modules, all_levels)
    used = {stable_name(name) for flags in sources.values() for name, _ in flags.rows}
    if safe.decisions and not used:
        raise InputError(
            "None of the policy's decisions applies to this corpus. Give --corpus the project "
            "that was tuned, and --all_levels if it is built at -O3."
        )
    side_files, table = SideFiles(PROBE_FILES), {}
    for suffix, flags in sources.items():
        words = [side_files.attributes(flags), side_files.options(flags)]
        table[suffix] = " ".join(filter(None, [*words, FULL_COST_WORD * flags.full_cost]))
    link = usual_link(safe, modules)
    link_words = [",".join(["-Wl", *link.flags])] if link.flags else []
    if link.flags and policy.options:
        link_words = [side_files.settings("link", link.settings)]  # A pipeline holds < and ;.
    link_words += ["-flto"] if "lto" in policy.options else []
    includes = {
        output / CMAKE_FILE: os.fsencode(cmake_include(table, link_words)),
        output / MAKE_FILE: os.fsencode(make_include(table, link_words)),
    }
    side_files.write(output / SIDE_FOLDER, then=includes)
    withheld = len(policy.decisions) - len(safe.decisions)
    return _summary(output, policy, used, list(sources.values()), withheld, bool(link_words))


def modules_to_export(corpora: Sequence[Corpus]) -> list[Module]:
    if not corpora:
        raise InputError(
            "An export of flags needs to know which functions each source holds.",
            "Give --corpus the folder that es_tune was given.",
        )
    return all_modules(corpora)


def _without_decisions_on_placed_code(
    policy: Policy, modules: Sequence[Module], toolchain: Toolchain
) -> Policy:
    """In an LTO link, an attribute would also change what is inlined into a named section.

    A policy with options keeps such decisions: they hold those calls as the compiler has them.
    """
    if policy.has_options or not any(module.lto for module in modules):
        return policy
    reached = {stable_name(name) for name in _reached_from_named_sections(modules, toolchain)}
    callees = {
        key: inline for key, inline in policy.decisions.callees.items() if key.name not in reached
    }
    return replace(policy, decisions=Decisions(callees))


def _reached_from_named_sections(modules: Sequence[Module], toolchain: Toolchain) -> set[str]:
    """The functions in named sections, and all that they refer to, directly or not."""

    @cache
    def bodies(module: Module) -> dict[str, bytes]:
        return dict(function_bodies(module_text(module, toolchain)))

    waiting = {name for module in modules for name in module.contents.in_named_sections}
    reached: set[str] = set()
    while waiting:
        reached |= waiting
        waiting = {
            name
            for module in modules
            for function in waiting & module.contents.functions
            for name in names_in(bodies(module).get(function, b""))
        } - reached
    return reached


def _summary(
    output: Path,
    policy: Policy,
    used: set[str],
    sources: Sequence[SourceFlags],
    withheld: int,
    lto: bool,
) -> str:
    applied = sum(key.name in used for key in policy.decisions.callees)
    lines = [
        f"Wrote {output}: {applied:,} of {len(policy.decisions):,} decisions apply, "
        f"in {sum(bool(flags.rows) for flags in sources):,} of {len(sources):,} sources."
    ]
    if left_alone := [flags.source for flags in sources if flags.left_alone]:
        lines.append(
            f"{len(left_alone):,} left alone for their level or their named sections, "
            f"such as {left_alone[0]}."
        )
    if withheld:
        lines.append(
            f"{withheld:,} left out, since under LTO they could change the calls of code in a "
            "named section. The size may differ from the one that was measured."
        )
    link = ", and $(ES_INLINER_LINK_FLAGS) to the link" if lto else ""
    return "\n".join(
        [
            *lines,
            f"CMake: include({output / CMAKE_FILE}), then es_inliner_attributes(TARGET...)",
            f"Make:  include {output / MAKE_FILE}, and add $(ES_INLINER_FLAGS) to the compile "
            f"recipe{link}",
        ]
    )
