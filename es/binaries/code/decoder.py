"""A linked ELF file as instructions and as memory."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, partial

import capstone

from es.binaries.code import aarch64, arm, riscv, x86
from es.binaries.code.instruction import Instruction, Translator
from es.binaries.elf import EM_AARCH64, EM_ARM, EM_X86_64, SHF_ALLOC, SHF_WRITE, Elf, SectionHeader

_EM_386, EM_RISCV = 3, 243
_SHT_NOBITS = 8
_PLAIN = Instruction()


def can_decode(elf: Elf) -> bool:
    """Whether this package can read the file's code. It needs the symbols."""
    is_known = elf.machine in (_EM_386, EM_X86_64, EM_ARM, EM_AARCH64, EM_RISCV)
    return is_known and elf.order == "<" and any(symbol.is_function for symbol in elf.symbols)


class Decoder:
    """Reads instructions and words by their addresses."""

    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self.word_bytes = 8 if elf.data[4] == 2 else 4
        self.address_mask = (1 << 8 * self.word_bytes) - 1
        self.is_arm = elf.machine == EM_ARM
        # What a call itself puts on the stack.
        self.return_address_bytes = self.word_bytes if elf.machine in (_EM_386, EM_X86_64) else 0
        stored = (s for s in elf.sections if s.flags & SHF_ALLOC and s.type != _SHT_NOBITS)
        self.sections = sorted((s for s in stored if s.size), key=lambda s: s.address)
        self._readers: dict[str, tuple[capstone.Cs, Translator]] = {}

    def section_at(self, address: int) -> SectionHeader | None:
        after = bisect_right(self.sections, address, key=lambda section: section.address)
        section = self.sections[after - 1] if after else None
        return section if section and address < section.address + section.size else None

    def read(self, address: int, size: int) -> bytes:
        if not (section := self.section_at(address)):
            return b""
        start = section.offset + address - section.address
        return self.elf.data[start : min(start + size, section.offset + section.size)]

    def load(self, address: int) -> int | str | None:
        """The name of the import that the loader puts there, or a word that cannot change."""
        if address in self._imports:
            return self._imports[address]
        if (section := self.section_at(address)) and not section.flags & SHF_WRITE:
            return int.from_bytes(self.read(address, self.word_bytes), "little", signed=True)
        return None

    def instructions(self, start: int, end: int) -> Iterator[tuple[int, int, Instruction]]:
        """Each instruction between two addresses, after its address and the address behind it."""
        starts, kinds = self._mapping
        place = bisect_right(starts, start)
        while start < end:
            stop = min(starts[place], end) if place < len(starts) else end
            if (kind := kinds[place - 1] if place else "t") != "d":
                yield from self._decoded(start, self.read(start, stop - start), kind)
            start, place = stop, place + 1

    def _decoded(
        self, start: int, code: bytes, kind: str
    ) -> Iterator[tuple[int, int, Instruction]]:
        if kind not in self._readers:
            self._readers[kind] = self._reader(is_thumb=kind != "a")
        disassembler, translate = self._readers[kind]
        at, is_riscv = start, self.elf.machine == EM_RISCV
        while at < start + len(code):
            for _, size, mnemonic, operands in disassembler.disasm_lite(code[at - start :], at):
                special = is_riscv and self._special(code[at - start : at - start + size])
                yield at, at + size, special or translate(at, at + size, mnemonic, operands)
                at += size
            if rest := code[at - start : at - start + 4]:  # An extension that Capstone lacks.
                size = self._length(rest, kind)
                yield at, at + size, (is_riscv and self._special(rest[:size])) or _PLAIN
                at += size

    def _special(self, code: bytes) -> Instruction | None:
        return riscv.unknown_to_capstone(code, self.word_bytes, self._has_zcmp)

    def _length(self, code: bytes, kind: str) -> int:
        if self.elf.machine == EM_RISCV:
            return 4 if code[0] & 3 == 3 else 2
        if self.is_arm and kind != "a":
            return 4 if code[1:2] >= b"\xe8" else 2
        return 1 if self.return_address_bytes else 4

    def _reader(self, is_thumb: bool) -> tuple[capstone.Cs, Translator]:
        is_wide = self.word_bytes == 8
        if self.is_arm:
            mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS if is_thumb else 0
            return capstone.Cs(capstone.CS_ARCH_ARM, mode), partial(arm.translate, is_thumb)
        if self.elf.machine == EM_AARCH64:
            return capstone.Cs(capstone.CS_ARCH_ARM64, 0), aarch64.translate
        if self.elf.machine == EM_RISCV:
            mode = capstone.CS_MODE_RISCV64 if is_wide else capstone.CS_MODE_RISCV32
            mode |= capstone.CS_MODE_RISCVC
            return capstone.Cs(capstone.CS_ARCH_RISCV, mode), riscv.translate
        mode = capstone.CS_MODE_64 if self.elf.machine == EM_X86_64 else capstone.CS_MODE_32
        word_bytes = 8 if self.elf.machine == EM_X86_64 else 4
        return capstone.Cs(capstone.CS_ARCH_X86, mode), partial(x86.translate, word_bytes)

    @cached_property
    def _mapping(self) -> tuple[list[int], list[str]]:
        """Where code and data alternate, by the symbols $a, $t, $x and $d."""
        elf = self.elf
        marks = {
            symbol.value: name[1]
            for symbol in elf.symbols
            if not symbol.has_type and (name := elf.symbol_name(symbol))[:1] == "$" and name[1:]
            if (section := elf.section_of(symbol)) and section.flags & SHF_ALLOC
        }
        if self.is_arm:  # A link that discards local symbols leaves only this to go by.
            functions = (s for s in elf.symbols if s.is_function and s.section)
            marks |= {elf.code_offset(s): "t" if s.value & 1 else "a" for s in functions}
        return sorted(marks), [marks[address] for address in sorted(marks)]

    @cached_property
    def _imports(self) -> dict[int, str]:
        symbols = self.elf.dynamic_symbols()
        return {
            row.offset: symbols[row.symbol][0]
            for table in self.elf.relocation_tables
            if table.flags & SHF_ALLOC
            for row in self.elf.relocations(table)
            if 0 < row.symbol < len(symbols)
        }

    @cached_property
    def _has_zcmp(self) -> bool:
        named = (s for s in self.elf.sections if self.elf.section_name(s) == ".riscv.attributes")
        return any(b"_zcmp" in self.elf.content(section) for section in named)
