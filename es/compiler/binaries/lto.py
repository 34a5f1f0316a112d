"""What a linker sees of a bitcode object: the symbol table that LLVM stores beside the module."""

import re
import struct
from typing import NamedTuple

from es.compiler.binaries.bitstream import MAGIC, WRAPPER_MAGIC, top_level_blocks

_STRINGS_BLOCK, _SYMBOLS_BLOCK = 23, 25
# The layout of llvm/Object/IRSymtab.h. Its header gives an offset and a count for each table.
_HEADER = struct.Struct("<28x4I")
_TARGET = struct.Struct("<44xII")
_SYMBOL = struct.Struct("<II12xI")
_UNCOMMON = struct.Struct("<16xII")
_HAS_UNCOMMON, _UNDEFINED, _MAY_OMIT, _GLOBAL, _INTERNAL_TO_LLVM, _CODE = (
    1 << bit for bit in (2, 3, 9, 10, 11, 13)
)
_COMPILER_SECTION = re.compile(r"|\.text(?:\.(?:startup|exit|hot|unlikely))?|__TEXT,__StaticInit.*")


class _Symbol(NamedTuple):
    name: str
    flags: int
    section: str


def is_bitcode(data: bytes) -> bool:
    return data.startswith((MAGIC, WRAPPER_MAGIC))


def offered_symbols(data: bytes) -> list[str]:
    """The global definitions, less inline functions, which each of their users defines itself."""
    asked = _GLOBAL | _UNDEFINED | _MAY_OMIT | _INTERNAL_TO_LLVM
    return [symbol.name for symbol in _symbols(data) if symbol.flags & asked == _GLOBAL]


def has_named_sections(data: bytes) -> bool:
    """Whether some function lies in a section that the user chose."""
    return any(
        symbol.flags & (_CODE | _UNDEFINED) == _CODE
        and not _COMPILER_SECTION.fullmatch(symbol.section)
        for symbol in _symbols(data)
    )


def target_of(data: bytes) -> str:
    table, strings = _tables(data)
    start, size = _TARGET.unpack_from(table) if table else (0, 0)
    return strings[start : start + size].decode(errors="replace")


def _tables(data: bytes) -> tuple[bytes, bytes]:
    """The symbol table, which may be absent, and the strings that it points into."""
    blobs = {
        kind: b"".join(blob for _, _, blob in block.records())
        for kind, block in top_level_blocks(data)
        if kind in (_STRINGS_BLOCK, _SYMBOLS_BLOCK)
    }
    return blobs.get(_SYMBOLS_BLOCK, b""), blobs.get(_STRINGS_BLOCK, b"")


def _symbols(data: bytes) -> list[_Symbol]:
    table, strings = _tables(data)
    if not table:
        return []

    def text(start: int, size: int) -> str:
        return strings[start : start + size].decode(errors="surrogateescape")

    symbols_at, count, uncommon_at, uncommons = _HEADER.unpack_from(table)
    sections = _UNCOMMON.iter_unpack(table[uncommon_at : uncommon_at + uncommons * _UNCOMMON.size])
    rows = _SYMBOL.iter_unpack(table[symbols_at : symbols_at + count * _SYMBOL.size])
    return [
        _Symbol(text(start, size), flags, text(*next(sections)) if flags & _HAS_UNCOMMON else "")
        for start, size, flags in rows
    ]
