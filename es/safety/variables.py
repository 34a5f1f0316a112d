"""Variables that a link places in a section of their own, such as DMA buffers.

A script picks them by input section. Merging or splitting variables renames those sections.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from es.binaries.elf import SHF_ALLOC, Elf
from es.policy.names import stable_name

_ORDINARY = re.compile(r"\.[slt]?(?:data|bss|rodata)(?:2|\.rel\.ro)?|\.text")
_TOOLCHAINS_OWN = re.compile(
    r"\.(?:note.*|got.*|dynamic|interp|\w+_array|[cd]tors|jcr|eh_frame.*|tm_clone_table"
    r"|gcc_except_table|ARM\.ex\w+)"
)
_NUMBER = re.compile(r"(?:\.\d+)+$")


@dataclass(frozen=True)
class Variables:
    """The output sections of a linked file's variables. Namesakes count as one."""

    sections: Mapping[str, set[str]]

    @classmethod
    def of(cls, elf: Elf) -> "Variables":
        sections = defaultdict(set)
        for symbol in elf.symbols:
            section = elf.section_of(symbol) if symbol.is_variable else None
            if section and section.flags & SHF_ALLOC:
                name = _NUMBER.sub("", stable_name(elf.symbol_name(symbol)))
                if not _TOOLCHAINS_OWN.fullmatch(place := elf.section_name(section)):
                    sections[name].add(place)
        return cls(dict(sections))

    @property
    def are_placed(self) -> bool:
        return any(not _ORDINARY.fullmatch(s) for each in self.sections.values() for s in each)

    def violations(self, other: "Variables") -> Iterator[str]:
        """How another build strays from this one. Among ordinary sections, the compiler chooses."""
        for name, usual in self.sections.items():
            for section in sorted(usual ^ other.sections.get(name, set())):
                if not _ORDINARY.fullmatch(section):
                    change = "no longer lies" if section in usual else "now lies"
                    yield f"The variable {name} {change} in {section}."
