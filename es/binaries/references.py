"""What each function of a linked ELF file refers to, above all outside its output section.

The file must have been linked with --emit-relocs. A reference without a relocation stays within
one input section, and so within one output section.
"""

import enum
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from es.binaries.elf import (
    EM_X86_64,
    SHF_ALLOC,
    SHF_WRITE,
    Elf,
    Relocation,
)

_X86_DISPLACEMENT_BYTES = 4


class Contents(enum.Enum):
    """What a reference leads to. A symbol outside the file counts as code."""

    CODE = "code"
    CONSTANTS = "constants"
    VARIABLES = "variables"


class Location(NamedTuple):
    """A symbol and its output section. A string, a jump table and the like have no name."""

    section: str
    name: str
    contents: Contents = Contents.CODE


def outside_references(elf: Elf) -> dict[Location, Counter[Location]]:
    """Every function, with the number of its relocations against each target elsewhere."""
    functions = _Functions(elf)
    found: dict[Location, Counter[Location]] = {place: Counter() for place in functions.locations}
    for source, section, row in _relocations_in(elf, functions):
        if elf.symbols[row.symbol].section != section:
            found[source][_target(elf, functions, row)] += 1
    return found


def named_references(elf: Elf) -> dict[str, set[str]]:
    """The symbols that each function's relocations name, in any section."""
    found = defaultdict(set)
    for source, _, row in _relocations_in(elf, _Functions(elf)):
        found[source.name].add(elf.symbol_name(elf.symbols[row.symbol]))
    return dict(found)


class _Functions:
    """The functions of a file, by section and address."""

    def __init__(self, elf: Elf) -> None:
        self.locations: list[Location] = []
        self.starts: dict[int, list[tuple[int, Location]]] = defaultdict(list)
        for symbol in elf.symbols:
            if symbol.is_function and symbol.size and (section := elf.section_of(symbol)):
                place = Location(elf.section_name(section), elf.symbol_name(symbol))
                self.locations.append(place)
                self.starts[symbol.section].append((elf.code_offset(symbol), place))
        self.starts = {
            index: sorted(rows, key=lambda row: (row[0], row[1].name))
            for index, rows in self.starts.items()
        }
        self.by_start = {(i, at): place for i, rows in self.starts.items() for at, place in rows}

    def holding(self, section: int, address: int) -> Location | None:
        """A function reaches up to the next one, since its literal pool may follow it."""
        starts = self.starts.get(section, [])
        after = bisect_right(starts, address, key=lambda row: row[0])
        return starts[after - 1][1] if after else None


def _relocations_in(elf: Elf, functions: _Functions) -> Iterator[tuple[Location, int, Relocation]]:
    """Each relocation in a function, after that function and the index of its section."""
    for table in elf.relocation_tables:
        if not table.flags & SHF_ALLOC and table.info in functions.starts:
            for row in elf.relocations(table):
                if row.symbol and (source := functions.holding(table.info, row.offset)):
                    yield source, table.info, row


def _target(elf: Elf, functions: _Functions, row: Relocation) -> Location:
    symbol = elf.symbols[row.symbol]
    name, section = elf.symbol_name(symbol), elf.section_of(symbol)
    if section is None:
        return Location("", name)
    section_name = elf.section_name(section)
    if symbol.is_function:
        return Location(section_name, name)
    if name.startswith(".") or not name:  # A section's symbol, or the assembler's label.
        name = ""
        if row.addend is not None:
            # x86 counts a call's distance from the end of the instruction.
            bias = _X86_DISPLACEMENT_BYTES if elf.machine == EM_X86_64 else 0
            for address in (symbol.value + row.addend, symbol.value + row.addend + bias):
                if function := functions.by_start.get((symbol.section, address)):
                    return function
    is_variable = section.flags & SHF_WRITE
    return Location(section_name, name, Contents.VARIABLES if is_variable else Contents.CONSTANTS)
