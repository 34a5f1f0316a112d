"""The little that is read straight from a bitcode file: whether it is one, and who wrote it."""

import re
import string
from pathlib import Path

MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"

_CHAR6 = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"


def producer_version(path: Path) -> str | None:
    """The version of the LLVM that wrote the file, if its identification block gives one."""
    with path.open("rb") as file:
        head = file.read(128)
    bits = int.from_bytes(head, "little")
    # The block opens the file. Its string has 6 or 7 bits a character and starts at any bit.
    for width, alphabet in ((6, _CHAR6), (7, "".join(map(chr, range(128))))):
        for shift in range(width):
            codes = (bits >> at & (1 << width) - 1 for at in range(shift, 8 * len(head), width))
            text = "".join(alphabet[code] for code in codes)
            if found := re.search(r"LLVM(\d+\.\d+\.\d)", text):
                return found[1]
    return None
