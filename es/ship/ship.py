"""The folder `ship/`: a policy as plain flags, with a shell script that hands them out.

A build needs only clang and /bin/sh. The script, `cc`, stands before the compiler and picks the
flags by source and by the link's output. ship.cmake and ship.mk put it there.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from es.compilers.clang.apply import LinkApplication
from es.compilers.clang.attributes import FULL_COST
from es.compilers.clang.corpus import Module
from es.compilers.clang.toolchain import Toolchain
from es.files import make_output_folder
from es.policy.policy import Policy
from es.ship.script import filled_template, script_text, settings_text
from es.ship.source_flags import (
    SideFiles,
    SourceFlags,
    flags_by_suffix,
    link_conflicts,
    require_plain_flags,
    usual_link,
)

BUILD_SYSTEMS = ("cmake", "make", "meson", "autotools", "other")
_SHIM = b'#!/bin/sh\n# Written by es-inliner.\nexec /bin/sh "${0%/*}/../cc" "${0##*/}" "$@"\n'


class Adoption(NamedTuple):
    """What a user adds to a build to use ship/: a sentence that says where, and the lines."""

    instruction: str
    lines: tuple[str, ...]


def write_ship(
    policy: Policy,
    modules: Sequence[Module],
    folder: Path,
    link: LinkApplication | None = None,
    programs: Iterable[str] = (),
    all_levels: bool = False,
) -> None:
    """Writes or refreshes the folder. Objects depend on its `cc`, which always gets a new time.

    `link` is the policy's application to the build's own link; by default, to one by lld.
    `programs` are the compilers and linkers that the build runs, for which bin/ stands in.
    """
    require_plain_flags(policy)
    link = link or usual_link(policy, modules)
    table, side_files = flags_by_suffix(policy, modules, all_levels), SideFiles()
    patterns = sorted({flags.rivals for flags in table.values()} - {""})
    names = list(dict.fromkeys([*map(os.path.basename, programs), "clang", "clang++"]))
    script = script_text(
        next(name for name in names if "clang" in name),
        patterns="".join(
            f"conflicts_{at}={shlex.quote(_for_grep(pattern))}\n"
            for at, pattern in enumerate(patterns)
        ),
        sources=_cases({k: _source_case(f, side_files, patterns) for k, f in table.items()}),
        outputs=_output_cases(policy, link, side_files),
        link_settings=_link_setting_cases(policy, link),
    )
    objects = " ".join(_built_files(policy, table.values()))
    texts = {name: filled_template(name, objects=objects) for name in ("ship.cmake", "ship.mk")}
    files = {folder / name: os.fsencode(text) for name, text in {"cc": script, **texts}.items()}
    shims = {folder / "bin" / name: _SHIM for name in sorted(names)}
    make_output_folder(folder / "bin")
    side_files.write(folder / "flags", then={**shims, **files})
    for program in (folder / "cc", *shims):
        program.chmod(0o755)
        program.touch()  # A ccache in front of bin/ knows a compiler by its time.


def export_ship(
    policy: Policy, modules: Sequence[Module], toolchain: Toolchain, folder: Path, all_levels: bool
) -> str:
    """Writes the folder for es_export, and returns what to tell the user."""
    write_ship(policy, modules, folder, programs=[toolchain.clang.name], all_levels=all_levels)
    titles = {"cmake": "CMake", "make": "Make", "meson": "Meson, autoconf", "other": "A script"}
    lines = [
        f"  {title + ':':17}{adoption_lines(system, folder).lines[0]}"
        for system, title in titles.items()
    ]
    return "\n".join([f"Wrote {folder}. Add one line to the build.", *lines])


def adoption_lines(
    build_system: str, folder: str | Path, compiler: str = "clang", cxx: str | None = None
) -> Adoption:
    """`build_system` is one of BUILD_SYSTEMS. A relative `folder` starts at the project's root."""
    folder, is_absolute = str(folder), os.path.isabs(folder)
    if build_system == "cmake":
        path = re.sub(r'[\\"$;]', r"\\\g<0>", f"{folder}/ship.cmake")
        path = path if is_absolute else f"${{CMAKE_CURRENT_LIST_DIR}}/{path}"
        return Adoption("Add this line to the end of CMakeLists.txt:", (f'include("{path}")',))
    # Make cannot take a file's name apart if it holds one of these.
    if build_system == "make" and not re.search(r"[\s#$%:;=*?\[\\'(),]", folder):
        # Make goes by dates, and would keep an object that was built after the search.
        steps = "Run `make -B` once, after you add this line to the end of the Makefile:"
        return Adoption(steps, (f"include {folder}/ship.mk",))
    in_quotes = ("" if is_absolute else "$PWD/") + re.sub(r'[\\"$`]', r"\\\g<0>", folder)
    if build_system == "other" and "/" not in compiler and ":" not in folder:
        line = f'export PATH="{in_quotes}/bin:$PATH"'
        return Adoption(
            "Run this line before the build, or add it to the top of its script:", (line,)
        )
    # Make and Meson split the variable into words, and keep quotes as a shell does.
    launcher = f"{in_quotes}/cc" if shlex.quote(folder) == folder else f"'{in_quotes}/cc'"
    tools = {"CC": compiler, "CXX": cxx}
    line = " ".join(f'{name}="{launcher} {tool}"' for name, tool in tools.items() if tool)
    instruction = {
        "make": "Give make these arguments:",
        "meson": "Set this in the environment of `meson setup`, for a new build folder:",
        "autotools": "Give ./configure these arguments:",
    }
    return Adoption(instruction.get(build_system, "Have the build run this compiler:"), (line,))


def _source_case(flags: SourceFlags, side_files: SideFiles, patterns: Sequence[str]) -> str:
    def files(of: SourceFlags, prefix: str) -> list[str]:
        options = side_files.options(of, *([FULL_COST] if of.full_cost else []))
        names = {"rsp": options, "csv": side_files.attributes(of)}
        return [f"{prefix}{kind}={name}" for kind, name in names.items() if name]

    if not (settings := files(flags, "")):
        return ""
    if flags.spare:
        settings += [
            f"conflicts=$conflicts_{patterns.index(flags.rivals)}",
            *files(flags.spare, "spare_"),
        ]
    return " ".join([*settings, f"tuned={flags.level}"])


def _for_grep(pattern: str) -> str:
    """Python's pattern as a POSIX one. What it looked ahead for is never a flag of the driver."""
    return re.sub(r"\(\?![^)]*\)", "", pattern).replace("(?:", "(").replace(r"\d", "[0-9]")


def _output_cases(policy: Policy, link: LinkApplication, side_files: SideFiles) -> str:
    own = f"rsp={side_files.settings('link', link.settings)}"
    own += " bitcode=gold" if link.needs_gold_plugin else ""
    if policy.scope is None:
        return f"    *) {own} ;;"
    # Other programs may share the artifact's objects, and so must be able to read bitcode.
    other = "bitcode=shared" if "lto" in policy.options else ""
    cases = {**dict.fromkeys(policy.scope.other_outputs, other), policy.scope.artifact: own}
    return f"{_cases(cases)}\n    *) {other} ;;"


def _link_setting_cases(policy: Policy, link: LinkApplication) -> str:
    patterns = {settings_text([s]).strip(): link_conflicts(policy, s) for s in link.settings}
    return "\n".join(
        f"    {shlex.quote(line)}) conflicts={shlex.quote(_for_grep(pattern))} ;;"
        for line, pattern in patterns.items()
        if pattern
    )


def _cases(commands: Mapping[str, str]) -> str:
    """The branches of a `case` on a path. Longer suffixes come first, so that they win."""
    order = sorted(commands, key=lambda suffix: (-suffix.count("/"), suffix))
    return "\n".join(f"    */{shlex.quote(suffix)}) {commands[suffix]} ;;" for suffix in order)


def _built_files(policy: Policy, sources: Iterable[SourceFlags]) -> list[str]:
    """Patterns for the names that a Makefile is likely to give the objects and the artifact."""
    stems = {f"{PurePosixPath(flags.source).stem}.*o" for flags in sources if flags.source}
    artifact = {PurePosixPath(policy.scope.artifact).name} if policy.scope else set()
    return sorted({re.sub(r"[^\w.*+-]", "*", name, flags=re.ASCII) for name in stems | artifact})
