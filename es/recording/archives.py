"""Writing a static library again with some of its members replaced."""

import os
from collections.abc import Sequence

ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"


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
