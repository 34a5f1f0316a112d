"""From the files that a build has left to the modules of a corpus."""

import contextlib
import hashlib
import os
import re
import shutil
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from es.binaries.archives import ArchiveError, ArchiveMember, is_archive, members
from es.binaries.bitcode import MAGIC, WRAPPER_MAGIC, module_spans, producer_of
from es.binaries.elf import Elf, is_elf
from es.compilers.clang.corpus import DESCRIPTION_FILE, require_readable
from es.compilers.clang.extraction.bare import with_default_flags
from es.compilers.clang.extraction.notes import Skip
from es.compilers.clang.extraction.side_files import with_absolute_paths
from es.compilers.clang.extraction.store import (
    STAMPS,
    CorpusPlan,
    Extracted,
    PlannedModule,
    SkipError,
    digest,
)
from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.compilers.driver_flags import COMPILER_CHECK
from es.compilers.gnu_driver import OBJECT_SUFFIXES
from es.corpus.selection import Selection
from es.errors import InputError
from es.machine import raise_if_exhausted

_COMPILATION_FOLDER = re.compile("-f(?:debug|coverage)-compilation-dir=")
_OTHER_OBJECTS = (".o", ".obj", ".bc", ".a", ".lib")
_EMBED = "build with -Xclang -fembed-bitcode=all, or use --compile_commands"


class FoundBitcode(NamedTuple):
    """One module's bitcode, with the command line that was embedded beside it."""

    bitcode: bytes
    offset: int  # In the member's file.
    command: bytes  # NUL-separated -cc1 arguments; empty if none came with it.


@dataclass(frozen=True)
class _Location:
    """Where a module lies. Its bytes are read again when needed, since a build has gigabytes."""

    file: Path
    offset: int
    length: int
    command: bytes
    content: str  # A digest of the bitcode.


def plan_objects(
    path: Path,
    output: Path,
    selection: Selection,
    clang_path: str | None = None,
    bare_flags: Sequence[str] = (),
) -> CorpusPlan:
    """Plans a module for each distinct piece of bitcode in a file or under a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give --objects a build folder, or one file.")
    if (path / DESCRIPTION_FILE).exists():
        raise InputError(f"{path} is a corpus already. Give it as it is to --describe or a run.")
    if path.resolve() == output.resolve():
        raise InputError(f"{path} is both input and output. Give another --output_path.")
    scan = _Scan(selection)
    root = path if path.is_dir() else path.parent
    # Objects come first, so that a module that is also in an archive keeps its own name.
    for _, file in sorted(scan.in_scan_order(_files(path), root)):
        scan.read(file, file.relative_to(root).as_posix())
    if not scan.places and not scan.skipped:
        raise InputError(f"{path} holds no object, archive or bitcode. Run the build first.")
    newest = max(scan.producers, key=lambda v: list(map(int, v.split("."))), default=None)
    toolchain = _toolchain_for(newest, clang_path)
    require_readable(path, newest, toolchain)
    plan = CorpusPlan(toolchain, skipped=scan.skipped)
    for recipe, (name, place) in scan.places.items():
        extract = partial(_extract, place, toolchain, bare_flags)
        source = name.removesuffix(".bc").removesuffix(".o")
        # A member of an archive has a longer name than its file.
        spelt = name if name.endswith(OBJECT_SUFFIXES) and place.file == root / name else ""
        recipe = digest(recipe, bare_flags)
        plan.modules.append(PlannedModule(source, name, recipe, extract, object_path=spelt))
    return plan


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        if DESCRIPTION_FILE in names or STAMPS in inner or COMPILER_CHECK.search(f"{folder}/"):
            inner.clear()
            continue
        files = (Path(folder, name) for name in names if not name.endswith(".thinlto.bc"))
        yield from filter(Path.is_file, files)


class _Scan:
    """The modules found so far in a build's files, and the files that were skipped."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.places: dict[str, tuple[str, _Location]] = {}  # By content, so that each counts once.
        self.skipped: list[Skip] = []
        self.producers: set[str] = set()

    def in_scan_order(self, files: Iterator[Path], root: Path) -> Iterator[tuple[int, Path]]:
        for file in files:
            name = file.relative_to(root).as_posix()
            with self._skipping(name):
                if self._selection.takes(name) and (found := _scan_order(file)) is not None:
                    yield found, file

    def read(self, file: Path, name: str) -> None:
        beside = file.with_suffix(".cmd")
        with self._skipping(name):
            command = beside.read_bytes() if file.suffix == ".bc" and beside.is_file() else b""
            for member in members(file):
                base = PurePosixPath(member.name).name.replace("\0", "").lstrip(".")
                label = f"{name}/{base or 'member'}" if member.name else name
                with self._skipping(label):
                    modules = bitcode_in(member)
                    for number, module in enumerate(modules, 1):
                        numbered = f"{label}/{number}" if len(modules) > 1 else label
                        self._add(numbered, member.file, module, module.command or command)

    def _add(self, name: str, file: Path, module: FoundBitcode, command: bytes) -> None:
        content = hashlib.sha256(module.bitcode).hexdigest()
        command = command.rstrip(b"\0") if command.startswith(b"-cc1\0") else b""
        place = _Location(file, module.offset, len(module.bitcode), command, content)
        self.places.setdefault(digest(content, command.hex()), (name, place))
        self.producers.update(filter(None, [producer_of(module.bitcode)]))

    @contextlib.contextmanager
    def _skipping(self, name: str) -> Iterator[None]:
        try:
            yield
        except (SkipError, ArchiveError) as skip:
            self.skipped.append(Skip(name, str(skip)))
        except OSError as error:
            raise_if_exhausted(error)
            self.skipped.append(Skip(name, f"cannot read {error.filename}: {error.strerror}"))


