"""Reading and writing static libraries."""

import mmap
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60
_MAX_NESTING = 4

Data = bytes | mmap.mmap


class ArchiveError(Exception):
    """An archive that cannot be read. The message says why, and leaves out the file's name."""


class ArchiveMember(NamedTuple):
    """One member of an archive, or the whole of a file that is no archive."""

    name: str  # Empty for a file that is no archive.
    data: Data
    file: Path
    offset: int = 0  # Of `data` in `file`.


def is_archive(data: Data) -> bool:
    return data[:8] in (ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC)


def members(path: Path) -> Iterator[ArchiveMember]:
    """The members of an archive, and of any archive in it. Another file is its own only member."""
    if not path.stat().st_size:
        raise ArchiveError("it is empty")
    try:
        yield from _unpacked(ArchiveMember("", _mapped(path), path), _MAX_NESTING)
    except ValueError:
        raise ArchiveError("the archive is damaged or cut short") from None


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _unpacked(outer: ArchiveMember, depth: int) -> Iterator[ArchiveMember]:
    if not is_archive(outer.data):
        yield outer
        return
    if not depth:
        raise ArchiveError(f"its archives nest over {_MAX_NESTING} deep")
    is_thin = outer.data[:8] == THIN_ARCHIVE_MAGIC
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
                raise ArchiveError(f"{file} has changed since it was put into the thin archive")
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
    thin, at, long_names = data[:8] == THIN_ARCHIVE_MAGIC, 8, b""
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


def archive_of(members: Sequence[tuple[str, bytes]]) -> bytes:
    """An archive in GNU's format, with no index. `ar` itself cannot repeat a member's name."""
    names, entries = b"", []
    for name, content in members:
        entries.append(_entry(f"/{len(names)}", content))
        names += os.fsencode(name) + b"/\n"
    return b"".join([ARCHIVE_MAGIC, _entry("//", names), *entries]) if members else ARCHIVE_MAGIC


def _entry(name: str, content: bytes) -> bytes:
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)
