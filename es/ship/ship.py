"""The folder `ship/`: a policy as plain flags, with a shell script that hands them out.

A build needs only its compiler and /bin/sh. The script, `cc`, stands before the compiler and picks
the flags by source and by the link's output, if those still are what was tuned.
ship.cmake and ship.mk put it there.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from es.compilers.base import LinkFlags, Module, SourceFlags, first_lto
from es.errors import InputError
from es.files import make_output_folder, write_if_changed
from es.linkers.linker import linker_named
from es.linkers.order import ORDER_PARTS, order_parts, order_text
from es.policy.file import policy_text
from es.policy.order import LinkOrder
from es.policy.policy import CLANG, Policy
from es.ship.configuration import CONFIGURATION_FILE, CONFIGURATIONS_FOLDER
from es.ship.digest import policy_digest
from es.ship.ownership import require_own_ship
from es.ship.script import (
    SCRIPT_PARTS,
    filled_template,
    script_files,
    settings_text,
    shell_variables,
)
from es.ship.survey import BuildSurvey, SourceRecord, corpus_survey
from es.tool_names import DRIVERS

_SHIM = b'#!/bin/sh\n# Written by es-inliner.\nexec /bin/sh "${0%/*}/../cc" "${0##*/}" "$@"\n'
_RETUNE = "Run es_shrink again, or set ES_SHIP=off for a clean, plain build."
_RETUNE_WITH_LINK = (
    "Run es_tune with this link as --link_command and export again, or set ES_SHIP=off for a "
    "clean, plain build."
)
# A record sets all of these, since the script may have read another before it.
_RECORD = dict.fromkeys(
    (
        *("tuned_flags", "tuned_compiler", "tuned_facts", "tuned_objects", "other_objects"),
        *("files", "stamp", "is_large", "corpus_flags", "corpus_sum"),
    ),
    "",
)
_SIDE_FILE = re.compile(r"[\w.-]*-[0-9a-f]{12}\.(?:csv|h|rsp|sh|txt)")


def write_ship(
    policy: Policy,
    modules: Sequence[Module],
    folder: Path,
    linker_words: Sequence[str] | None = (),
    programs: Iterable[str] = (),
    all_levels: bool = False,
    survey: BuildSurvey | None = None,
) -> None:
    """Writes or refreshes the folder. Objects depend on its `cc`, which always gets a new time.

    `linker_words` are the linker and its arguments in the build's own link. With none, the link is
    taken to be lld's. With None, it is one that can be given no flags.
    `programs` are the compilers and linkers that the build runs, for which bin/ stands in.
    Without a `survey` of the build, the folder knows only what the corpus shows.
    """
    require_plain_flags(policy)
    require_own_ship(folder)
    survey, side_files = survey or corpus_survey(modules), _SideFiles()
    link = _link_flags(policy, modules, linker_words)
    # An order is safe only in the link, and with the sources, for which it was found.
    order = policy.order if survey.has_exact_link and linker_words is not None else ()
    flags = _flags_by_module(policy, modules, all_levels)
    compiler = modules[0].compiler
    drivers = (name for each in compiler.members for name in DRIVERS[each.name])
    names = list(dict.fromkeys([*map(os.path.basename, programs), *drivers]))
    variables = _variables(policy, modules, survey, link, folder)
    if compiler.name == CLANG:  # es_cc refuses any other.
        variables["policy_digest"] = policy_digest(policy_text(policy).encode(), all_levels)
    scripts = script_files(
        next((name for name in names if "clang" in name), "clang"),
        compiler.ship_script,
        variables=shell_variables(variables),
        sources=_source_cases(survey, flags, side_files),
        outputs=_output_cases(policy, link, order, side_files),
        link_settings=_link_setting_cases(link),
    )
    objects = " ".join(_built_files(policy, [record.source for record in survey.sources]))
    texts = {name: filled_template(name, objects=objects) for name in ("ship.cmake", "ship.mk")}
    texts |= order_parts() if order else {}
    files = {folder / name: os.fsencode(text) for name, text in (scripts | texts).items()}
    shims = {folder / "bin" / name: _SHIM for name in sorted(names)}
    make_output_folder(folder / "bin")
    side_files.write(folder / "flags", then={**shims, **files})
    for name in {*ORDER_PARTS} - texts.keys():
        (folder / name).unlink(missing_ok=True)
    if survey.configuration:
        survey.configuration.write(folder)
    else:
        (folder / CONFIGURATION_FILE).unlink(missing_ok=True)
    for program in (folder / "cc", *shims):
        program.chmod(0o755)
        program.touch()  # A ccache in front of bin/ knows a compiler by its time.


def copy_ship(original: Path, folder: Path) -> None:
    """Gives another folder of the same project the same result, with the same checks."""
    if folder.resolve() == original.resolve():
        return
    require_own_ship(folder)
    left_out = shutil.ignore_patterns(".built", CONFIGURATIONS_FOLDER)
    shutil.copytree(original, folder, ignore=left_out, dirs_exist_ok=True)
    (folder / "cc").touch()

    def from_folder(line: re.Match[str]) -> str:
        root = original.resolve() / shlex.split(line[1])[0]
        return shell_variables({"to_root": os.path.relpath(root, folder.resolve())})

    if (original / "result.sh").exists():
        text = os.fsdecode((original / "result.sh").read_bytes())
        moved = re.sub(r"(?m)^to_root=(.*)$", from_folder, text, count=1)
        write_if_changed(folder / "result.sh", os.fsencode(moved))
    else:  # The original has format 1.
        for name in SCRIPT_PARTS:
            (folder / name).unlink(missing_ok=True)


def require_no_allocators(policy: Policy) -> None:
    if policy.allocators:
        raise InputError(
            "This policy answers the register allocator, which flags and the plugin cannot.",
            "Build with es_cc, or export with --format mlgo.",
        )


def require_plain_flags(policy: Policy) -> None:
    require_no_allocators(policy)
    if policy.network or policy.decisions.pairs:
        held = "a network" if policy.network else "decisions by caller"
        raise InputError(
            f"A ship folder carries only decisions by callee, and this policy holds {held}.",
            "Build with es_cc, or export with --format plugin.",
        )


class _SideFiles(dict[str, bytes]):
    """Files named after their content, since ccache and build tools see a flag and not its file."""

    def add(self, stem: str, extension: str, content: bytes) -> str:
        """Returns the file's name, or nothing if it would be empty."""
        if not content:
            return ""
        stem = re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:60]
        name = f"{stem}-{hashlib.sha256(content).hexdigest()[:12]}.{extension}"
        self[name] = content
        return name

    def add_settings(self, stem: str, settings: Iterable[Sequence[str]]) -> str:
        return self.add(stem, "rsp", settings_text(settings).encode())

    def write(self, folder: Path, then: Mapping[Path, bytes]) -> None:
        """Writes these, `then` those that name them, and only then removes the older ones.

        So the build works at every moment. Unchanged files keep their time.
        """
        make_output_folder(folder)
        for path, content in {
            **{folder / name: data for name, data in self.items()},
            **then,
        }.items():
            write_if_changed(path, content)
        for path in folder.iterdir():
            if path.name not in self and _SIDE_FILE.fullmatch(path.name):
                path.unlink()


