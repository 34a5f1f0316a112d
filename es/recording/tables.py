"""The variables that a build computes from an earlier link, such as a table of handlers."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from es.binaries.elf import Elf, is_elf


@dataclass(frozen=True)
class ComputedTables:
    """Their names, and the function that each of their entries points to in the plain image."""

    names: frozenset[str] = frozenset()
    entries: Mapping[tuple[str, int], frozenset[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, objects: Iterable[bytes], plain: bytes, are_fixed: bool) -> "ComputedTables":
        """A table that grows with the code lists whatever there is, so no entry has to stay."""
        names = frozenset(
            elf.symbol_name(symbol)
            for elf in map(Elf, filter(is_elf, objects))
            for symbol in elf.symbols
            if symbol.section and symbol.size and not symbol.is_function
        )
        tables = cls(names)
        return cls(names, tables._entries(Elf(plain))) if are_fixed and is_elf(plain) else tables

    def blanked(self, image: Elf) -> Elf:
        """A trial's link takes the plain build's tables, which must not be compared or followed."""
        if not self.names:
            return image
        data = bytearray(image.data)
        for _, start, size in self._places(image):
            data[start : start + size] = bytes(size)
        return Elf(bytes(data))

    def lost_functions(self, image: Elf) -> Iterator[str]:
        """Says which functions a table needs, and the image no longer has."""
        present = {image.symbol_name(s) for s in image.symbols} if self.entries else set()
        for (table, _), functions in self.entries.items():
            if present.isdisjoint(functions):
                yield f"{min(functions)} is gone, and the build puts its address into {table}."

    def wrong_entry(self, linked: bytes) -> str | None:
        """Says which entry points elsewhere, in an image whose tables were computed anew."""
        found = self._entries(Elf(linked)) if self.entries else {}
        for (table, at), functions in self.entries.items():
            if functions.isdisjoint(found.get((table, at), ())):
                return f"Computed anew, {table} no longer points to {min(functions)} at byte {at}."
        return None

    def _places(self, image: Elf) -> Iterator[tuple[str, int, int]]:
        """Each table's name, its offset in the file and its size."""
        for symbol in image.symbols:
            section = image.section_of(symbol)
            if symbol.size and section and section.is_stored and not symbol.is_function:
                name, at = image.symbol_name(symbol), symbol.value - section.address
                if name in self.names and 0 <= at <= section.size - symbol.size:
                    yield name, section.offset + at, symbol.size

    def _entries(self, image: Elf) -> dict[tuple[str, int], frozenset[str]]:
        functions: dict[int, frozenset[str]] = {}
        for symbol in image.symbols:
            if symbol.is_function and symbol.value:
                known = functions.get(symbol.value, frozenset())
                functions[symbol.value] = known | {image.symbol_name(symbol)}
        word = struct.Struct(image.order + ("Q" if image.data[4] == 2 else "I"))
        return {
            (name, at): functions[value]
            for name, start, size in self._places(image)
            for at in range(0, size - word.size + 1, word.size)
            if (value := word.unpack_from(image.data, start + at)[0]) in functions
        }
