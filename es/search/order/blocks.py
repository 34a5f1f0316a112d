"""Dividing a link's sections into blocks: what may move, what moves as one, and what stays.

A program can notice an order only through code that runs on into the next section, a label that
marks a place, or arithmetic on addresses. A section moves only if it is known to have none.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from es.binaries.code.decoder import Decoder
from es.binaries.code.instruction import Flow
from es.binaries.code.program import Program
from es.binaries.elf import SHF_ALLOC, Symbol
from es.linkers.order import LinkMap, MappedSection
from es.policy.names import stable_name
from es.policy.order import FIXED, FREE, TIED, LinkOrder
from es.project.catalog import Catalog

_MADE_BY_COMPILER = re.compile(r"OUTLINED_FUNCTION_|outlined_ir_func_|_GLOBAL__|_sub_[ID]_")
_NO_LABEL = re.compile(r"\$[adtx]|\.L|$")  # The assembler's own marks.
_LONGEST_MARKER = 16  # The bytes of an empty function, with a landing pad and a frame.
_WORD = 4


class Block(NamedTuple):
    """Sections that stay together, and their place in the plain order."""

    sections: LinkOrder
    address: int
    size: int
    alignment: int

    @property
    def is_fixed(self) -> bool:
        return self.sections[0].hold == FIXED


Layout = Sequence[Block]  # Those of one statement of the script.


def order_of(layouts: Iterable[Layout]) -> LinkOrder:
    return tuple(section for layout in layouts for block in layout for section in block.sections)


def runs_of(layout: Layout) -> Iterator[range]:
    """The places of each stretch of blocks that may change places with each other."""
    for is_fixed, group in groupby(range(len(layout)), lambda place: layout[place].is_fixed):
        places = list(group)
        if not is_fixed and len(places) > 1:
            yield range(places[0], places[-1] + 1)


@dataclass(frozen=True)
class SectionRules:
    """Judges the sections of one link. `program` is the image that `link_map` describes."""

    link_map: LinkMap
    program: Program
    catalog: Catalog
    takes_whole_archives: bool

    def layouts(self) -> list[Layout]:
        """The blocks of the code, and then those of the constants if they lie apart."""
        sections = self.link_map.sections
        groups = ([each for each in sections if each.statement == number] for number in (1, 2))
        return [self._blocks(group) for group in groups if group]

    def _blocks(self, sections: Sequence[MappedSection]) -> Layout:
        is_unknown = [not self._is_known(section) for section in sections]
        # Whether each stays with the one before it. The last entry is for what follows them all.
        joins = [False, *(is_unknown[at] or self._runs_on(s) for at, s in enumerate(sections))]
        spans = (self._measured_spans(sections, is_unknown), self._unnamed_spans(sections))
        for first, last in chain(*spans, self._member_spans(sections)):
            joins[first + 1 : last + 1] = [True] * (last - first)
        starts = [0, *(at for at in range(1, len(sections)) if not joins[at]), len(sections)]
        blocks = []
        for start, end in pairwise(starts):
            own, is_first = sections[start:end], not start  # A processor may start there.
            is_fixed = is_first or joins[end] or any(is_unknown[start:end])
            holds = [FIXED if is_fixed else FREE, *[TIED] * (len(own) - 1)]
            keys = tuple(s.key._replace(hold=hold) for s, hold in zip(own, holds, strict=True))
            gap = own[0].address - _end(sections[start - 1]) if start else 0
            alignment = max(s.alignment for s in own) or _likely_alignment(own[0], gap)
            if any(s.name.startswith(".rodata") and s.size >= _WORD for s in own):
                # The link keeps an alignment that a constant has by chance.
                alignment = max(alignment, math.gcd(own[0].address, _WORD))
            blocks.append(Block(keys, own[0].address, _end(own[-1]) - own[0].address, alignment))
        return blocks

    def _is_known(self, section: MappedSection) -> bool:
        symbols = self._symbols_in(section)
        if not section.size or not section.name.startswith((".text", ".rodata")):
            return False
        if self._is_from_library(section):
            return any(s.size for _, s in symbols) and not self._runs_on(section)
        if section.name.startswith(".text"):
            return self._is_compiled_code(section)
        # A name that is not the constant's own is the user's, as in a table that the link gathers.
        is_own = all(
            symbol.is_variable and section.name in (".rodata", f".rodata.{name}")
            for name, symbol in symbols
        )
        return is_own and section.file in self._compiled_files

    def _is_from_library(self, section: MappedSection) -> bool:
        """A member of an archive lies wherever the link first needs it, so none relies on that."""
        is_member = ":" in section.file and not self.takes_whole_archives
        return is_member and section.file not in self._compiled_files

    def _is_compiled_code(self, section: MappedSection) -> bool:
        symbols, start_of = self._symbols_in(section), self.program.elf.code_offset
        # An alias is no function of its own, so one known name at each address is enough.
        known = {start_of(symbol) for name, symbol in symbols if self._is_compiled(name)}
        return (
            section.address in known
            and all(s.is_function and s.size and start_of(s) in known for _, s in symbols)
            and self._placed.isdisjoint(stable_name(name) for name, _ in symbols)
        )

    def _is_compiled(self, symbol: str) -> bool:
        return bool(
            self.catalog.keys_named([stable_name(symbol)]) or _MADE_BY_COMPILER.match(symbol)
        )

    @cached_property
    def _compiled_files(self) -> set[str]:
        code = (each for each in self.link_map.sections if each.name.startswith(".text"))
        return {section.file for section in code if self._is_compiled_code(section)}

    @cached_property
    def _placed(self) -> set[str]:
        """The functions whose section the source names."""
        contents = filter(None, (module.facts.contents for module in self.catalog.modules))
        return {stable_name(name) for each in contents for name in each.in_named_sections}

    def _member_spans(self, sections: Sequence[MappedSection]) -> Iterator[tuple[int, int]]:
        """The sections of one member of a library may rely on each other's places."""
        for at, (section, following) in enumerate(pairwise(sections)):
            if section.file == following.file and self._is_from_library(section):
                yield at, at + 1

    def _unnamed_spans(self, sections: Sequence[MappedSection]) -> Iterator[tuple[int, int]]:
        """What nothing refers to may be reached by its place, as a vector or a table's entry is."""
        reached = (
            self.program.held([each.address for each in sections]) | self._taken | self._called
        )
        is_leading = True
        for at, section in enumerate(sections):
            if section.address in reached or _MADE_BY_COMPILER.search(section.name):
                is_leading = is_leading and not at
            elif not section.name.startswith(".text"):
                yield max(at - 1, 0), min(at + 1, len(sections) - 1)
            elif is_leading:
                yield 0, at

    def _runs_on(self, section: MappedSection) -> bool:
        """Whether execution can leave it by its end, as in a naked function."""
        if not section.name.startswith(".text"):
            return False
        starts = [self.program.elf.code_offset(s) for _, s in self._symbols_in(section) if s.size]
        code = self._decoder.instructions(max(starts, default=section.address), _end(section))
        last = [each for _, _, each in code if not each.is_padding][-1:]
        return any(each.flow is Flow.NEXT or each.is_conditional for each in last)

    def _measured_spans(
        self, sections: Sequence[MappedSection], is_unknown: Sequence[bool]
    ) -> Iterator[tuple[int, int]]:
        """The first and last place of each stretch that the program may copy or measure.

        C has no word for the end of a function, so programs take the address of a later one.
        """
        addresses = [section.address for section in sections]
        inside = (f for f in self._taken if addresses[0] <= f < _end(sections[-1]))
        places = {f: bisect_left(addresses, f + 1) - 1 for f in sorted(inside)}
        for first, last in pairwise(places):
            is_next = places[last] - places[first] <= 1
            if is_next or self._is_marker(last, first) or self._is_closed(first, last):
                yield places[first], places[last]
        for body in self.program.bodies.values():
            by_source = defaultdict(list)
            for function in places.keys() & {
                value & ~self._decoder.is_arm for value in body.constants
            }:
                for module in self._modules_of(function):
                    by_source[module].append(places[function])
            yield from ((min(each), max(each)) for each in by_source.values())
        for text in self.link_map.assignments:
            operands = self._functions_named(text.partition("=")[2])
            if own := [places[function] for function in places.keys() & operands]:
                yield min(own), max(own)
        # A label in assembly or in the script may mark the end too.
        yield from ((at, at + 1) for at in places.values() if all(is_unknown[at + 1 : at + 2]))

    @cached_property
    def _taken(self) -> set[int]:
        """The functions whose addresses the code, the data, a source or a script holds."""
        found = self._functions_named("\n".join(self.link_map.assignments))
        for module in self.catalog.modules:
            for name in module.functions.pointer_use().taken:
                found.update(self.program.by_name.get(stable_name(name), ()))
        return found | self.program.address_taken

    def _functions_named(self, text: str) -> set[int]:
        by_name = self.program.by_name
        return {f for name in re.findall(r"[\w$]+", text) for f in by_name.get(name, ())}

    def _is_marker(self, function: int, start: int) -> bool:
        """Whether it is so short that it may only be there for its address."""
        sizes = (symbol.size for _, symbol in self._symbols_between(function, function + 1))
        is_short = max(sizes, default=0) <= _LONGEST_MARKER and function not in self._called
        return is_short and not self._modules_of(function).isdisjoint(self._modules_of(start))

    def _is_closed(self, start: int, end: int) -> bool:
        """Whether the code between two addresses calls nothing else, so that a copy would run."""
        functions = {self.program.elf.code_offset(s) for _, s in self._symbols_between(start, end)}
        bodies = (self.program.bodies[f] for f in functions & self.program.bodies.keys())
        callees = {call.callee for body in bodies for call in body.calls}
        return all(start <= callee < end for callee in callees if isinstance(callee, int))

    def _modules_of(self, function: int) -> set[int]:
        keys = self.catalog.keys_named(self.program.names(function))
        return {module for key in keys for module in self.catalog.defining_modules[key]}

    @cached_property
    def _called(self) -> set[int | str]:
        return {call.callee for body in self.program.bodies.values() for call in body.calls}

    def _symbols_in(self, section: MappedSection) -> Sequence[tuple[str, Symbol]]:
        return self._symbols_between(section.address, _end(section))

    def _symbols_between(self, start: int, end: int) -> Sequence[tuple[str, Symbol]]:
        addresses, symbols = self._symbols
        return symbols[bisect_left(addresses, start) : bisect_left(addresses, end)]

    @cached_property
    def _symbols(self) -> tuple[list[int], list[tuple[str, Symbol]]]:
        """Their addresses in rising order, and the symbols. Those of the script are left out."""
        elf, found = self.program.elf, []
        assigned = set(re.findall(r"(\w+) *=", "\n".join(self.link_map.assignments)))
        for symbol in elf.symbols:
            name, section = elf.symbol_name(symbol), elf.section_of(symbol)
            is_ours = name.startswith("es_order_") or (name in assigned and not symbol.size)
            if section and section.flags & SHF_ALLOC and not (is_ours or _NO_LABEL.match(name)):
                found.append(
                    (elf.code_offset(symbol) if symbol.is_function else symbol.value, name, symbol)
                )
        found.sort()
        return [row[0] for row in found], [row[1:] for row in found]

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.program.elf)


def _end(section: MappedSection) -> int:
    return section.address + section.size


def _likely_alignment(section: MappedSection, gap: int) -> int:
    """GNU ld's map has none, but a section's address, size and preceding gap hint at it."""
    most, least = section.address & -section.address or 1, 1 << gap.bit_length()
    by_size = min(section.size & -section.size or 1, _WORD)
    return min(most, max(least, by_size)) if least <= most else min(most, by_size)
