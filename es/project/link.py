"""Ways to link a project's objects: a plain join, or a command that the user typed."""

import os
import re
import secrets
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import dropwhile, product
from pathlib import Path
from typing import NamedTuple

from es.binaries import bitcode, lto
from es.binaries.elf import Elf, is_elf
from es.compilers.base import Compiler, LinkPlugin, Module
from es.compilers.gnu_driver import OBJECT_SUFFIXES, printed_jobs
from es.errors import InputError
from es.linkers.execute import write_response_file
from es.linkers.linker import is_elf_target, through_driver
from es.linkers.scripts import command_words, file_patterns, input_files
from es.policy.order import LinkOrder
from es.processes.limited import run_tool
from es.processes.sandbox import Sandbox
from es.project.overlay import overlaid_folder
from es.tool_names import CLANG, LINKERS, tool_name

EXAMPLE = "--link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'"
_OBJECTS_FOLDER = "objects"  # Beside the image.
_JOIN = (
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--noinhibit-exec",
    "--entry=0",
    "--threads=1",
)
_RAW_FORMAT = re.compile(
    r"(?:-Wl,|,|-Xlinker\s+)?--?oformat(?:[=,\s]|-Xlinker|-Wl)+(?:binary|ihex|srec)"
)
_ONE_CALL = re.compile(r"[^;&|<>`\n]*")


class LinkPlan(NamedTuple):
    """All that goes into one link, so that it can be run again."""

    objects: Mapping[str, bytes]  # By `Link.object_key`.
    flags: tuple[str, ...] = ()  # The linker's own words.
    plugin: LinkPlugin | None = None  # For a policy that only the plugin can apply under LTO.
    saves_objects: bool = False  # Whether LTO leaves its objects in the image's folder.
    remark_passes: str = ""  # A pattern for the passes of LTO whose remarks are wanted.
    order: LinkOrder = ()
    leaves_map: bool = False  # For `read_map`. A link with an order always does.

    @property
    def is_lto(self) -> bool:
        return any(map(lto.is_for_lto, self.objects.values()))

    @property
    def lto(self) -> str | None:
        """The kind of LTO, "full" or "thin", that the first object for LTO asks for."""
        if not (first := next(filter(lto.is_for_lto, self.objects.values()), None)):
            return None
        return (lto.is_bitcode(first) and bitcode.read_header(first).lto) or "full"

    def with_flags(self, *flags: str) -> "LinkPlan":
        return self._replace(flags=(*self.flags, *flags))


class LinkCommand(NamedTuple):
    """A program with its arguments, and the folder to run it in."""

    words: Sequence[str]
    directory: Path | None = None


class Link(ABC):
    """A way to turn a project's objects into one image."""

    name: str  # What messages call it.
    has_later_steps = False  # Whether `shipped` can be another file than the image.
    keeps_every_function = False  # If so, it also works on a sample of the modules.

    @abstractmethod
    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        """Writes the objects, given by their keys, under `scratch`. `flags` are the linker's."""

    def object_key(self, module: Module) -> str:
        """What a plan calls a module's object."""
        return module.name

    @abstractmethod
    def linker_words(self) -> Sequence[str]:
        """The linker's program and its own arguments, or nothing if they cannot be seen."""

    def typed_words(self) -> Sequence[str]:
        """The link as ship/cc will see it, before a compiler's driver adds to it."""
        return self.linker_words()

    def linker_command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        """As `command`, but the one run of the linker itself. Raises InputError if it does more."""
        return self.command(objects, flags, scratch, output)

    def other_inputs(self) -> Sequence[Path]:
        """The files that it may take besides the modules' objects, as far as they are known."""
        return ()

    def sandbox(self, scratch: Path) -> Sandbox | None:
        """What confines the command, if anything does."""
        return None

    @property
    def takes_options(self) -> bool:
        """Whether what ships can pass flags to this link."""
        return True

    @property
    def takes_order(self) -> bool:
        """Whether ship/ will know this very link, and so can give it an order."""
        return False

    def shipped(self, image: Path, objects: Mapping[str, bytes]) -> Path:
        """The file that the user would ship, after any step that strips or converts the image."""
        return image

    def shipped_bytes(self, image: Path, objects: Mapping[str, bytes]) -> int | None:
        """The size of that file, or None for a link that is judged by its code alone."""
        return None

    def comparable(self, image: Elf) -> Elf:
        """The image without any data that the build would compute anew for it."""
        return image

    def lost_functions(self, image: Elf) -> Iterable[str]:
        """Says which functions the build needs for that, and the image no longer has."""
        return ()