def _flags_by_module(
    policy: Policy, modules: Sequence[Module], all_levels: bool
) -> dict[str, SourceFlags]:
    builds = defaultdict(list)
    for module in modules:
        builds[module.source].append(module)
    flags: dict[str, SourceFlags] = {}
    for own in builds.values():
        shared = own[0].compiler.source_flags(policy, own, all_levels)
        flags |= {module.name: shared for module in own}
    return flags


def _variables(
    policy: Policy, modules: Sequence[Module], survey: BuildSurvey, link: LinkFlags, folder: Path
) -> dict[str, str]:
    """What sources.sh and links.sh know of the whole build."""
    own, root = survey.link, survey.root
    layouts = {f"{record.layout} {name}" for name, record in survey.other_links}
    written = (Path(each.source) for each in survey.sources if not each.in_build_folder)
    inside = sorted({str(path.relative_to(root)) for path in written if path.is_relative_to(root)})
    return {
        "to_root": os.path.relpath(root, folder.resolve()),
        "tuned_with": modules[0].compiler.name,
        "landmarks": "\n".join(inside[:: len(inside) // 3 + 1]),
        "watched": "\n".join(sorted(survey.watched)),
        "layouts": "\n".join(sorted(layouts | ({own.layout} if own else set()))),
        "tuned_link": f"{own.layout} {own.flags}" if own and survey.has_exact_link else "",
        "object_names": _lines(survey.object_names),
        "renamed": _lines(survey.renamed),
        "prebuilt_names": _lines(survey.prebuilt_names),
        "required_settings": settings_text(link.required),
        "uses_lto": "yes" if first_lto(modules) or "lto" in policy.options else "",
        "has_decisions": "yes" if policy.decisions else "",
        "retune": _RETUNE if survey.has_exact_link else _RETUNE_WITH_LINK,
    }


def _lines(names: Iterable[str]) -> str:
    """Each name between two line ends, so that the script finds one with a plain pattern."""
    return "".join(f"\n{name}" for name in sorted(names)) + "\n"


def _link_flags(
    policy: Policy, modules: Sequence[Module], linker_words: Sequence[str] | None
) -> LinkFlags:
    if linker_words is None:
        return LinkFlags({})
    first, linker = modules[0], linker_named(linker_words[0]) if linker_words else None
    kind = linker.kind if linker else None
    return first.compiler.link_flags(
        policy, first.target, first_lto(modules), kind, linker_words[1:], modules
    )


def _source_cases(
    survey: BuildSurvey, flags: Mapping[str, SourceFlags], side_files: _SideFiles
) -> str:
    """The branches of a `case` on a source's absolute path."""
    records = defaultdict(list)
    for record in survey.sources:
        name = _record_file(record, flags.get(record.module, SourceFlags()), side_files)
        patterns = [_path_pattern(record.source, survey.root)]
        if record.in_build_folder:
            patterns.append(f'"$cwd"/{shlex.quote(record.in_build_folder)}')
        records[" | ".join(patterns)].append(name)
    cases = [
        f"    {pattern}) records={'$newline'.join(map(_quoted, names))} ;;"
        for pattern, names in sorted(records.items())
    ]
    own = {record.source for record in survey.sources}
    others = (
        path
        for path in sorted({*survey.other_sources} - own)
        if Path(path).is_relative_to(survey.root)
    )
    cases += [f"    {_path_pattern(path, survey.root)}) is_other=yes ;;" for path in others]
    return "\n".join(cases)


def _quoted(name: str) -> str:
    return f"'{name}'"


def _record_file(record: SourceRecord, flags: SourceFlags, side_files: _SideFiles) -> str:
    name = PurePosixPath(record.source).name
    variables = {
        "rsp": side_files.add_settings("compile", flags.settings),
        "csv": side_files.add(name, flags.extension, flags.attributes),
        **_RECORD,
        **record.variables,
    }
    return side_files.add(name, "sh", os.fsencode(f"{shell_variables(variables)}\n"))


def _path_pattern(path: str, root: Path) -> str:
    """A source outside the project may move with it, or stay where it is."""
    parts = Path(os.path.relpath(path, root)).parts
    ups = parts.count("..")
    rest = shlex.quote("/".join(parts[ups:]))
    return f'"${{root%{"/*" * ups}}}"/{rest} | {shlex.quote(path)}' if ups else f'"$root"/{rest}'


def _output_cases(policy: Policy, link: LinkFlags, order: LinkOrder, side_files: _SideFiles) -> str:
    own = f"is_artifact=yes rsp={side_files.add_settings('link', link.settings)}"
    own += f" order={side_files.add('order', 'txt', order_text(order).encode())}" if order else ""
    own += " bitcode=gold" if link.needs_gold_plugin else ""
    if policy.scope is None:
        return f"    *) {own} ;;"
    # Other programs may share the artifact's objects, and so must be able to read bitcode.
    other = "bitcode=shared" if "lto" in policy.options and policy.compiler == CLANG else ""
    cases = {**dict.fromkeys(policy.scope.other_outputs, other), policy.scope.artifact: own}
    return f"{_cases(cases)}\n    *) {other} ;;"


def _link_setting_cases(link: LinkFlags) -> str:
    lines = {settings_text([setting]).strip(): flags for setting, flags in link.settings.items()}
    return "\n".join(
        f"    {shlex.quote(line)}) conflicts={shlex.quote(flags)} ;;"
        for line, flags in lines.items()
        if flags
    )


def _cases(commands: Mapping[str, str]) -> str:
    """The branches of a `case` on a path. Longer suffixes come first, so that they win."""
    order = sorted(commands, key=lambda suffix: (-suffix.count("/"), suffix))
    return "\n".join(f"    */{shlex.quote(suffix)}) {commands[suffix]} ;;" for suffix in order)


def _built_files(policy: Policy, sources: Iterable[str]) -> list[str]:
    """Patterns for the names that a Makefile is likely to give the objects and the artifact."""
    stems = {f"{PurePosixPath(source).stem}.*o" for source in sources}
    artifact = {PurePosixPath(policy.scope.artifact).name} if policy.scope else set()
    return sorted({re.sub(r"[^\w.*+-]", "*", name, flags=re.ASCII) for name in stems | artifact})
