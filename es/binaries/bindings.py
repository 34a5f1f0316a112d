"""What a link left open: undefined symbols, and functions that the loader may replace."""

from dataclasses import dataclass

from es.binaries import wasm
from es.binaries.elf import SHF_ALLOC, Elf, is_elf

_DT_SYMBOLIC, _DT_FLAGS, _DT_FLAGS_1 = 16, 30, 0x6FFFFFFB
_DF_SYMBOLIC, _DF_1_PIE = 0x2, 0x8000000
_ET_DYN = 3


@dataclass(frozen=True)
class Bindings:
    """The names that a linked file leaves to be bound later. Stripping hides none that matter."""

    unresolved: frozenset[str] = frozenset()  # No input of the link, and no library, had them.
    interposable: frozenset[str] = (
        frozenset()
    )  # A shared library's functions that others can replace.
    bound_at_load: frozenset[str] = frozenset()  # Those of them that the library itself looks up.


def read_bindings(data: bytes) -> Bindings:
    """Only ELF and WebAssembly are read."""
    if wasm.is_wasm(data):
        return Bindings(frozenset(wasm.imported_functions(data)))
    if not is_elf(data):
        return Bindings()
    elf = Elf(data)
    dynamic = elf.dynamic_symbols()
    undefined = [(elf.symbol_name(s), s) for s in elf.symbols if not s.section]
    undefined += [(name, symbol) for name, symbol in dynamic if not symbol.section]
    # A linker gives an undefined symbol the type that it has in the library that supplies it.
    unresolved = frozenset(name for name, s in undefined if s.is_strong and not s.has_type)
    if not _allows_interposition(elf):
        return Bindings(unresolved)
    exported = {
        index: name
        for index, (name, s) in enumerate(dynamic)
        if s.section and s.is_function and s.is_strong and s.has_default_visibility
    }
    tables = [table for table in elf.relocation_tables if table.flags & SHF_ALLOC]
    looked_up = {row.symbol for table in tables for row in elf.relocations(table)}
    bound = frozenset(name for index, name in exported.items() if index in looked_up)
    return Bindings(unresolved, frozenset(exported.values()), bound)


def _allows_interposition(elf: Elf) -> bool:
    tags = elf.dynamic_tags()
    is_symbolic = _DT_SYMBOLIC in tags or tags.get(_DT_FLAGS, 0) & _DF_SYMBOLIC
    return elf.type == _ET_DYN and not is_symbolic and not tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE
