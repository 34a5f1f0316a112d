"""A linked ELF file as the emulator needs it: segments, relocations, symbols and instructions."""

from __future__ import annotations

import bisect
import io
import itertools
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection, RelrRelocationSection
from elftools.elf.sections import Section

from es.errors import InputError
from es.safety.execution.instructions import Control, PlacedOperation, decode
from es.safety.execution.targets import Target, supports, target_of

MOVABLE_BASE = 0x5550_0000  # Where a position-independent image is put.
MAX_BYTES = 1 << 30  # The most memory that an image may ask for.

# Code that is entered by a private convention. It only runs as a part of its callers.
_FRAGMENT = re.compile(
    r"OUTLINED_FUNCTION|outlined_ir_func|__riscv_(?:save|restore)_|__gnu_thumb1_case|__x86_"
    r"|__llvm_retpoline|__\w+Thunk_|__\w+_veneer|.*\.cold\b|.*\.Tgm$"
)
# What LTO adds to a private name, and the number that tells namesakes apart.
_RENAMING = re.compile(r"\.(?:llvm|lto_priv|__uniq)\.\d+")
_NUMBERING = re.compile(r"(?<!isra)(?<!part)(?<!constprop)\.\d+$")
# Constants that have no name in the source. ThinLTO names some strings, which the link then merges.
_UNNAMED = re.compile(
    r"\.L|_MergedGlobals|CSWTCH\.|(?:\.str\b|str\.\d|anon\.|__(?:func|\w*FUNCTION)__\.).*\.llvm\."
)
_OBJECT, _FUNCTION, _FILE, _INDIRECT = 1, 2, 4, 10
_LOCAL, _WEAK = 0, 2
# The numbers of the relocations RELATIVE, IRELATIVE, those that add to a symbol, and GOT slots.
_RELOCATIONS = {
    "x86": (8, 37, (1,), (6, 7)),
    "aarch64": (1027, 1032, (257,), (1025, 1026)),
    "arm": (23, 160, (2,), (21, 22)),
    "riscv": (3, 58, (1, 2), (5,)),
}


class Segment(NamedTuple):
    """A range of addresses that the file loads."""

    start: int
    end: int
    content: bytes
    writable: bool
    executable: bool


class Import(NamedTuple):
    """A word of the image that the loader would point at something outside it."""

    slot: int
    name: str
    addend: int
    is_data: bool


class _TableEntry(NamedTuple):
    name: str
    address: int
    size: int
    kind: int
    binding: int
    section: int


@dataclass(eq=False)
class ImageSymbol:
    """A function or a variable. Folding can give it several names."""

    names: list[str]
    start: int
    end: int
    private: bool
    writable: bool = False
    instructions: list[PlacedOperation] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0]

    @cached_property
    def is_fragment(self) -> bool:
        return all(_FRAGMENT.match(name) for name in self.names)

    @cached_property
    def code_bytes(self) -> int:
        return sum(each.size for each in self.instructions if not each.operation.padding)


class SymbolTable:
    """Symbols of one kind, by name and by address."""

    def __init__(self, symbols: list[ImageSymbol]) -> None:
        self.symbols = sorted(symbols, key=lambda symbol: symbol.start)
        self.by_name = {name: symbol for symbol in symbols for name in symbol.names}
        self.by_start = {symbol.start: symbol for symbol in symbols}
        self._starts = [symbol.start for symbol in self.symbols]

    def __iter__(self) -> Iterator[ImageSymbol]:
        return iter(self.symbols)

    def at(self, address: int) -> ImageSymbol | None:
        """The symbol that holds the address."""
        index = bisect.bisect(self._starts, address) - 1
        return self.symbols[index] if index >= 0 and address < self.symbols[index].end else None

    def namesakes(self, foreign: ImageSymbol) -> list[ImageSymbol]:
        """The symbols that share a name with a symbol of another image."""
        return list(dict.fromkeys(self.by_name[n] for n in foreign.names if n in self.by_name))


