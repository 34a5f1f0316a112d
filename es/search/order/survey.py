"""Linking a build once more with a map, to learn whether and how its order may change."""

import os
import re
from typing import NamedTuple

from es.binaries.code.decoder import can_decode
from es.binaries.code.program import Program
from es.binaries.elf import SHF_ALLOC, SHF_EXECINSTR, Elf, is_elf
from es.linkers.order import read_map
from es.project.build import Build
from es.project.linker import LinkError
from es.safety.inspection import SYMBOL_FLAGS
from es.safety.placement import placed_sections
from es.search.order.blocks import Layout, SectionRules, runs_of
from es.search.passes import View

_SHT_NOTE = 7
_NAMES_SCRIPT = re.compile(r"-d?T(?!text|data|bss)|-+(?:default-)?script(?:=|$)")


class OrderRefusedError(Exception):
    """The order of a link must stay as it is. The message is a clause that says why."""


class LinkSurvey(NamedTuple):
    """A build's image in the plain order, and its blocks."""

    elf: Elf
    layouts: list[Layout]  # The code comes first.


def survey(build: Build, view: View) -> LinkSurvey:
    project = view.project
    plan = build.link._replace(leaves_map=True).with_flags(*SYMBOL_FLAGS)
    try:
        with project.linker.linked(plan) as image:
            if image.order_refusal:
                raise OrderRefusedError(image.order_refusal)
            link_map, data = read_map(image.path.parent), image.path.read_bytes()
    except LinkError:
        raise OrderRefusedError("the link fails with a copy of its script") from None
    images = view.limits.protections.hazards.images.of(build)
    if not (images and is_elf(data) and can_decode(elf := Elf(data))):
        raise OrderRefusedError("the program's machine code cannot be read")
    if (
        link_map.script
        or not link_map.is_lld
        or any(map(_NAMES_SCRIPT.match, project.linker_words))
    ):
        is_same = _contents(Elf(build.image)) == _contents(elf)
    else:
        is_same = _has_same_order(images[0].tuned, elf)
    if not is_same:
        raise OrderRefusedError("a copy of the linker's script gives another layout")
    name, words = os.path.basename(link_map.script), project.linker.link.typed_words()
    if link_map.script and not link_map.is_lld and not any(name in word for word in words):
        raise OrderRefusedError(f"GNU ld reads {name}, which the link's command does not name")
    whole = any(word.lstrip("-") == "whole-archive" for word in project.linker_words)
    layouts = SectionRules(link_map, Program(elf), project.catalog, whole).layouts()
    placed = [s for s in elf.sections if elf.section_name(s) in placed_sections(elf)]
    if any(0 <= layouts[0][0].address - s.address < s.size for s in placed):
        raise OrderRefusedError("the script sends all remaining code to a section of its own")
    if not any(run for layout in layouts for run in runs_of(layout)):
        raise OrderRefusedError("no two sections may change places, as without -ffunction-sections")
    return LinkSurvey(elf, layouts)


def _contents(elf: Elf) -> tuple[int, list[tuple[int, int, bytes]]]:
    """The entry point and all that is loaded. A note may hold a hash of the symbols too."""
    return elf.entry_point, [
        (s.address, s.size, elf.content(s) if s.is_stored and s.type != _SHT_NOTE else b"")
        for s in elf.sections
        if s.flags & SHF_ALLOC and s.size
    ]


def _has_same_order(plain: Elf, mapped: Elf) -> bool:
    """Where lld had no script, it now puts `.text` and `.rodata` behind others of their kind."""
    first = [min(_loaded(elf), key=lambda row: row[0]) for elf in (plain, mapped)]
    starts_otherwise = first[0][2] & SHF_EXECINSTR and first[0][1] != first[1][1]
    return not starts_otherwise and _places(plain) == _places(mapped)


def _loaded(elf: Elf) -> list[tuple[int, str, int]]:
    loaded = (section for section in elf.sections if section.flags & SHF_ALLOC and section.size)
    return [(section.address, elf.section_name(section), section.flags) for section in loaded]


def _places(elf: Elf) -> list[tuple[str, str]]:
    """Each global function and variable with its section, in their order there."""
    rows = sorted(
        (elf.section_name(section), symbol.value, elf.symbol_name(symbol))
        for symbol in elf.symbols
        if symbol.size and not symbol.is_local and (section := elf.section_of(symbol))
    )
    return [(section, name) for section, _, name in rows]