class SharingLink(NamedTuple):
    """The link of another program that takes some of the project's sources."""

    name: str  # The program's path.
    link: Link  # It takes the objects of `modules`, and keeps its symbols.
    modules: frozenset[str] = frozenset()  # None are here if it has its own compiles of them.
    has_script: bool = False
    linked: Path | None = None  # Its plain image, if the build has left that.
    is_artifact: bool = False  # Whether the result is made for it too.


class ObjectEdit(NamedTuple):
    """A step that changes some modules' objects before they are linked."""

    modules: frozenset[str]
    symbols: tuple[str, ...] = ()  # Patterns for those that it weakens, renames or hides.
    link_words: tuple[str, ...] = ()  # For a partial link, which may redirect calls as any link.


@dataclass(frozen=True)
class JoinedLink(Link):
    """The default link, in which lld joins objects that need not make a whole program."""

    toolchain: Compiler
    name: str = "ld.lld"
    keeps_every_function = True

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        if not all(is_elf(data) or _is_elf_bitcode(data) for data in objects.values()):
            raise InputError("Only ELF objects are joined by default.", f"Give yours: {EXAMPLE}.")
        if (lld := self.toolchain.tool("ld.lld")) is None:
            raise InputError(
                "Linked sizes need ld.lld, or a --link_command.",
                "Install lld, or run `es_toolchain` to fetch clang and lld without root.",
            )
        kept = [f"--undefined={name}" for name in self.kept_symbols(objects)]
        listing = write_response_file(scratch / "objects.txt", [*kept, *_written(objects, scratch)])
        return LinkCommand([str(lld), *_JOIN, *flags, listing, "-o", str(output)])

    def kept_symbols(self, objects: Mapping[str, bytes]) -> Sequence[str]:
        """LTO would drop all that no entry point reaches."""
        modules = filter(lto.is_bitcode, objects.values())
        return [name for data in modules for name in lto.offered_symbols(data)]

    def linker_words(self) -> Sequence[str]:
        return [str(self.toolchain.tool("ld.lld")), *_JOIN]


