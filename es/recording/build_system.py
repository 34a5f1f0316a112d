"""Recognising the build system, and spelling the next es_shrink command for it."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from es.compilers.base import find_compiler
from es.errors import InputError
from es.policy.policy import CLANG
from es.recording.trace import Process
from es.tool_names import MAKES, tool_name

_FORCES = re.compile(r"-[a-z]*B[a-z]*|--always-make|--clean-first|-*(?:dist)?clean|rm")
# The file that marks a folder that each has configured. CMake's may hold a Makefile too.
_MARKS = {"CMakeCache.txt": "cmake", "meson-private": "meson", "config.status": "autotools"}


@dataclass(frozen=True)
class BuildSystem:
    """The tool that a project is described in, and the folder that it configured."""

    name: str  # cmake, meson, autotools, make or other.
    folder: Path

    @property
    def is_edited(self) -> bool:
        """Whether it adopts a result by a line in its own files, and not by a variable."""
        return self.name in ("cmake", "make")

    @property
    def source_folder(self) -> Path:
        """Where the file lies that a user would edit."""
        if self.name == "cmake":
            cache = (self.folder / "CMakeCache.txt").read_bytes()
            if found := re.search(rb"^CMAKE_HOME_DIRECTORY:\w+=(.+)", cache, re.MULTILINE):
                return Path(os.fsdecode(found[1]))
        return self.folder


def make_folder_of(process: Process | None) -> str:
    """The folder of the outermost make that led to a program. It is empty if there is none."""
    folder = ""
    while process:
        if tool_name(process.executable) in MAKES:
            folder = folder_in(process.words, process.directory)
        process = process.parent
    return folder


def folder_in(words: Sequence[str], directory: str) -> str:
    """The folder that a command of make, ninja, Meson or CMake works in."""
    found = re.search(r"(?:^|\0)(?:-C\0?|--directory=|--build\0)([^\0]+)", "\0".join(words))
    return os.path.normpath(os.path.join(directory, found[1] if found else ""))


def build_system_of(directory: str, make_folder: str) -> BuildSystem:
    """`directory` is where the build compiled or linked, and `make_folder` where make began."""
    for folder in (Path(directory), *Path(directory).parents):
        for mark, name in _MARKS.items():
            if (folder / mark).exists():
                return BuildSystem(name, folder)
        if folder == Path.cwd():
            break
    return BuildSystem("make", Path(make_folder)) if make_folder else BuildSystem("other", Path())


@dataclass(frozen=True)
class ShrinkCommand:
    """An es_shrink command as the user gave it, from which messages make the next one."""

    flags: Sequence[str]
    build: Sequence[str]

    def __str__(self) -> str:
        return shlex.join(["es_shrink", *self.flags, "--", *self.build])

    def require_runnable(self) -> None:
        program = next((word for word in self.build if not re.match(r"\w+=", word)), "")
        if not program:
            example = replace(self, build=["make", "-B"])
            raise InputError("No build command was given.", f"Put yours after --:\n  {example}")
        if not shutil.which(program):
            fix = "Check its name."
            if " " in program or os.path.isfile(program):
                shell = ["sh"] if os.path.isfile(program) else ["sh", "-c"]
                fix = f"Run it through a shell:\n  {replace(self, build=[*shell, *self.build])}"
            raise InputError(f"The build command {program!r} is no program that can be run.", fix)

    @property
    def forces_rebuild(self) -> bool:
        return any(map(_FORCES.fullmatch, " ".join(self.build).split()))

    def with_artifact(self, path: str) -> "ShrinkCommand":
        flags = list(self.flags)
        for at, word in reversed(list(enumerate(flags))):
            if found := re.fullmatch(r"--?artifact(=.*)?", word):
                del flags[at : at + (1 if found[1] else 2)]
        return replace(self, flags=["--artifact", path, *flags])

    def with_variables(self, *settings: str) -> "ShrinkCommand":
        return replace(self, build=["env", *settings, *self.build])

    def rebuilding(self, system: BuildSystem) -> "ShrinkCommand | None":
        """The command that compiles everything again. None if only the user can know it."""
        build, folder = list(self.build), os.path.relpath(system.folder)
        tool = tool_name(build[0])
        if self.forces_rebuild:
            return self
        if tool == "cmake" and build[1:2] == ["--build"]:
            return replace(self, build=[*build[:3], "--clean-first", *build[3:]])
        if tool in MAKES and system.name in ("make", "other"):
            return replace(self, build=[build[0], "-B", *build[1:]])
        cleaners = {
            "cmake": ["cmake", "--build", folder, "--target", "clean"],
            "meson": ["meson", "compile", "-C", folder, "--clean"],
            "autotools": ["make", "-C", folder, "clean"],
            "make": ["make", "-C", folder, "clean"],
        }
        cleaner = [*build, "-t", "clean"] if tool == "ninja" else None
        cleaner = cleaners.get(system.name, cleaner)
        return self._after(cleaner) if cleaner else None

    def with_clang(self, system: BuildSystem) -> "ShrinkCommand":
        folder, (cc, cxx) = os.path.relpath(system.folder), _usable_clang()
        variables = [f"CC={cc}", f"CXX={cxx}"]
        if system.name == "cmake":
            choice = [f"-DCMAKE_C_COMPILER={cc}", f"-DCMAKE_CXX_COMPILER={cxx}"]
            return self._after(["cmake", *choice, folder])
        if system.name == "meson":
            return self._after(["env", *variables, "meson", "setup", "--wipe", folder])
        if tool_name(self.build[0]) not in MAKES:
            return (self.rebuilding(system) or self).with_variables(*variables)
        words = [word for word in self.build if not word.startswith(("CC=", "CXX="))]
        with_clang = replace(self, build=[*words, *variables])
        return with_clang.rebuilding(system) or with_clang

    def _after(self, first: Sequence[str]) -> "ShrinkCommand":
        return replace(self, build=["sh", "-c", f"{shlex.join(first)} && {shlex.join(self.build)}"])


def _usable_clang() -> tuple[str, str]:
    """The C and C++ drivers of a clang that is new enough, which `clang` itself need not be."""
    try:
        clang = find_compiler(CLANG).path
    except InputError:
        return "clang", "clang++"
    drivers = (clang, clang.with_name(clang.name.replace("clang", "clang++")))
    cc, cxx = (
        path.name if shutil.which(clang.name) == str(clang) else str(path) for path in drivers
    )
    return cc, cxx
