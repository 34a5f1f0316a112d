"""What a linker sees of an object for LTO: the symbol table that the compiler stores in it."""

import re
import struct

from es.binaries.bitstream import MAGIC, WRAPPER_MAGIC, top_level_blocks
from es.binaries.elf import Elf
from es.errors import InputError

_STRINGS_BLOCK, _SYMBOLS_BLOCK = 23, 25
# The layout of llvm/Object/IRSymtab.h. Its header gives an offset and a count for each table.
# LLVM 23 writes version 4, which differs only in a table that is not read here.
_KNOWN_VERSIONS = (3, 4)
_HEADER = struct.Struct("<28xII")
_TARGET = struct.Struct("<44xII")
_SYMBOL = struct.Struct("<II12xI")
_UNDEFINED, _MAY_OMIT, _GLOBAL, _INTERNAL_TO_LLVM = (1 << bit for bit in (3, 9, 10, 11))
# gcc's table has a name, a group, a kind, a visibility, a size and a slot for each symbol.
_GCC_SYMBOL = re.compile(rb"([^\0]*)\0[^\0]*\0(.).{13}", re.DOTALL)
_GCC_DEFINED, _GCC_UNDEFINED = b"\0", b"\2\3"


def is_bitcode(data: bytes) -> bool:
    return data.startswith((MAGIC, WRAPPER_MAGIC))


def is_for_lto(data: bytes) -> bool:
    """Whether the link makes this object's code, from LLVM's bitcode or from gcc's sections."""
    return is_bitcode(data) or (data.startswith(b"\x7fELF") and b"\0.gnu.lto_.symtab" in data)


def offered_symbols(data: bytes) -> list[str]:
    """The global definitions, less inline functions, which each of their users defines itself."""
    if not is_bitcode(data):
        return _gcc_symbols(data, _GCC_DEFINED)
    return _symbols(data, _GLOBAL | _UNDEFINED | _MAY_OMIT | _INTERNAL_TO_LLVM, _GLOBAL)


def undefined_symbols(data: bytes) -> list[str]:
    if not is_bitcode(data):
        return _gcc_symbols(data, _GCC_UNDEFINED)
    return _symbols(data, _UNDEFINED | _INTERNAL_TO_LLVM, _UNDEFINED)


def _gcc_symbols(data: bytes, kinds: bytes) -> list[str]:
    elf = Elf(data)
    tables = (s for s in elf.sections if elf.section_name(s).startswith(".gnu.lto_.symtab"))
    listed = (each for table in tables for each in _GCC_SYMBOL.findall(elf.content(table)))
    return [name.decode(errors="surrogateescape") for name, kind in listed if kind in kinds]


def _symbols(data: bytes, asked: int, wanted: int) -> list[str]:
    """The names of the symbols that have the `wanted` ones of the `asked` flags."""
    table, strings = _tables(data)
    at, count = _HEADER.unpack_from(table) if table else (0, 0)
    return [
        strings[start : start + size].decode(errors="surrogateescape")
        for start, size, flags in _SYMBOL.iter_unpack(table[at : at + count * _SYMBOL.size])
        if flags & asked == wanted
    ]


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
    table = blobs.get(_SYMBOLS_BLOCK, b"")
    if table and (version := int.from_bytes(table[:4], "little")) not in _KNOWN_VERSIONS:
        raise InputError(
            f"This clang writes version {version} of LTO's symbol table, which cannot be read yet.",
            "Give your own link with --link_command, or use es_shrink.",
        )
    return table, blobs.get(_STRINGS_BLOCK, b"")
