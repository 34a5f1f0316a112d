"""The memory regions of a linker script, and how full the linker says that they are."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from es.linkers.words import script_text

MEMORY_USE_FLAG = "--print-memory-usage"  # GNU ld has it, and lld since version 17.

_MEMORY = re.compile(r"\bMEMORY\s*\{")
# Both linkers choose a larger unit only for an exact multiple of it.
_ROW = re.compile(r"^ *(\S+): *(\d+) (B|KB|MB|GB) *(\d+) (B|KB|MB|GB)\b", re.MULTILINE)
_UNITS = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


class RegionUse(NamedTuple):
    """The bytes that an image takes of one region, and the bytes that the region has."""

    used: int
    length: int

    @property
    def overflow(self) -> int:
        return max(self.used - self.length, 0)


def declares_regions(inputs: Iterable[Path]) -> bool:
    """Whether one of a link's files is a script with a MEMORY command."""
    return any(path.is_file() and _MEMORY.search(script_text(str(path))) for path in inputs)


def printed_regions(printed: str) -> dict[str, RegionUse]:
    """Reads what a link printed because of `MEMORY_USE_FLAG`, in the order of its script."""
    return {
        name: RegionUse(int(used) * _UNITS[unit], int(length) * _UNITS[length_unit])
        for name, used, unit, length, length_unit in _ROW.findall(printed)
    }