def _toolchain_for(producer: str | None, clang_path: str | None) -> Toolchain:
    """The clang of the bitcode's own version, if there is one: `-cc1` flags change over time."""
    if producer and not clang_path:
        major = int(producer.split(".")[0])
        for name in filter(shutil.which, ("clang", f"clang-{major}")):
            with contextlib.suppress(InputError):
                if (toolchain := find_toolchain(name)).major == major:
                    return toolchain
    return find_toolchain(clang_path)


def _extract(place: _Location, toolchain: Toolchain, bare_flags: Sequence[str]) -> Extracted:
    with place.file.open("rb") as file:
        file.seek(place.offset)
        bitcode = file.read(place.length)
    if hashlib.sha256(bitcode).hexdigest() != place.content:
        raise SkipError("it changed while it was read; let the build end first")
    if not place.command:
        return with_default_flags(bitcode, toolchain, bare_flags)
    arguments = os.fsdecode(place.command).split("\0")
    notes = []
    if "-disable-llvm-passes" in arguments:
        # The driver's own -fembed-bitcode optimises in one step, and embeds the result in a second.
        arguments.remove("-disable-llvm-passes")
        notes.append(("optimised", "-fembed-bitcode without -Xclang"))
    folders = [word.partition("=")[2] for word in arguments if _COMPILATION_FOLDER.match(word)]
    folder = os.path.join(place.file.parent.absolute(), *folders[:1])
    arguments, side_files = with_absolute_paths(arguments, folder)
    return Extracted(bitcode, arguments, notes=notes, side_files=side_files)


def _scan_order(path: Path) -> int | None:
    """When to read a file: objects (0), archives (1), linked files (2), or never (None)."""
    with path.open("rb") as file:
        head = file.read(18)
    if is_archive(head):
        return 1
    if is_elf(head):
        return 0 if head[16:] in (b"\1\0", b"\0\1") else 2
    return 0 if head.startswith((MAGIC, WRAPPER_MAGIC)) or path.suffix in _OTHER_OBJECTS else None


def bitcode_in(member: ArchiveMember) -> list[FoundBitcode]:
    """The modules that a member holds. Raises SkipError if it holds none."""
    data = member.data
    try:
        if data[:4] in (MAGIC, WRAPPER_MAGIC):
            return _found(data[:], member.offset, [])
        if not is_elf(data[:4]):
            raise SkipError("it is neither ELF nor bitcode; use --compile_commands")
        return _embedded(Elf(data), member.offset)
    except ValueError as error:
        raise SkipError(str(error)) from None
    except (struct.error, LookupError, OverflowError):
        raise SkipError("it is damaged or cut short") from None


def _embedded(elf: Elf, offset: int) -> list[FoundBitcode]:
    sections = {elf.section_name(section): section for section in elf.sections}
    # -ffat-lto-objects fills .llvm.lto. -fembed-bitcode=marker leaves a section of zeros.
    section = sections.get(".llvmbc") or sections.get(".llvm.lto")
    if not section or not (joined := elf.content(section)).strip(b"\0"):
        raise SkipError(f"no embedded bitcode; {_EMBED}")
    lines = elf.content(sections[".llvmcmd"]) if ".llvmcmd" in sections else b""
    commands = re.split(rb"(?<![^\0])(?=-cc1\0)", lines)[1:]
    return _found(joined, offset + section.offset, commands)


def _found(joined: bytes, offset: int, commands: list[bytes]) -> list[FoundBitcode]:
    spans = module_spans(joined)
    if commands and len(commands) != len(spans):
        raise SkipError(
            f"it holds {len(spans)} modules and {len(commands)} command lines, which cannot be "
            "paired; give the objects that it was linked from"
        )
    return [
        FoundBitcode(joined[span], offset + span.start, command)
        for span, command in zip(spans, commands or [b""] * len(spans), strict=True)
    ]
