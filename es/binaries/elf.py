"""A reader of an ELF file's sections, symbols and relocations.

It runs after every compile; pyelftools takes longer than the compile on a C++ object.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

_SHT_SYMTAB, _SHT_RELA, _SHT_DYNAMIC, _SHT_NOBITS, _SHT_REL, _SHT_DYNSYM = 2, 4, 6, 8, 9, 11
SHT_GROUP, _SHT_SYMTAB_SHNDX, _SHT_CREL = 17, 18, 0x40000014
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
_EM_MIPS, _EM_PPC64, EM_ARM, EM_X86_64, EM_AARCH64 = 8, 21, 40, 62, 183
_STT_OBJECT, _STT_FUNC, _STT_FILE, _STB_LOCAL, _STB_GLOBAL = 1, 2, 4, 0, 1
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

    @property
    def is_stored(self) -> bool:
        """Whether the file holds its bytes."""
        return self.type != _SHT_NOBITS

    @property
    def is_data(self) -> bool:
        """Whether `llvm-size` counts it as data: loaded from the file, and not text."""
        return bool(self.flags & SHF_ALLOC) and not self.is_text and self.is_stored


class Symbol(NamedTuple):
    """An entry of the symbol table. `section` is 0 if the symbol is undefined."""

    name_at: int
    info: int
    other: int
    section: int
    value: int
    size: int

    @property
    def is_function(self) -> bool:
        return self.info & 15 == _STT_FUNC

    @property
    def is_variable(self) -> bool:
        return self.info & 15 == _STT_OBJECT

    @property
    def is_file(self) -> bool:
        """Whether its name is that of a source file."""
        return self.info & 15 == _STT_FILE

    @property
    def is_local(self) -> bool:
        return self.info >> 4 == _STB_LOCAL

    @property
    def is_strong(self) -> bool:
        """Whether it is global, and not weak."""
        return self.info >> 4 == _STB_GLOBAL

    @property
    def has_type(self) -> bool:
        return bool(self.info & 15)

    @property
    def has_default_visibility(self) -> bool:
        return not self.other & 3


class Relocation(NamedTuple):
    """A reference from an offset in a section to a symbol, which is given by its index."""

    offset: int
    symbol: int
    addend: int | None = None  # None where the format keeps it in the relocated bytes.


def is_elf(data: bytes) -> bool:
    return data.startswith(b"\x7fELF")


def leb128(data: bytes, at: int, signed: bool = False) -> tuple[int, int]:
    """The variable-length integer at `at`, and the offset after it."""
    value = bits = 0
    while True:
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << bits
        bits += 7
        if byte < 0x80:
            return value - (1 << bits if signed and byte & 0x40 else 0), at


class Elf:
    """An ELF object or linked file, of either width and byte order."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self._wide = data[4] == 2
        self.order = "<" if data[5] == 1 else ">"
        header = "HHIQQQIHHHHHH" if self._wide else "HHIIIIIHHHHHH"
        fields = struct.unpack_from(self.order + header, data, 16)
        self.type, self.machine, _, self.entry_point, _, table, *_, entry, count, names = fields
        if not table:  # Stripped of everything that the loader does not need.
            self.sections: list[SectionHeader] = []
            return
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
        """Where a function starts. Arm and MIPS mark compressed code in the lowest bit."""
        return symbol.value & ~1 if self.machine in (EM_ARM, _EM_MIPS) else symbol.value

    def of_type(self, section_type: int) -> list[SectionHeader]:
        return [section for section in self.sections if section.type == section_type]

    @cached_property
    def symbols(self) -> list[Symbol]:
        symbols = self._symbol_table(_SHT_SYMTAB)
        for table in self.of_type(_SHT_SYMTAB_SHNDX):
            symbols = [
                symbol._replace(section=wide) if symbol.section == _SHN_XINDEX else symbol
                for symbol, wide in zip(symbols, self.words(table), strict=True)
            ]
        return self._past_descriptors(symbols) if self.machine == _EM_PPC64 else symbols

    def dynamic_symbols(self) -> list[tuple[str, Symbol]]:
        """What the loader sees, with names. Stripping leaves these."""
        return [
            (self._string(self.sections[table.link].offset + symbol.name_at), symbol)
            for table in self.of_type(_SHT_DYNSYM)
            for symbol in self._symbol_table(_SHT_DYNSYM)
        ]

    def dynamic_tags(self) -> dict[int, int]:
        layout = self.order + ("QQ" if self._wide else "II")
        data = b"".join(map(self.content, self.of_type(_SHT_DYNAMIC)))
        return dict(struct.iter_unpack(layout, data))

    def section_of(self, symbol: Symbol) -> SectionHeader | None:
        """None if the symbol is undefined or absolute."""
        return self.sections[symbol.section] if 0 < symbol.section < len(self.sections) else None

    @property
    def relocation_tables(self) -> list[SectionHeader]:
        return [s for s in self.sections if s.type in (_SHT_RELA, _SHT_REL, _SHT_CREL)]

    def relocations(self, table: SectionHeader) -> Iterator[Relocation]:
        if table.type == _SHT_CREL:
            yield from _compact_relocations(self.content(table), 64 if self._wide else 32)
            return
        shift, layout = (32, "QQq") if self._wide else (8, "IIi")
        if self._wide and self.machine == _EM_MIPS:  # The symbol comes first in either byte order.
            shift, layout = 0, "QI4xq"
        layout = self.order + (layout if table.type == _SHT_RELA else layout[:-1])
        for offset, info, *addend in struct.iter_unpack(layout, self.content(table)):
            yield Relocation(offset, info >> shift, *addend)

    def _symbol_table(self, section_type: int) -> list[Symbol]:
        data = b"".join(map(self.content, self.of_type(section_type)))
        if self._wide:
            return list(map(Symbol._make, struct.iter_unpack(self.order + "IBBHQQ", data)))
        rows = struct.iter_unpack(self.order + "IIIBBH", data)
        return [
            Symbol(name, info, other, at, value, size)
            for name, value, size, info, other, at in rows
        ]

    def _past_descriptors(self, symbols: list[Symbol]) -> list[Symbol]:
        """Moves functions to their code. Big-endian ppc64 names their descriptors in .opd."""
        descriptors = next((s for s in self.sections if self.section_name(s) == ".opd"), None)
        if descriptors is None:
            return symbols
        index = self.sections.index(descriptors)
        relocated = {
            row.offset: (symbols[row.symbol].section, symbols[row.symbol].value + (row.addend or 0))
            for table in self.relocation_tables
            if table.info == index and not descriptors.address
            for row in self.relocations(table)
        }

        def moved(function: Symbol) -> Symbol:
            if function.value in relocated:
                section, value = relocated[function.value]
            else:
                at = descriptors.offset + function.value - descriptors.address
                (value,) = struct.unpack_from(f"{self.order}Q", self.data, at)
                holds = (i for i, s in enumerate(self.sections) if 0 <= value - s.address < s.size)
                section = next(holds, None) or index
            return function._replace(section=section, value=value)

        return [moved(s) if s.is_function and s.section == index else s for s in symbols]

    @cached_property
    def _symbol_names(self) -> int:
        return self.sections[self.of_type(_SHT_SYMTAB)[0].link].offset

    def _string(self, start: int) -> str:
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")


def _compact_relocations(table: bytes, address_bits: int) -> Iterator[Relocation]:
    """CREL keeps differences from the entry before, and flags that say which are present."""
    header, at = leb128(table, 0)
    has_addends, scale = header & 4, header & 3
    flag_bits, wrap = 3 if has_addends else 2, 1 << address_bits
    offset, symbol_type_addend = 0, [0, 0, 0]
    for _ in range(header >> 3):
        first, at = leb128(table, at)
        offset += first >> flag_bits
        for field in range(flag_bits):
            if first >> field & 1:
                difference, at = leb128(table, at, signed=True)
                symbol_type_addend[field] += difference
        symbol, _, addend = symbol_type_addend
        signed = (addend + wrap // 2) % wrap - wrap // 2
        yield Relocation((offset << scale) % wrap, symbol % 2**32, signed if has_addends else None)