class LoadedImage:
    """A linked program or library. `label` names it in errors."""

    def __init__(self, content: bytes, label: str = "The image") -> None:
        if not supports(content):
            raise InputError(
                f"{label} is not a linked ELF file with symbols for Cortex-M, RISC-V, AArch64 or "
                "x86-64.",
                "Give the linker's output, before it is stripped or converted.",
            )
        try:
            self.elf = ELFFile(io.BytesIO(content))
            target = target_of(self.elf)
            assert target
            self.target: Target = target
            self.base = MOVABLE_BASE if self.elf["e_type"] == "ET_DYN" else 0
            self._sections = list(self.elf.iter_sections())
            self._read_segments(label)
            self._read_symbols()
            self._read_relocations()
        except (ELFError, struct.error, ValueError, IndexError, OverflowError) as error:
            raise InputError(f"{label} is damaged ({error}).", "Link it again.") from None

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.segments:
            if segment.start <= address < segment.end:
                return segment
        return None

    def read(self, address: int, size: int) -> bytes:
        """The bytes that the file stores there, which may be fewer than `size`."""
        segment = self.segment_at(address)
        if segment is None:
            return b""
        return segment.content[address - segment.start : address - segment.start + size]

    def holds_data(self, address: int) -> bool:
        """Tells whether the address is in the image and outside its functions."""
        return self.segment_at(address) is not None and self.functions.at(address) is None

    def block(self, start: int, end: int) -> Iterator[PlacedOperation]:
        while start < end and (instruction := self.code.get(start)):
            yield instruction
            start += instruction.size

    def _read_segments(self, label: str) -> None:
        self.segments: list[Segment] = []
        self.is_hosted = any(each["sh_type"] == "SHT_DYNAMIC" for each in self._sections)
        copies = []
        for header in self.elf.iter_segments("PT_LOAD"):
            start, flags, content = self.base + header["p_vaddr"], header["p_flags"], header.data()
            rights = bool(flags & P_FLAGS.PF_W), bool(flags & P_FLAGS.PF_X)
            size = max(header["p_memsz"], len(content))
            if size:
                self.segments.append(Segment(start, start + size, content, *rights))
            if content and (stored := self.base + header["p_paddr"]) != start:
                copies.append(Segment(stored, stored + len(content), content, False, False))
        self.segments += [each for each in copies if not self.segment_at(each.start)]
        too_high = any(each.end > min(self.target.mask, 1 << 40) for each in self.segments)
        if too_high or sum(each.end - each.start for each in self.segments) > MAX_BYTES:
            raise InputError(
                f"{label} takes more than {MAX_BYTES >> 30} GiB of memory or lies at too high an "
                "address, so it cannot be emulated."
            )

    def _entries(self, table: Section) -> list[_TableEntry]:
        # pyelftools takes twenty times as long over a table of symbols.
        names, wide = self._sections[table["sh_link"]].data(), self.target.word == 8
        entries = []
        for row in struct.iter_unpack("<IBBHQQ" if wide else "<IIIBBH", table.data()):
            if wide:
                start, info, _, section, address, size = row
            else:
                start, address, size, info, _, section = row
            name = names[start : names.index(0, start)].decode(errors="backslashreplace")
            address += self.base if address or section else 0
            address &= ~self.target.code_bit if info & 15 == _FUNCTION else -1
            entries.append(_TableEntry(name, address, size, info & 15, info >> 4, section))
        return entries

    def _flags(self, entry: _TableEntry) -> int:
        known = 0 < entry.section < len(self._sections)
        return self._sections[entry.section]["sh_flags"] if known else 0

    def _read_symbols(self) -> None:
        entries = self._entries(next(self.elf.iter_sections("SHT_SYMTAB")))
        self._resolvers = {e.address: e.name for e in entries if e.kind == _INDIRECT}
        marks = {
            e.address: e.name[1] == "d"
            for e in entries
            if re.match(r"\$[adtx]", e.name) and self._flags(e) & SH_FLAGS.SHF_EXECINSTR
        }
        # Addresses that have a name but no extent, such as those of a linker script.
        self.labels = {
            e.name: e.address
            for e in entries
            if not e.size and e.address and e.kind != _FILE and e.name[:1] not in "$."
        }
        functions: dict[int, ImageSymbol] = {}
        variables: dict[int, ImageSymbol] = {}
        for name, entry in self._named(entries):
            found = functions if entry.kind == _FUNCTION else variables
            symbol = found.setdefault(
                entry.address, ImageSymbol([], entry.address, entry.address, True)
            )
            symbol.names.append(name)
            symbol.end = max(symbol.end, entry.address + entry.size)
            symbol.private &= entry.binding == _LOCAL
            section = self._sections[entry.section].name
            symbol.writable = bool(self._flags(entry) & SH_FLAGS.SHF_WRITE)
            symbol.writable &= not section.startswith((".data.rel.ro", ".bss.rel.ro"))
        self.functions = SymbolTable(list(functions.values()))
        self.variables = SymbolTable(list(variables.values()))
        self.code: dict[int, PlacedOperation] = {}
        self._decode(marks)

    def _named(self, entries: list[_TableEntry]) -> Iterator[tuple[str, _TableEntry]]:
        """Gives functions and variables names that are unique, and alike from build to build."""
        groups = defaultdict(list)
        file = ""
        for entry in entries:
            file = entry.name if entry.kind == _FILE else file
            loaded = self._flags(entry) & SH_FLAGS.SHF_ALLOC and self.segment_at(entry.address)
            unnamed = _UNNAMED.match(entry.name)
            if entry.size and loaded and entry.kind in (_FUNCTION, _OBJECT) and not unnamed:
                name = _RENAMING.sub("", entry.name)
                name = _NUMBERING.sub("", name) if entry.kind == _FUNCTION else name
                groups[name].append((file if entry.binding == _LOCAL else "", entry))
        for name, members in sorted(groups.items()):
            files = Counter(file for file, _ in members)
            for position, (file, entry) in enumerate(members, 1):
                if len(members) == 1 or (not file and files[file] == 1):
                    yield name, entry
                elif files[file] == 1:
                    yield f"{name} ({file})", entry
                else:
                    yield f"{name} ({position} of {len(members)})", entry

    def _decode(self, marks: dict[int, bool]) -> None:
        """Decodes each function, apart from what the mapping symbols mark as data."""
        places = sorted(marks)
        following = [each.start for each in self.functions.symbols[1:]]
        for function, limit in zip(self.functions, [*following, 1 << 64], strict=False):
            function.end = min(function.end, limit)
            first, last = bisect.bisect(places, function.start), bisect.bisect(places, function.end)
            cuts = [function.start, *places[first:last], function.end]
            for start, end in itertools.pairwise(cuts):
                if start < end and (start == function.start or not marks[start]):
                    function.instructions += decode(
                        self.target, self.read(start, end - start), start
                    )
            self.code.update((each.address, each) for each in function.instructions)
        self.traps = [each for each in self.code.values() if each.operation.flow is Control.TRAP]

    def _read_relocations(self) -> None:
        self.pointers: dict[int, int] = {}  # The words that the loader would fill in.
        self.imports: list[Import] = []
        for section in self._sections:
            if not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                continue
            if isinstance(section, RelrRelocationSection):
                for relocation in section.iter_relocations():
                    slot = self.base + relocation["r_offset"]
                    self.pointers[slot] = self.base + self._word(slot)
            elif isinstance(section, RelocationSection):
                self._relocate(section)

    def _word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.target.word), "little")

    def _relocate(self, section: RelocationSection) -> None:
        relative, indirect, absolute, slots = _RELOCATIONS[self.target.family]
        entries = self._entries(self._sections[section["sh_link"]]) if section["sh_link"] else []
        for relocation in section.iter_relocations():
            slot, kind = self.base + relocation["r_offset"], relocation["r_info_type"]
            addend = relocation["r_addend"] if relocation.is_RELA() else self._word(slot)
            if not self.segment_at(slot):
                continue
            if kind == relative:
                self.pointers[slot] = self.base + addend
            elif kind == indirect:
                name = self._resolvers.get(self.base + addend, "an indirect function")
                self.imports.append(Import(slot, name, 0, False))
            elif kind in absolute or kind in slots:
                entry, addend = entries[relocation["r_info_sym"]], addend * (kind in absolute)
                if entry.section:
                    bit = self.target.code_bit * (entry.kind == _FUNCTION)
                    self.pointers[slot] = (entry.address | bit) + addend
                elif entry.binding != _WEAK or entry.kind:
                    self.imports.append(Import(slot, entry.name, addend, entry.kind == _OBJECT))
