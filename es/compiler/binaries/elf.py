"""A reader of an ELF file's sections, symbols and relocations.

It runs after every compile; pyelftools takes longer than the compile on a C++ object.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

_SHT_SYMTAB, _SHT_RELA, _SHT_REL, SHT_GROUP, _SHT_SYMTAB_SHNDX = 2, 4, 9, 17, 18
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
EM_ARM, EM_AARCH64 = 40, 183
_STT_FUNC, _STB_LOCAL = 2, 0
_SHN_XINDEX = 0xFFFF


class SectionHeader(NamedTuple):
    """An entry of the section table."""

    name_at: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_text(self) -> bool:
        """Whether `llvm-size` counts it as text: loaded, and either code or read-only."""
        flags = self.flags
        return bool(flags & SHF_ALLOC and (flags & SHF_EXECINSTR or not flags & SHF_WRITE))


class Symbol(NamedTuple):
    """An entry of the symbol table. `section` is 0 if the symbol is undefined."""

    name_at: int
    info: int
    section: int
    value: int
    size: int

    @property
    def is_function(self) -> bool:
        return self.info & 15 == _STT_FUNC

    @property
    def is_local(self) -> bool:
        return self.info >> 4 == _STB_LOCAL


class Relocation(NamedTuple):
    """A reference from an offset in a section to a symbol, which is given by its index."""

    offset: int
    symbol: int
    addend: int | None = None  # None where the format keeps it in the relocated bytes.


def is_elf(data: bytes) -> bool:
    return data.startswith(b"\x7fELF")


class Elf:
    """An ELF object or linked file, of either width and byte order."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self._wide = data[4] == 2
        self.order = "<" if data[5] == 1 else ">"
        header = "HHIQQQIHHHHHH" if self._wide else "HHIIIIIHHHHHH"
        _, self.machine, *_, table, _, _, _, _, entry, count, names = struct.unpack_from(
            self.order + header, data, 16
        )
        layout = struct.Struct(self.order + ("IIQQQQIIQQ" if self._wide else "10I"))
        # With 65,280 sections or more, the true numbers are kept in section 0.
        first = SectionHeader(*layout.unpack_from(data, table))
        count = count or first.size
        rows = layout.iter_unpack(data[table : table + count * entry])
        self.sections = list(map(SectionHeader._make, rows))
        self._section_names = self.sections[first.link if names == _SHN_XINDEX else names].offset

    def content(self, section: SectionHeader) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def words(self, section: SectionHeader) -> tuple[int, ...]:
        return struct.unpack_from(f"{self.order}{section.size // 4}I", self.data, section.offset)

    def section_name(self, section: SectionHeader) -> str:
        return self._string(self._section_names + section.name_at)

    def symbol_name(self, symbol: Symbol) -> str:
        return self._string(self._symbol_names + symbol.name_at)

    def code_offset(self, symbol: Symbol) -> int:
        """Where a function starts. Arm marks Thumb code in the lowest bit."""
        return symbol.value & ~1 if self.machine == EM_ARM else symbol.value

    def of_type(self, section_type: int) -> list[SectionHeader]:
        return [section for section in self.sections if section.type == section_type]

    @cached_property
    def symbols(self) -> list[Symbol]:
        data = b"".join(map(self.content, self.of_type(_SHT_SYMTAB)))
        if self._wide:
            symbols = list(map(Symbol._make, struct.iter_unpack(self.order + "IBxHQQ", data)))
        else:
            rows = struct.iter_unpack(self.order + "IIIBxH", data)
            symbols = [Symbol(name, info, at, value, size) for name, value, size, info, at in rows]
        for table in self.of_type(_SHT_SYMTAB_SHNDX):
            symbols = [
                symbol._replace(section=wide) if symbol.section == _SHN_XINDEX else symbol
                for symbol, wide in zip(symbols, self.words(table), strict=True)
            ]
        return symbols

    @property
    def relocation_tables(self) -> list[SectionHeader]:
        return [section for section in self.sections if section.type in (_SHT_RELA, _SHT_REL)]

    def relocations(self, table: SectionHeader) -> Iterator[Relocation]:
        shift, layout = (32, "QQq") if self._wide else (8, "IIi")
        layout = self.order + (layout if table.type == _SHT_RELA else layout[:2])
        for offset, info, *addend in struct.iter_unpack(layout, self.content(table)):
            yield Relocation(offset, info >> shift, *addend)

    @cached_property
    def _symbol_names(self) -> int:
        return self.sections[self.of_type(_SHT_SYMTAB)[0].link].offset

    def _string(self, start: int) -> str:
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")
