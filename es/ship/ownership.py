"""Checking that a ship folder would replace none of the user's files."""

from pathlib import Path

from es.linkers.order import ORDER_PARTS
from es.ownership import require_own
from es.ship.configuration import CONFIGURATION_FILE
from es.ship.script import SCRIPT_PARTS
from es.tool_names import tool_name

_SIGN = rb"(?m)^# Written by es-inliner"
_FIXED_NAMES = ("cc", "ship.mk", "ship.cmake", CONFIGURATION_FILE, *SCRIPT_PARTS, *ORDER_PARTS)


def require_own_ship(folder: Path) -> None:
    """The files in flags/ need no check, since their names hold a digest of their content."""
    stand_ins = (path for path in folder.glob("bin/*") if tool_name(path.name))
    for path in (*(folder / name for name in _FIXED_NAMES), *stand_ins):
        require_own(path, _SIGN)
