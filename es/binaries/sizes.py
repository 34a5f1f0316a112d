"""An object's bytes: in all, by COMDAT group and by function."""

import re
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from es.binaries.elf import (
    EM_AARCH64,
    EM_ARM,
    SHF_EXECINSTR,
    SHT_GROUP,
    Elf,
    Relocation,
    Symbol,
)
from es.jobs import ObjectSizes

_SIDE_TABLE = re.compile(r"\.(?:rodata|ARM\.ex(?:idx|tab)\.text)\.(?:\.L(?:switch\.table\.))?(.+)")
OUTLINED = "OUTLINED_FUNCTION_"


class _Place(NamedTuple):
    section: int
    offset: int


class _UnwindEntry(NamedTuple):
    size: int
    code: _Place
    exception_table: _Place | None


def object_sizes(data: bytes, by_function: bool = False) -> ObjectSizes:
    elf = Elf(data)
    unwind = list(_unwind_entries(elf))
    functions = [symbol for symbol in elf.symbols if symbol.is_function and symbol.size]
    total = sum(section.size for section in elf.sections if section.is_text)
    groups = _group_sizes(elf, unwind)
    if not by_function:
        return ObjectSizes(total, groups)
    return ObjectSizes(total, groups, _function_sizes(elf, functions, unwind))


def _group_sizes(elf: Elf, unwind: list[_UnwindEntry]) -> dict[str, int]:
    # The linker drops a discarded function's unwind entry too, though that is in no group.
    unwind_bytes: Counter[int] = Counter()
    for entry in unwind:
        unwind_bytes[entry.code.section] += entry.size
    sizes = {}
    for group in elf.of_type(SHT_GROUP):
        is_comdat, *members = elf.words(group)
        size = sum(
            elf.sections[m].size + unwind_bytes[m] for m in members if elf.sections[m].is_text
        )
        if is_comdat and size:
            sizes[elf.symbol_name(elf.symbols[group.info])] = size
    return sizes


def _unwind_entries(elf: Elf) -> Iterator[_UnwindEntry]:
    for table in elf.relocation_tables:
        frames = elf.sections[table.info]
        if frames.flags & SHF_EXECINSTR or elf.section_name(frames) != ".eh_frame":
            continue
        content = elf.content(frames)
        places = {r.offset: _target(elf, r, content) for r in elf.relocations(table)}
        start = 0
        while start + 8 <= len(content):
            length, parent = struct.unpack_from(f"{elf.order}II", content, start)
            # After length and parent come the code's address and size, then the table's address.
            if parent and start + 8 in places:
                yield _UnwindEntry(length + 4, places[start + 8], places.get(start + 17))
            start += length + 4


def _target(elf: Elf, relocation: Relocation, content: bytes) -> _Place:
    symbol, addend = elf.symbols[relocation.symbol], relocation.addend
    if addend is None:
        (addend,) = struct.unpack_from(f"{elf.order}i", content, relocation.offset)
    return _Place(symbol.section, symbol.value + addend)


def _function_sizes(
    elf: Elf, functions: list[Symbol], unwind: list[_UnwindEntry]
) -> dict[str, int]:
    # Of aliases, the last name wins: C2 and D2, the bodies that the inliner sees, follow C1 and D1.
    by_name = sorted((elf.symbol_name(function), function) for function in functions)
    bodies = {_Place(f.section, elf.code_offset(f)): (name, f.size) for name, f in by_name}
    sizes = Counter(dict(bodies.values()))

    tables = sorted({entry.exception_table for entry in unwind if entry.exception_table})
    table_bytes = {
        here: (after.offset if after.section == here.section else elf.sections[here.section].size)
        - here.offset
        for here, after in pairwise([*tables, _Place(-1, 0)])
    }
    for entry in unwind:
        if body := bodies.get(entry.code):
            table = table_bytes[entry.exception_table] if entry.exception_table else 0
            sizes[body[0]] += entry.size + table
    for section in elf.sections:
        if section.is_text and not section.flags & SHF_EXECINSTR:
            owner = _SIDE_TABLE.fullmatch(elf.section_name(section))
            if owner and owner[1] in sizes:
                sizes[owner[1]] += section.size
    _charge_outlined_code(elf, bodies, sizes)
    return dict(sizes)


def _charge_outlined_code(
    elf: Elf, bodies: dict[_Place, tuple[str, int]], sizes: Counter[str]
) -> None:
    """Shares each piece that the machine outliner cut out among the calls to it."""
    outlined = {place: name for place, (name, _) in bodies.items() if name.startswith(OUTLINED)}
    if not outlined:
        return
    starts = sorted(bodies)
    callers = defaultdict(list)
    for source, target in chain(_relocated_references(elf), _resolved_branches(elf, outlined)):
        if piece := outlined.get(target):
            site = starts[bisect_right(starts, source) - 1]
            if site not in outlined:
                callers[piece].append(bodies[site][0])
    for piece, names in callers.items():
        share, remainder = divmod(sizes.pop(piece), len(names))
        for index, name in enumerate(names):
            sizes[name] += share + (index < remainder)


def _relocated_references(elf: Elf) -> Iterator[tuple[_Place, _Place]]:
    for table in elf.relocation_tables:
        if elf.sections[table.info].flags & SHF_EXECINSTR:
            for relocation in elf.relocations(table):
                symbol = elf.symbols[relocation.symbol]
                target = _Place(symbol.section, elf.code_offset(symbol) + (relocation.addend or 0))
                yield _Place(table.info, relocation.offset), target


def _resolved_branches(elf: Elf, targets: Iterable[_Place]) -> Iterator[tuple[_Place, _Place]]:
    """Without -ffunction-sections, the assembler leaves no relocation for a local branch."""
    decode = {EM_AARCH64: _aarch64_branches, EM_ARM: _thumb_branches}.get(elf.machine)
    if decode is None:
        return
    for section in sorted({place.section for place in targets}):
        for source, target in decode(elf.content(elf.sections[section])):
            if source != target:  # That is how a branch waits for its relocation.
                yield _Place(section, source), _Place(section, target)


def _aarch64_branches(code: bytes) -> Iterator[tuple[int, int]]:
    """B and BL."""
    for index, word in enumerate(struct.unpack_from(f"<{len(code) // 4}I", code)):
        if word >> 26 & 0x1F == 5:
            yield 4 * index, 4 * (index + (word & 0x1FFFFFF) - (word & 0x2000000))


def _thumb_branches(code: bytes) -> Iterator[tuple[int, int]]:
    """B, B.W and BL, within 4 MiB. Data may look like one, but will hardly point at a piece."""
    halves = struct.unpack_from(f"<{len(code) // 2}H", code)
    for index, (first, second) in enumerate(pairwise([*halves, 0])):
        if first >> 11 == 0x1C:
            yield 2 * index, 2 * (index + 2 + (first & 0x3FF) - (first & 0x400))
        elif first >> 11 == 0x1E and second & 0xB800 == 0xB800:
            distance = ((first & 0x3FF) - (first & 0x400) << 11) + (second & 0x7FF)
            yield 2 * index, 2 * (index + 2 + distance)
