"""A reader for the parts of an ELF file that sizes need.

It runs after every compile; pyelftools takes longer than the compile on a C++ object.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_REL, SHT_GROUP, SHT_SYMTAB_SHNDX = 2, 4, 8, 9, 17, 18
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
STT_FUNC, STB_LOCAL = 2, 0
_SHN_XINDEX = 0xFFFF
_EM_ARM = 40


class Section(NamedTuple):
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
    name_at: int
    info: int
    section: int
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int
    symbol: int
    addend: int | None  # None where the format keeps it in the relocated bytes.


def is_elf(data: bytes) -> bool:
    return data.startswith(b"\x7fELF")


class Elf:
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
        first = Section(*layout.unpack_from(data, table))
        count = count or first.size
        rows = layout.iter_unpack(data[table : table + count * entry])
        self.sections = list(map(Section._make, rows))
        self._section_names = self.sections[first.link if names == _SHN_XINDEX else names].offset

    def content(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def words(self, section: Section) -> tuple[int, ...]:
        return struct.unpack_from(f"{self.order}{section.size // 4}I", self.data, section.offset)

    def section_name(self, section: Section) -> str:
        return self._string(self._section_names + section.name_at)

    def symbol_name(self, symbol: Symbol) -> str:
        return self._string(self._symbol_names + symbol.name_at)

    def code_offset(self, symbol: Symbol) -> int:
        """Where a function starts. Arm marks Thumb code in the lowest bit."""
        return symbol.value & ~1 if self.machine == _EM_ARM else symbol.value

    def of_type(self, section_type: int) -> list[Section]:
        return [section for section in self.sections if section.type == section_type]

    @cached_property
    def symbols(self) -> list[Symbol]:
        data = b"".join(map(self.content, self.of_type(SHT_SYMTAB)))
        if self._wide:
            symbols = list(map(Symbol._make, struct.iter_unpack(self.order + "IBxHQQ", data)))
        else:
            rows = struct.iter_unpack(self.order + "IIIBxH", data)
            symbols = [Symbol(name, info, at, value, size) for name, value, size, info, at in rows]
        for table in self.of_type(SHT_SYMTAB_SHNDX):
            symbols = [
                symbol._replace(section=wide) if symbol.section == _SHN_XINDEX else symbol
                for symbol, wide in zip(symbols, self.words(table), strict=True)
            ]
        return symbols

    def relocations(self, table: Section) -> Iterator[Relocation]:
        shift, layout = (32, "QQq") if self._wide else (8, "IIi")
        if table.type == SHT_RELA:
            for offset, info, addend in struct.iter_unpack(
                self.order + layout, self.content(table)
            ):
                yield Relocation(offset, info >> shift, addend)
        else:
            for offset, info in struct.iter_unpack(self.order + layout[:2], self.content(table)):
                yield Relocation(offset, info >> shift, None)

    @cached_property
    def _symbol_names(self) -> int:
        return self.sections[self.of_type(SHT_SYMTAB)[0].link].offset

    def _string(self, start: int) -> str:
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")
