"""Telling a build's programs apart."""

import enum
import os
import re
import shutil
from functools import cache

from es.recording.trace import Process


class Role(enum.Enum):
    """What a program does in a build."""

    CLANG = enum.auto()
    LINKER = enum.auto()
    GCC = enum.auto()
    CACHE = enum.auto()  # Or a distributor: it may make an object without running clang here.
    IGNORED = enum.auto()  # It names objects and programs, but no step of it needs repeating.
    OTHER = enum.auto()


_TARGET, _VERSION = r"(?:.*-)?", r"(?:-[\d.]+)?(?:\.real)?"
_BINUTILS = "ar|ranlib|nm|size|objdump|readelf"
_NAMES = {
    Role.CLANG: rf"{_TARGET}clang(?:\+\+)?",
    Role.LINKER: rf"{_TARGET}(?:ld|ld\.(?:bfd|gold|lld|mold)|lld|ld64\.lld|mold)",
    Role.GCC: r"cc1|cc1plus",
    Role.CACHE: r"s?ccache|buildcache|distcc|icecc",
    Role.IGNORED: rf"{_TARGET}(?:{_BINUTILS}|g?make|ninja|gcc|g\+\+|collect2)",
}
_EDITS_OBJECTS = re.compile(rf"{_TARGET}(?:objcopy|strip){_VERSION}")
_NEEDS_NO_INDEX = re.compile(rf"{_TARGET}(?:ld\.lld|lld|wasm-ld){_VERSION}")


def role_of(process: Process) -> Role:
    name = os.path.basename(process.executable)
    # Some toolchains are one program, which looks at the name that it was called by.
    return _role(os.path.basename(process.words[0]) if name == "llvm" else name)


@cache
def _role(name: str) -> Role:
    matches = (role for role, names in _NAMES.items() if re.fullmatch(names + _VERSION, name))
    return next(matches, Role.OTHER)


def program_path(process: Process) -> str:
    """An absolute path with the name that the build used, since clang++ and ld.lld go by it."""
    name = process.words[0]
    if "/" in name:
        found: str | None = os.path.join(process.directory, name)
    else:
        found = shutil.which(name, path=process.environment.get("PATH"))
    beside = os.path.join(os.path.dirname(process.executable), os.path.basename(name))
    for path in filter(None, (found, beside)):
        if os.path.realpath(path) == process.executable:
            return os.path.abspath(path)
    return process.executable


def edits_objects(program: str) -> bool:
    return bool(_EDITS_OBJECTS.fullmatch(os.path.basename(program)))


def reads_archives_without_index(linker: str) -> bool:
    return bool(_NEEDS_NO_INDEX.fullmatch(os.path.basename(linker)))
