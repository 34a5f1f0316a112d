"""The order of a link, as a policy holds it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# A free section may move. A tied one moves with all that the plain link has between it and the
# section listed before it. A fixed one stays, and nothing moves past it.
FREE, TIED, FIXED = HOLDS = ("free", "tied", "fixed")
# These words end up in a linker script, so they can hold none of its syntax.
PLAIN_WORD = re.compile(r"[\w.$+-]+", re.ASCII)
ANY_OBJECT = "-"  # For code from LTO, and for any other object that has no lasting name.


class OrderedSection(NamedTuple):
    """An input section of the link. `object` is the name of its file, less folder and suffix."""

    name: str
    object: str = ANY_OBJECT
    hold: str = FREE

    def __str__(self) -> str:
        return " ".join(self if self.hold != FREE else self[:2])


LinkOrder = tuple[OrderedSection, ...]


def order_from_lines(lines: Iterable[object]) -> LinkOrder:
    """Reads what `str` gives for each section. Raises ValueError for any other line."""

    def section(line: object) -> OrderedSection:
        words = line.split(" ") if isinstance(line, str) else []
        is_plain = len(words) in (2, 3) and all(map(PLAIN_WORD.fullmatch, words))
        if not is_plain or not set(words[2:]) <= set(HOLDS):
            raise ValueError(f"{line!r:.80} is not a section with its object")
        return OrderedSection(*words)

    return tuple(map(section, lines))
