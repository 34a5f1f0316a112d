"""The RAM that a bare-metal image takes before it runs."""

from collections.abc import Iterator

from es.binaries.elf import SHF_ALLOC, SHF_WRITE, Elf
from es.safety.placement import placed_sections
from es.safety.violation import RAM, Violation


def ram_bytes(elf: Elf) -> tuple[int, int]:
    """The bytes of variables, and of code outside the main section.

    A section without variables is left out, since a heap may take whatever the others leave.
    """
    holding = {symbol.section for symbol in elf.symbols if symbol.is_variable}
    placed = placed_sections(elf)
    variables = sum(
        section.size
        for index, section in enumerate(elf.sections)
        if section.flags & SHF_ALLOC and section.flags & SHF_WRITE
        if index in holding or elf.section_name(section) in (".data", ".bss", ".sdata", ".sbss")
    )
    return variables, sum(s.size for s in elf.sections if elf.section_name(s) in placed)


def ram_violations(plain: Elf, tuned: Elf) -> Iterator[Violation]:
    kinds = ("The variables in RAM grow", "The code that the link places apart, as in RAM, grows")
    for kind, usual, now in zip(kinds, ram_bytes(plain), ram_bytes(tuned), strict=True):
        if now > usual:
            yield Violation(f"{kind} from {usual:,} to {now:,} bytes.", rule=RAM)
