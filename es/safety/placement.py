"""Code that a link places in a section of its own, such as RAM, and what it may refer to.

Scripts choose code by section, object or archive name, so the linked file is read instead.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from es.binaries.elf import SHF_EXECINSTR, SHF_WRITE, Elf
from es.binaries.references import Contents, Location, outside_references
from es.policy.names import stable_name

_OUTLINED = "OUTLINED_FUNCTION"
_STUBS = re.compile(r"\.(?:i?plt.*|glink|MIPS\.stubs|init|fini)")
_BY_TEMPERATURE = re.compile(r"\.text\.(?:startup|exit|hot|unlikely|split|unknown)")


def code_sections(elf: Elf) -> frozenset[str]:
    """The output sections that hold the program's functions, as far as the file shows."""
    holding = {symbol.section for symbol in elf.symbols if symbol.is_function and symbol.size}
    sections = {
        name: section
        for index, section in enumerate(elf.sections)
        if (name := elf.section_name(section))
        and (index in holding or (section.flags & SHF_EXECINSTR and not _STUBS.fullmatch(name)))
        and section.size
    }
    # -z keep-text-section-prefix only sorts the code. A script that moves it maps it elsewhere.
    if text := sections.get(".text"):
        for name in list(filter(_BY_TEMPERATURE.fullmatch, sections)):
            if sections[name].address - sections[name].offset == text.address - text.offset:
                del sections[name]
    return frozenset(sections)


def placed_sections(elf: Elf) -> frozenset[str]:
    """The sections of code but for the main one."""
    holding = (elf.section_of(symbol) for symbol in elf.symbols if symbol.is_function)
    counts = Counter(elf.section_name(section) for section in holding if section)
    writable = {elf.section_name(s) for s in elf.sections if s.flags & SHF_WRITE}
    sections = code_sections(elf)
    main = max(sections, key=lambda s: (s == ".text", s not in writable, counts[s], s), default="")
    return sections - {main}


@dataclass(frozen=True)
class Placement:
    """A linked file's functions, each with what it refers to outside its output section."""

    references: Mapping[Location, Counter[Location]]
    sections: frozenset[str]  # Those that hold placed code: all but the main one.

    @classmethod
    def of(cls, elf: Elf) -> "Placement":
        """The file must have been linked with --emit-relocs."""
        references: dict[Location, Counter[Location]] = defaultdict(Counter)
        for function, targets in outside_references(elf).items():
            merged = references[_stable(function)]
            for target, count in targets.items():
                merged[_stable(target)] += count
        return cls(dict(references), placed_sections(elf))

    @cached_property
    def placed(self) -> list[Location]:
        return [function for function in self.references if function.section in self.sections]

    @cached_property
    def sections_with_outlined_code(self) -> set[str]:
        """A script that places a whole object takes its outlined code along."""
        return {function.section for function in self.placed if function.name == _OUTLINED}

    def violations(self, other: "Placement", defined: Collection[str]) -> Iterator[str]:
        """How another build strays from this one. `defined` names the functions of the source."""
        for function in self.placed:
            if (
                function.name in defined
                and other._homes[function.name] != self._homes[function.name]
            ):
                yield f"{function.name} no longer lies in {function.section} alone."
        for function, targets in other.references.items():
            for target, count in targets.items():
                if function.section in self.sections:
                    is_new = not self._allows(function, target, count)
                else:
                    is_entry = target.section in self.sections and target.contents is Contents.CODE
                    is_new = is_entry and target not in self._entries
                if is_new:
                    yield (
                        f"{function.name} is in {function.section}, and now refers to "
                        f"{target.name or 'constants'} in {target.section or 'another file'}."
                    )

    def _allows(self, function: Location, target: Location, count: int) -> bool:
        usual = self.references.get(function, Counter())
        if target.contents is Contents.VARIABLES:  # Merging variables only renames them.
            return any(each.section == target.section for each in usual)
        # Where names tell nothing, a further reference may be to anything.
        return count <= usual[target] if target.name in ("", _OUTLINED) else target in usual

    @cached_property
    def _homes(self) -> Mapping[str, set[str]]:
        homes = defaultdict(set)
        for function in self.references:
            homes[function.name].add(function.section)
        return homes

    @cached_property
    def _entries(self) -> set[Location]:
        """All that the main section's code refers to."""
        main = (t for f, t in self.references.items() if f.section not in self.sections)
        return {target for targets in main for target in targets}


def _stable(place: Location) -> Location:
    """Drops what differs between builds: numbers of outlined pieces, and suffixes of clones."""
    name = stable_name(place.name)
    if place.contents is Contents.CODE:
        name = _OUTLINED if name.startswith(_OUTLINED) else name.partition(".")[0]
    return place._replace(name=name)
