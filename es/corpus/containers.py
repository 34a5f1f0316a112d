"""Finding bitcode in what a build leaves: objects, archives, executables and bitcode files."""

import mmap
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from es.binaries.bitcode import MAGIC, WRAPPER_MAGIC, module_spans
from es.binaries.elf import Elf, is_elf
from es.corpus.store import SkipError

_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60
_MAX_NESTING = 4
_OTHER_OBJECTS = (".o", ".obj", ".bc", ".a", ".lib")
_EMBED = "build with -Xclang -fembed-bitcode=all, or use --compile_commands"

Data = bytes | mmap.mmap


class ArchiveMember(NamedTuple):
    """One member of an archive, or the whole of a file that is no archive."""

    name: str  # Empty for a file that is no archive.
    data: Data
    file: Path
    offset: int = 0  # Of `data` in `file`.


class FoundBitcode(NamedTuple):
    """One module's bitcode, with the command line that was embedded beside it."""

    bitcode: bytes
    offset: int  # In the member's file.
    command: bytes  # NUL-separated -cc1 arguments; empty if none came with it.


def scan_order(path: Path) -> int | None:
    """When to read a file: objects (0), archives (1), linked files (2), or never (None)."""
    with path.open("rb") as file:
        head = file.read(18)
    if head.startswith((_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC)):
        return 1
    if is_elf(head):
        return 0 if head[16:] in (b"\1\0", b"\0\1") else 2
    return 0 if head.startswith((MAGIC, WRAPPER_MAGIC)) or path.suffix in _OTHER_OBJECTS else None


def members(path: Path) -> Iterator[ArchiveMember]:
    """The members of an archive, and of any archive in it. Another file is its own only member."""
    if not path.stat().st_size:
        raise SkipError("it is empty")
    try:
        yield from _unpacked(ArchiveMember("", _mapped(path), path), _MAX_NESTING)
    except ValueError:
        raise SkipError("the archive is damaged or cut short") from None


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _unpacked(outer: ArchiveMember, depth: int) -> Iterator[ArchiveMember]:
    if outer.data[:8] not in (_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC):
        yield outer
        return
    if not depth:
        raise SkipError(f"its archives nest over {_MAX_NESTING} deep")
    is_thin = outer.data[:8] == _THIN_ARCHIVE_MAGIC
    nested: dict[Path, dict[int, ArchiveMember]] = {}
    for stored in _stored_members(outer.data):
        file = outer.file.parent / stored.name
        if not is_thin:
            member = stored.within(outer)
        elif stored.origin is None:
            member = ArchiveMember(stored.name, file.read_bytes(), file)
        else:
            if file not in nested:
                whole = ArchiveMember("", _mapped(file), file)
                nested[file] = {m.header_at: m.within(whole) for m in _stored_members(whole.data)}
            if stored.origin not in nested[file]:
                raise SkipError(f"{file} has changed since it was put into the thin archive")
            member = nested[file][stored.origin]
        yield from _unpacked(member, depth - 1)


class _StoredMember(NamedTuple):
    """A member as an archive's own bytes give it. A thin archive holds no content."""

    name: str
    content: bytes
    header_at: int
    content_at: int
    # GNU ar lists each member of an archive in a thin one, by its `header_at` in the file `name`.
    origin: int | None

    def within(self, archive: ArchiveMember) -> ArchiveMember:
        offset = archive.offset + self.content_at
        return ArchiveMember(self.name, self.content, archive.file, offset)


def _stored_members(data: Data) -> Iterator[_StoredMember]:
    thin, at, long_names = data[:8] == _THIN_ARCHIVE_MAGIC, 8, b""
    while at < len(data):
        start, header, at = at, data[at : at + _MEMBER_HEADER_BYTES], at + _MEMBER_HEADER_BYTES
        name, size, origin = header[:16].rstrip(), int(header[48:58]), b""
        is_table = name in (b"/", b"//", b"/SYM64/")
        stored = size if is_table or not thin else 0
        content, end = data[at : at + stored], at + stored
        at = end + stored % 2
        if not header.endswith(b"`\n") or len(content) != stored:
            raise ValueError
        if name == b"//":
            long_names = content
        elif name.startswith(b"#1/"):  # BSD's archives put a long name before the content.
            name, content = content[: int(name[3:])].rstrip(b"\0"), content[int(name[3:]) :]
        elif name.startswith(b"/") and not is_table:
            name_at, _, origin = name[1:].rstrip(b" /").partition(b":")
            name = long_names[int(name_at) : long_names.index(b"\n", int(name_at))]
        if not is_table and not name.startswith(b"__.SYMDEF"):
            text = os.fsdecode(name.removesuffix(b"/"))
            yield _StoredMember(
                text, content, start, end - len(content), int(origin) if origin else None
            )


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
