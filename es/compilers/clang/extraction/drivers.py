"""Which clang stands in for each of a build's compilers, and with what flags."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from es.compilers.clang.extraction.targets import same_platform, target_flags
from es.compilers.clang.installation import Installation, find_installation
from es.compilers.recorded import Entry
from es.errors import InputError
from es.processes.limited import run_tool
from es.tool_names import CACHES, COMPILERS, c_driver, split_tool_name, tool_name

_PROBE_SECONDS = 60
# These choose among a cross gcc's header folders.
_CHOOSES_HEADERS = re.compile(r"-m(?!llvm).*|--?specs=.*|--sysroot=.*|-nostdinc.*")


@dataclass(frozen=True)
class Driver:
    """The clang command that replaces the first word of an entry.

    The other fields describe the build's compiler, if that is another one.
    """

    command: tuple[str, ...]
    stands_in_for: str = ""
    is_gcc: bool = False
    gcc: str = ""  # Its path, if it is a gcc that is installed.
    target: str | None = None  # In its own spelling. None if nothing tells.
    is_cross: bool = False
    target_is_assumed: bool = False

    def default_flags(self, processor_flags: Sequence[str]) -> list[str]:
        """The flags that a cross gcc runs with, including those that it was configured to add."""
        if not (self.gcc and self.is_cross):
            return []
        said = _output_of(self.gcc, *processor_flags, "-###", "-E", "-x", "c", os.devnull)
        options = said.partition("COLLECT_GCC_OPTIONS=")[2].partition("\n")[0]
        return re.findall(r"'(-m[^']*)'", options)

    def header_flags(self, arguments: Sequence[str], directory: str, is_c: bool) -> list[str]:
        """Flags that add a cross gcc's C and C++ library headers, which clang would not find."""
        if not (self.gcc and self.is_cross):
            return []
        choices = tuple(filter(_CHOOSES_HEADERS.fullmatch, arguments))
        flags = ["-nostdlibinc"]
        for folder in _header_folders(self.gcc, choices, directory, "c" if is_c else "c++"):
            flags += ["-isystem" if "/c++/" in folder else "-idirafter", folder]
        return flags


class Drivers:
    """The driver for each compiler of a build.

    A corpus has one clang: the one that the user names, else the build's most used, else any.
    `target` is that of the compilers which cannot be asked for theirs.
    """

    def __init__(
        self, entries: Iterable[Entry], clang_path: str | None, target: str | None = None
    ) -> None:
        self._named, self._target = bool(clang_path), target
        uses = Counter(_compiler_path(entry.arguments[0], entry.directory) for entry in entries)
        toolchains = (_as_installation(program) for program, _ in uses.most_common())
        own = None if clang_path else next(filter(None, toolchains), None)
        self.toolchain = own or find_installation(clang_path)
        self._drivers = {program: self._driver(program) for program in uses}

    def of(self, entry: Entry) -> Driver:
        return self._drivers[_compiler_path(entry.arguments[0], entry.directory)]

    def _driver(self, program: str) -> Driver:
        name, installed = os.path.basename(program), os.path.isfile(program) and "/" in program
        own = _as_installation(program)
        ours = self.toolchain
        if own and (own.identity == ours.identity if self._named else own.version == ours.version):
            return Driver((program,))
        banner = _output_of(program, "--version") if installed else ""
        is_gcc = "clang" not in (banner or name)
        mode = "cl" if "clang-cl" in name else "g++" if "++" in name else "gcc"
        command = [str(ours.clang), f"--driver-mode={mode}"]
        reported = re.match(r"\w+(?:-[\w.]+)*$", _output_of(program, "-dumpmachine"), re.MULTILINE)
        prefix, tool = split_tool_name(name)
        is_known = tool in COMPILERS
        target = reported[0] if reported else self._target or (is_known and prefix) or None
        # A plain `gcc` or `clang` is taken to be native. Another name may be any chip's compiler.
        is_assumed = is_known and not target
        target = ours.target if is_assumed else target
        is_cross = target is not None and not same_platform(target, ours.target)
        if target and is_cross:
            command += target_flags(target)
        if is_gcc and re.fullmatch(r"--target=arm.*-(?:none|unknown)-eabi(?:hf)?", command[-1]):
            command.append("-fshort-enums")  # Part of gcc's ABI there, and not of clang's.
        label = program if installed else f"{program} (not installed)"
        gcc = program if is_gcc and reported else ""
        return Driver(tuple(command), label, is_gcc, gcc, target, is_cross, is_assumed)


def predefined_macros(command: Sequence[str]) -> dict[str, str]:
    """The macros that a compiler defines with these flags, or none if it refuses them."""
    said = _output_of(*command, "-dM", "-E", "-x", "c", os.devnull)
    return dict(re.findall(r"^#define (\w+) (.*)", said, re.MULTILINE))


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
    return tool_name(os.path.realpath(path)) in CACHES


@cache
def _as_installation(program: str) -> Installation | None:
    if "clang version" not in _output_of(program, "--version"):
        return None
    try:
        return find_installation(c_driver(program))
    except InputError:
        return None


@cache
def _output_of(program: str, *arguments: str, directory: str | None = None) -> str:
    """All that the program prints, or nothing if it fails."""
    if "/" not in program:
        return ""
    try:
        environment = {**os.environ, "LC_ALL": "C"}
        command = [program, *arguments]
        done = run_tool(command, cwd=directory, env=environment, timeout=_PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout + done.stderr)


def _header_folders(gcc: str, choices: tuple[str, ...], directory: str, language: str) -> list[str]:
    verbose = ("-E", "-v", "-x", language, os.devnull)
    said = _output_of(gcc, *choices, *verbose, directory=directory) or _output_of(gcc, *verbose)
    listing = said.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    folders = [os.path.realpath(os.path.join(directory, line[1:])) for line in listing.splitlines()]
    # gcc's own stddef.h and intrinsics use its builtins. Clang brings its own.
    own = os.path.realpath(_output_of(gcc, "-print-file-name=include").strip())
    return [folder for folder in folders if folder not in (own, f"{own}-fixed")]
