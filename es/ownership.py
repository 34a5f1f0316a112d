"""Refusing to replace a file in an output folder unless es-inliner wrote it.

Files are known by how they begin, so that a folder stays ours when it is committed, copied in
part, or comes from an earlier release.
"""

import os
import re
from pathlib import Path

from es.errors import InputError

REPORT_SIGN = "<title>.* · es-inliner \\w+</title>".encode()
_HEAD_BYTES = 4096


def require_own(path: Path, sign: bytes | None = None, flag: str = "--output_path") -> None:
    """Raises InputError unless the path is free, or its first bytes match the pattern `sign`."""
    if os.path.lexists(path) and not (sign and _begins_with(path, sign)):
        raise in_the_way(path, flag)


def in_the_way(path: Path, flag: str = "--output_path") -> InputError:
    return InputError(
        f"{path} would be replaced, and it is not known to be an earlier result of this command.",
        f"Move it away, or choose another {flag}.",
    )


def _begins_with(path: Path, sign: bytes) -> bool:
    """An empty file passes too, since it holds nothing that could be lost."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or bool(re.search(sign, head))