@dataclass(frozen=True)
class ShellLink(Link):
    """The user's --link_command. `name` is its text, with `{objects}` and `{output}`."""

    name: str

    def __post_init__(self) -> None:
        if "{objects}" not in self.name or "{output}" not in self.name:
            raise InputError(f"--link_command needs {{objects}} and {{output}}, as in {EXAMPLE}.")

    @cached_property
    def words(self) -> list[str]:
        return command_words(self.name)

    @cached_property
    def file_patterns(self) -> dict[str, str]:
        """The patterns by which its scripts choose files, each with the script's path."""
        return file_patterns([*self.words, f"-L{self._folder}"])

    @property
    def _folder(self) -> str:
        """Where the command changes to before it links."""
        entered = re.findall(r"\bcd\s+([^\s;&]+)", self.name.partition("{objects}")[0])
        return os.path.join(os.curdir, *(each.strip("'\"") for each in entered))

    def object_key(self, module: Module) -> str:
        return module.object_path or module.name

    def other_inputs(self) -> Sequence[Path]:
        return list(map(Path, input_files([*self.words, f"-L{self._folder}"])))

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        if flags and "thinlto-cache" in self.name:
            # That cache knows neither plugins nor their options, but does know -mllvm.
            flags = [*flags, "-mllvm", f"-rng-seed={secrets.randbits(63)}"]
        return self._in_shell(self.name, objects, flags, scratch, output)

    def linker_command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        text = self.name.replace("\\\n", " ").strip()
        if not _ONE_CALL.fullmatch(text) or _tool(text.split()[0]) not in (*CLANG, *LINKERS):
            raise InputError("--link_command is more than one call of clang or of a linker.")
        given = (objects, flags, scratch, output)
        if self._runs_linker_itself():
            words, directory = self._in_shell(f"printf '%s\\0' {self.name.strip()}", *given)
            printed = run_tool(words, cwd=directory).stdout
            return LinkCommand(os.fsdecode(printed).split("\0")[:-1], directory)
        words, directory = self._in_shell(self.name, *given)
        printed = run_tool([*words, "-###"], cwd=directory).stderr
        if len(jobs := printed_jobs(os.fsdecode(printed))) != 1:
            raise InputError("--link_command does more than link.")
        return LinkCommand(jobs[0], directory)

    def linker_words(self) -> Sequence[str]:
        if self._runs_linker_itself():
            words = [word.strip("'\"") for word in self.name.split()]
            return list(dropwhile(lambda word: _tool(word) not in LINKERS, words))
        with tempfile.TemporaryDirectory(prefix="es-link-") as scratch:
            probe = self.command({"probe": b""}, (), Path(scratch), Path(scratch, "image"))
            printed = run_tool([*probe.words, "-###"], cwd=probe.directory).stderr
        return [[], *printed_jobs(os.fsdecode(printed))][-1]

    def ending_with(self, flags: Sequence[str]) -> "ShellLink":
        """The link with `flags` as its last words, and without what converts its output."""
        before, _, after = self.name.replace("\\\n", " ").partition("{objects}")
        before, own = (
            _RAW_FORMAT.sub("", each) for each in (before, re.split(r"&&|[;|\n]", after)[0])
        )
        last = shlex.join(flags if self._runs_linker_itself() else through_driver(flags))
        return ShellLink(f"{before}{{objects}}{own} {last} -o {{output}}")

    def _in_shell(
        self,
        text: str,
        objects: Mapping[str, bytes],
        flags: Sequence[str],
        scratch: Path,
        output: Path,
    ) -> LinkCommand:
        script = text.replace("{objects}", '"$@"').replace("{output}", shlex.quote(str(output)))
        if not self._runs_linker_itself():
            flags = through_driver(flags)
        paths, directory = _written(objects, scratch), None
        files = {object_name(key): path for key, path in zip(objects, paths, strict=True)}
        relative = {name: path for name, path in files.items() if not os.path.isabs(name)}
        # A pattern such as `driver.o` or `*/hal.o` tells an absolute path from the build's own.
        pairs = product(self.file_patterns, relative.items())
        if any(fnmatchcase(a, pattern) != fnmatchcase(b, pattern) for pattern, (a, b) in pairs):
            replaced = {os.path.join(self._folder, name): path for name, path in relative.items()}
            directory = overlaid_folder(replaced, scratch / "tree")
            paths = [name if name in relative else path for name, path in files.items()]
        return LinkCommand(["/bin/sh", "-c", script, "sh", *paths, *flags], directory)

    def _runs_linker_itself(self) -> bool:
        words = re.split(r"[;&|\n]", self.name.partition("{objects}")[0])[-1].split()
        return any(_tool(word) in LINKERS for word in words)


def object_name(key: str) -> str:
    """The path of an object's file. A module's own name stands in where the build's is unknown."""
    return key if key.endswith(OBJECT_SUFFIXES) else f"{key}.o"


def object_file(key: str, scratch: Path) -> Path:
    """Where a link that is not recorded has this object."""
    inside = (part for part in object_name(key).split("/") if part not in ("", os.pardir))
    return Path(scratch, _OBJECTS_FOLDER, *inside)


def _tool(word: str) -> str:
    """The tool that a word of a shell command names, unless the word sets a variable."""
    return "" if "=" in word else tool_name(word.strip("'\""))


def _is_elf_bitcode(data: bytes) -> bool:
    return lto.is_bitcode(data) and is_elf_target(lto.target_of(data))


def _written(objects: Mapping[str, bytes], scratch: Path) -> list[str]:
    paths = []
    for name, data in objects.items():
        path = object_file(name, scratch)
        path.parent.mkdir(parents=True, exist_ok=True)
        while path.exists():
            path = path.with_name(f"_{path.name}")
        path.write_bytes(data)
        paths.append(str(path))
    return paths
