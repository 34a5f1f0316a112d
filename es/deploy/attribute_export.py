"""Tuned decisions as flags for each source, for builds with no Python and no plugin."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from es.compiler import attributes
from es.compiler.apply import apply, apply_to_link
from es.compiler.corpus import Corpus, Module, all_modules
from es.deploy.attribute_includes import PROBE_FILES, SIDE_FOLDER, cmake_include, make_include
from es.errors import InputError
from es.files import make_output_folder, read_text, write_if_changed
from es.policy.names import shortest_unique_suffixes, stable_name
from es.policy.policy import Policy

CMAKE_FILE, MAKE_FILE = "attributes.cmake", "attributes.mk"
_SIDE_FILE = re.compile(r"[\w.-]*-[0-9a-f]{12}\.csv")
_OTHER_ROUTES = "Build with es_cc, or export with --format plugin."


def default_corpus_paths(policy_name: str) -> list[str]:
    """The corpus of the es_tune run whose folder holds the policy, if it still exists."""
    path = Path(policy_name).expanduser()
    note = (path if path.is_dir() else path.parent) / "corpus_path.txt"
    if not note.is_file():
        return []
    return [line for line in read_text(note, "Give --corpus.").splitlines() if os.path.isdir(line)]


def export_attributes(
    policy: Policy, corpora: Sequence[Corpus], output: Path, all_levels: bool = False
) -> str:
    """Writes the includes and their side files, and returns what to tell the user."""
    _check_exportable(policy, corpora)
    modules = all_modules(corpora)
    lto = next((module for module in modules if module.lto), None)
    if lto and any(module.contents.in_named_sections for module in modules):
        raise InputError(
            "This build has LTO and code in named sections. Attributes would also change what "
            f"the link inlines into that code. {_OTHER_ROUTES}"
        )

    decided, left_alone = _decisions_by_source(policy, modules, all_levels)
    used = {stable_name(name) for chosen in decided.values() for name in chosen}
    if policy.decisions and not used:
        raise InputError(
            "None of the policy's decisions applies to this corpus. Give --corpus the project "
            "that was tuned, and --all_levels if it is built at -O3."
        )
    side_files, table = dict(PROBE_FILES), {}
    for source, suffix in sorted(shortest_unique_suffixes(decided).items()):
        text = attributes.attribute_file(sorted(decided[source].items()))
        table[suffix] = name = _side_file_name(source, text) if text else ""
        if text:
            side_files[name] = text
    in_link = apply_to_link(policy, lto.target, lto=True).flags if lto else ()
    link_flags = [",".join(["-Wl", *in_link])] if in_link else []
    includes = {
        CMAKE_FILE: os.fsencode(cmake_include(table, link_flags)),
        MAKE_FILE: os.fsencode(make_include(table, link_flags)),
    }
    _write(output, side_files, includes)
    return _summary(output, policy, used, table, left_alone, bool(link_flags))


def _check_exportable(policy: Policy, corpora: Sequence[Corpus]) -> None:
    if policy.network or policy.decisions.pairs:
        held = "a network" if policy.network else "decisions by caller"
        raise InputError(
            f"Attributes carry only decisions by callee, and this policy holds {held}. "
            f"{_OTHER_ROUTES}"
        )
    if not corpora:
        raise InputError(
            "--format attributes needs to know which functions each source holds. "
            "Give --corpus the folder that es_tune was given."
        )


def _decisions_by_source(
    policy: Policy, modules: Sequence[Module], all_levels: bool
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Each source gets only the names that it defines, since clang complains of any other."""
    decided: dict[str, dict[str, str]] = {module.source: {} for module in modules}
    applied, barred = set(), set()
    for module in modules:
        application, contents = apply(policy, module.facts, all_levels), module.contents
        if contents.in_named_sections:
            barred.add(module.source)
        elif not application.left_alone:
            applied.add(module.source)
            rows = application.attribute_rows()
            decided[module.source] |= {name: a for name, a in rows if name in contents.functions}
    left_alone = [source for source in decided if source in barred or source not in applied]
    return decided | {source: {} for source in left_alone}, left_alone


def _side_file_name(source: str, text: bytes) -> str:
    """Named after its content, since ccache and build tools see the flag and not the file."""
    stem = re.sub(r"[^\w.-]", "_", PurePosixPath(source).name, flags=re.ASCII)[:60]
    return f"{stem}-{hashlib.sha256(text).hexdigest()[:12]}.csv"


def _write(output: Path, side_files: Mapping[str, bytes], includes: Mapping[str, bytes]) -> None:
    """In an order that leaves a working build at every moment. Unchanged files keep their time."""
    folder = output / SIDE_FOLDER
    make_output_folder(folder)
    for parent, files in ((folder, side_files), (output, includes)):
        for name, content in files.items():
            write_if_changed(parent / name, content)
    for path in folder.iterdir():
        if path.name not in side_files and _SIDE_FILE.fullmatch(path.name):
            path.unlink()


def _summary(
    output: Path,
    policy: Policy,
    used: set[str],
    table: Mapping[str, str],
    left_alone: Sequence[str],
    lto: bool,
) -> str:
    applied = sum(key.name in used for key in policy.decisions.callees)
    lines = [
        f"Wrote {output}: {applied:,} of {len(policy.decisions):,} decisions apply, "
        f"in {sum(map(bool, table.values())):,} of {len(table):,} sources."
    ]
    if left_alone:
        lines.append(
            f"{len(left_alone):,} left alone for their level or their named sections, "
            f"such as {left_alone[0]}."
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
