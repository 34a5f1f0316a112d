"""The folder `ship/`: a policy as plain flags, with a shell script that hands them out.

A build needs only its compiler and /bin/sh. The script, `cc`, stands before the compiler and picks
the flags by source and by the link's output. ship.cmake and ship.mk put it there.
"""

import hashlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from es.compilers.base import LinkFlags, Module, SourceFlags, first_lto
from es.errors import InputError
from es.files import make_output_folder, write_if_changed
from es.linkers.linker import linker_named
from es.policy.policy import Policy
from es.policy.scope import portable_suffixes
from es.ship.ownership import require_own_ship
from es.ship.script import filled_template, script_text, settings_text

_SHIM = b'#!/bin/sh\n# Written by es-inliner.\nexec /bin/sh "${0%/*}/../cc" "${0##*/}" "$@"\n'
_SIDE_FILE = re.compile(r"[\w.-]*-[0-9a-f]{12}\.(?:csv|rsp)")


def write_ship(
    policy: Policy,
    modules: Sequence[Module],
    folder: Path,
    linker_words: Sequence[str] | None = (),
    programs: Iterable[str] = (),
    all_levels: bool = False,
) -> None:
    """Writes or refreshes the folder. Objects depend on its `cc`, which always gets a new time.

    `linker_words` are the linker and its arguments in the build's own link. With none, the link is
    taken to be lld's. With None, it is one that can be given no flags.
    `programs` are the compilers and linkers that the build runs, for which bin/ stands in.
    """
    _require_plain_flags(policy)
    require_own_ship(folder)
    link, side_files = _link_flags(policy, modules, linker_words), _SideFiles()
    table = _flags_by_suffix(policy, modules, all_levels)
    patterns = sorted({flags.conflicting_flags for flags in table.values()} - {""})
    names = list(dict.fromkeys([*map(os.path.basename, programs), "clang", "clang++"]))
    script = script_text(
        next(name for name in names if "clang" in name),
        patterns="".join(
            f"conflicts_{at}={shlex.quote(each)}\n" for at, each in enumerate(patterns)
        ),
        sources=_cases({k: _source_case(k, f, side_files, patterns) for k, f in table.items()}),
        outputs=_output_cases(policy, link, side_files),
        link_settings=_link_setting_cases(link),
    )
    objects = " ".join(_built_files(policy, [key for key, flags in table.items() if flags.level]))
    texts = {name: filled_template(name, objects=objects) for name in ("ship.cmake", "ship.mk")}
    files = {folder / name: os.fsencode(text) for name, text in {"cc": script, **texts}.items()}
    shims = {folder / "bin" / name: _SHIM for name in sorted(names)}
    make_output_folder(folder / "bin")
    side_files.write(folder / "flags", then={**shims, **files})
    for program in (folder / "cc", *shims):
        program.chmod(0o755)
        program.touch()  # A ccache in front of bin/ knows a compiler by its time.


def require_no_allocators(policy: Policy) -> None:
    if policy.allocators:
        raise InputError(
            "This policy answers the register allocator, which flags and the plugin cannot.",
            "Build with es_cc, or export with --format mlgo.",
        )


def _require_plain_flags(policy: Policy) -> None:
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


def _flags_by_suffix(
    policy: Policy, modules: Sequence[Module], all_levels: bool
) -> dict[str, SourceFlags]:
    """Each source's flags, by the end of its path. For any file, the longest suffix counts."""
    builds = defaultdict(list)
    for module in modules:
        builds[module.source].append(module)
    by_source = {
        source: own[0].compiler.source_flags(policy, own, all_levels)
        for source, own in builds.items()
    }
    if policy.scope is None:
        keys: Mapping[str, str | None] = portable_suffixes(by_source)
        others: Collection[str] = ()
    else:
        keys = {source: policy.scope.source_key(source) for source in by_source}
        others = policy.scope.other_sources
    table = {key: by_source[source] for source, key in keys.items() if key}
    return dict(sorted({**dict.fromkeys(others, SourceFlags()), **table}.items()))


def _link_flags(
    policy: Policy, modules: Sequence[Module], linker_words: Sequence[str] | None
) -> LinkFlags:
    if linker_words is None:
        return LinkFlags({})
    first, linker = modules[0], linker_named(linker_words[0]) if linker_words else None
    kind = linker.kind if linker else None
    return first.compiler.link_flags(
        policy, first.target, first_lto(modules), kind, linker_words[1:]
    )


def _source_case(
    suffix: str, flags: SourceFlags, side_files: _SideFiles, patterns: Sequence[str]
) -> str:
    def files(of: SourceFlags, prefix: str) -> list[str]:
        names = {
            "rsp": side_files.add_settings("compile", of.settings),
            "csv": side_files.add(PurePosixPath(suffix).name, "csv", of.attributes),
        }
        return [f"{prefix}{kind}={name}" for kind, name in names.items() if name]

    if not (variables := files(flags, "")):
        return ""
    if flags.spare:
        variables.append(f"conflicts=$conflicts_{patterns.index(flags.conflicting_flags)}")
        variables += files(flags.spare, "spare_")
    return " ".join([*variables, f"tuned={flags.level}"])


def _output_cases(policy: Policy, link: LinkFlags, side_files: _SideFiles) -> str:
    own = f"rsp={side_files.add_settings('link', link.settings)}"
    own += " bitcode=gold" if link.needs_gold_plugin else ""
    if policy.scope is None:
        return f"    *) {own} ;;"
    # Other programs may share the artifact's objects, and so must be able to read bitcode.
    other = "bitcode=shared" if "lto" in policy.options else ""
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
