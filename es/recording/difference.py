"""Saying where two linked files differ."""

from es.binaries.elf import Elf, SectionHeader, is_elf

_SHOWN_SECTIONS = 4
_BUILD_ID = ".note.gnu.build-id"


def difference(theirs: bytes, ours: bytes) -> str | None:
    """None if they load the same bytes. Debug information and the build ID do not count."""
    if theirs == ours:
        return None
    if not (is_elf(theirs) and is_elf(ours)):
        lengths = f"; the lengths are {len(theirs):,} and {len(ours):,}"
        where = f"from byte {_first_difference(theirs, ours):,}"
        return where + (lengths if len(theirs) != len(ours) else "")
    elf = Elf(theirs)
    before, after = _loaded(elf), _loaded(Elf(ours))
    resized, changed = [], []
    for name in {**before, **after}:
        (section, old), (_, new) = before.get(name, (None, b"")), after.get(name, (None, b""))
        if len(old) != len(new):
            resized.append(f"{name}, which has {len(old):,} bytes there and {len(new):,} here")
        elif section and old != new:
            changed.append(f"{name}, {_place(elf, section, _first_difference(old, new))}")
    # A change of size moves what follows, and so changes nearly every section.
    places = (resized or changed)[:_SHOWN_SECTIONS]
    return f"in {'; and in '.join(places)}" if places else None


def _loaded(elf: Elf) -> dict[str, tuple[SectionHeader, bytes]]:
    sections = (s for s in elf.sections if (s.is_text or s.is_data) and s.is_stored)
    named = ((elf.section_name(section), section) for section in sections)
    return {name: (section, elf.content(section)) for name, section in named if name != _BUILD_ID}


def _first_difference(one: bytes, other: bytes) -> int:
    unequal = (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(one), len(other)))


def _place(elf: Elf, section: SectionHeader, offset: int) -> str:
    address = section.address + offset
    holders = (s for s in elf.symbols if s.section and s.value <= address < s.value + s.size)
    holder = next(holders, None)
    return f"at {address:#x}" + (f" ({elf.symbol_name(holder)})" if holder else "")
