"""Linking in a stored order. order_files/order.sh does that, for a search and for ship/ alike."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from es.policy.order import ANY_OBJECT, LinkOrder, OrderedSection

_FILES = Path(__file__).with_name("order_files")
ORDER_PARTS = ("order.sh", "script.awk", "map.awk", "arrange.awk")
_FOLDER = "es-order"  # Beside the image.


class MappedSection(NamedTuple):
    """An input section that one of the script's catch-all statements takes."""

    key: OrderedSection
    name: str
    file: str  # As a pattern, which has a colon before a member of an archive.
    statement: int  # 1 for the one that takes the code, and 2 for the constants.
    address: int
    size: int
    alignment: int  # 0 where the map does not tell.


class LinkMap(NamedTuple):
    """What a link in the plain order shows."""

    sections: Sequence[MappedSection]
    assignments: Sequence[str]  # The text of those in its scripts.
    is_lld: bool
    script: str  # The path of the one with the statements. It is empty for the linker's own.


def order_parts() -> dict[str, str]:
    """The text of order.sh and of the files that it needs, by name."""
    return {name: (_FILES / name).read_text(encoding="utf-8") for name in ORDER_PARTS}


def order_text(order: LinkOrder) -> str:
    return "".join(f"{section}\n" for section in order)


def ordered_command(linker_words: Sequence[str], order: LinkOrder, scratch: Path) -> list[str]:
    """The command that links in this order. With an empty one, it only leaves a map."""
    (folder := scratch / _FOLDER).mkdir()
    listing = folder / "order.txt"
    listing.write_text(order_text(order))
    script = ["/bin/sh", str(_FILES / "order.sh"), "linker"]
    return [*script, str(listing) if order else "", str(folder), *linker_words]


def refusal(scratch: Path) -> str | None:
    """Why that command ran the link as it is, if it did. It is a clause."""
    file = scratch / _FOLDER / "refusal"
    return file.read_text(errors="replace").strip() if file.exists() else None


def read_map(scratch: Path) -> LinkMap:
    """Reads what map.awk has printed for that command."""
    folder = scratch / _FOLDER
    rows = [line.split("\t") for line in os.fsdecode((folder / "plain").read_bytes()).splitlines()]
    sections = []
    for kind, statement, _, name, *rest in rows:
        if kind == "section" and statement != "0":
            file, key, owner, any_key, *numbers = rest
            known_as = OrderedSection(any_key if owner == ANY_OBJECT else key, owner)
            address, size, alignment = (int(number, 16) for number in numbers)
            sections.append(
                MappedSection(known_as, name, file, int(statement), address, size, alignment)
            )
    family, _, script = os.fsdecode((folder / "script").read_bytes()).rstrip("\n").partition(" ")
    assignments = [row[3] for row in rows if row[0] == "assignment"]
    return LinkMap(sections, assignments, family == "lld", script)
