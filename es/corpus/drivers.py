"""Which clang stands in for each of a build's compilers, and with what flags."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from es.compiler.toolchain import Toolchain, find_toolchain
from es.corpus.database import Entry
from es.errors import InputError

_PROBE_SECONDS = 60
_CACHES = ("ccache", "sccache", "distcc", "icecc")
_TARGET_IN_NAME = re.compile(r"(\w+(?:-[\w.]+){1,3})-(?:gcc|g\+\+|cc|c\+\+|clang)")
# These choose among a cross gcc's header folders.
_CHOOSES_HEADERS = re.compile(r"-m(?!llvm).*|--?specs=.*|--sysroot=.*|-nostdinc.*")


@dataclass(frozen=True)
class Driver:
    """The clang command that replaces the first word of an entry.

    `stands_in_for` names the build's compiler if that is another one. `cross_gcc` is its path if it
    is an installed gcc for another target.
    """

    command: tuple[str, ...]
    stands_in_for: str = ""
    is_gcc: bool = False
    cross_gcc: str = ""

    def header_flags(self, arguments: Sequence[str], directory: str, is_c: bool) -> list[str]:
        """Flags that add a cross gcc's C and C++ library headers, which clang would not find."""
        if not self.cross_gcc:
            return []
        choices = tuple(filter(_CHOOSES_HEADERS.fullmatch, arguments))
        flags = ["-nostdlibinc"]
        for folder in _header_folders(self.cross_gcc, choices, directory, "c" if is_c else "c++"):
            flags += ["-isystem" if "/c++/" in folder else "-idirafter", folder]
        return flags


class Drivers:
    """The driver for each compiler of a build.

    A corpus has one clang: the one that the user names, else the build's most used, else any.
    """

    def __init__(self, entries: Iterable[Entry], clang_path: str | None) -> None:
        self._named = bool(clang_path)
        uses = Counter(_compiler_path(entry.arguments[0], entry.directory) for entry in entries)
        own = None if clang_path else next(filter(None, map(_as_toolchain, _by_use(uses))), None)
        self.toolchain = own or find_toolchain(clang_path)
        self._drivers = {program: self._driver(program) for program in uses}

    def of(self, entry: Entry) -> Driver:
        return self._drivers[_compiler_path(entry.arguments[0], entry.directory)]

    def _driver(self, program: str) -> Driver:
        name, installed = os.path.basename(program), os.path.isfile(program) and "/" in program
        own = _as_toolchain(program)
        ours = self.toolchain
        if own and (own.identity == ours.identity if self._named else own.version == ours.version):
            return Driver((program,))
        banner = _output_of(program, "--version") if installed else ""
        is_gcc = "clang" not in (banner or name)
        mode = "cl" if "clang-cl" in name else "g++" if "++" in name else "gcc"
        command = [str(ours.clang), f"--driver-mode={mode}"]
        named = _TARGET_IN_NAME.match(name)
        reported = re.fullmatch(r"(\w+(?:-[\w.]+)*)\n", _output_of(program, "-dumpmachine"))
        target = found[1] if (found := reported or named) else ours.target
        is_cross = _platform(target) != _platform(ours.target)
        if is_cross:
            command.append(f"--target={target}")
        if is_gcc and re.fullmatch(r"arm.*-none-eabi", target):
            command.append("-fshort-enums")  # Part of gcc's ABI there, and not of clang's.
        label = program if installed else f"{program} (not installed)"
        cross_gcc = program if is_gcc and is_cross and installed else ""
        return Driver(tuple(command), label, is_gcc, cross_gcc)


def _by_use(uses: Counter[str]) -> list[str]:
    return [program for program, _ in uses.most_common()]


def _platform(triple: str) -> list[str]:
    """The triple without its vendor, which distributions spell as they like."""
    parts = triple.split("-")
    if "linux" not in parts:
        return parts
    return [parts[0], *(part for part in parts[parts.index("linux") :] if part != "gnu")]


@cache
def _compiler_path(word: str, directory: str) -> str:
    """The compiler's path, past any link to a build cache; the bare word if there is none."""
    if "/" in word:
        path = os.path.join(directory, word)
        if not _is_cache(path):
            return path
    name = os.path.basename(word)
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return next((os.path.abspath(path) for path in found if path and not _is_cache(path)), name)


def _is_cache(path: str) -> bool:
    return os.path.basename(os.path.realpath(path)) in _CACHES


@cache
def _as_toolchain(program: str) -> Toolchain | None:
    if "clang version" not in _output_of(program, "--version"):
        return None
    # clang++ and clang-cl are one program with clang, which is the name to give later commands.
    path = Path(program)
    plain = path.with_name(re.sub(r"clang(\+\+|-cl)", "clang", path.name))
    try:
        return find_toolchain(plain if plain.exists() and plain.samefile(path) else path)
    except InputError:
        return None


@cache
def _output_of(program: str, *arguments: str, directory: str | None = None) -> str:
    """All that the program prints, or nothing if it fails."""
    if "/" not in program:
        return ""
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd=directory,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(done.stdout + done.stderr)


def _header_folders(gcc: str, choices: tuple[str, ...], directory: str, language: str) -> list[str]:
    verbose = ("-E", "-v", "-x", language, os.devnull)
    said = _output_of(gcc, *choices, *verbose, directory=directory) or _output_of(gcc, *verbose)
    listing = said.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    folders = [os.path.realpath(os.path.join(directory, line[1:])) for line in listing.splitlines()]
    # gcc's own stddef.h and intrinsics use its builtins. Clang brings its own.
    own = os.path.realpath(_output_of(gcc, "-print-file-name=include").strip())
    return [folder for folder in folders if folder not in (own, f"{own}-fixed")]
