"""Which functions a linked image holds, and where."""

from collections.abc import Mapping
from dataclasses import dataclass

from es.compiler.binaries.elf import EM_ARM, Elf, is_elf
from es.policy.names import stable_name

_INDEX_ENTRY_BYTES = 8


@dataclass(frozen=True)
class Symbols:
    addresses: Mapping[str, int]  # By stable name.
    has_locals: bool
    surcharge: int  # What a function costs here beyond what its object shows.


def read_symbols(data: bytes) -> Symbols | None:
    """None if the image is stripped or is not ELF."""
    if not is_elf(data):
        return None
    elf = Elf(data)
    functions = [s for s in elf.symbols if s.is_function and s.section and s.size]
    if not functions:
        return None
    tables = {elf.section_name(section): section.size for section in elf.sections}
    surcharge = _INDEX_ENTRY_BYTES * (".eh_frame_hdr" in tables)
    # The linker merges Arm's index entries of functions that cannot unwind.
    if (
        elf.machine == EM_ARM
        and tables.get(".ARM.exidx", 0) < _INDEX_ENTRY_BYTES * len(functions) // 4
    ):
        surcharge = -_INDEX_ENTRY_BYTES
    return Symbols(
        {stable_name(elf.symbol_name(function)): function.value for function in functions},
        any(function.is_local for function in functions),
        surcharge,
    )
