"""The line that makes each build system use a ship folder."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple


class Adoption(NamedTuple):
    """What a user adds to a build to use ship/: a sentence that says where, and the lines."""

    instruction: str
    lines: tuple[str, ...]


def adoption_lines(
    build_system: str, folder: str | Path, compiler: str = "clang", cxx: str | None = None
) -> Adoption:
    """Returns the lines for "cmake", "make", "meson", "autotools" or "other".

    A relative `folder` starts at the project's root.
    """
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


def adoption_table(folder: Path) -> str:
    """Returns the line for every build system, for a user whose build was not seen."""
    titles = {"cmake": "CMake", "make": "Make", "meson": "Meson, autoconf", "other": "A script"}
    return "\n".join(
        f"  {title + ':':17}{adoption_lines(system, folder).lines[0]}"
        for system, title in titles.items()
    )
