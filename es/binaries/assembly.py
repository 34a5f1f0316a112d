"""Finding, in bitcode or an archive of it, inline assembly that may read a file."""

import re
from functools import cache

# The last three start macros, which can put any directive together from pieces.
_DIRECTIVES = (b".incbin", b".include", b".macro", b".irp", b".rep")
_CASE_BIT = 1 << 6


def assembly_reads_files(data: bytes) -> bool:
    """It knows the encoding that LLVM writes. Bitcode made by other means can elude it."""
    return any(pattern.search(data) for pattern in _patterns())


@cache
def _patterns() -> list[re.Pattern[bytes]]:
    """Bitcode holds each character of assembly in two fields of six bits, at any bit offset."""
    patterns = []
    for directive in _DIRECTIVES:
        fields = (letter & 31 | 32 | letter >> 5 << 6 for letter in directive)
        lower = sum(value << 12 * place for place, value in enumerate(fields))
        upper = lower ^ sum(_CASE_BIT << 12 * place for place in range(1, len(directive)))
        length = 12 * len(directive)
        for offset in range(8):
            cases = (
                (bits << offset).to_bytes(length // 8 + 2, "little") for bits in (lower, upper)
            )
            classes = [b"[\\x%02x\\x%02x]" % pair for pair in zip(*cases, strict=True)]
            patterns.append(re.compile(b"".join(classes[bool(offset) : (length + offset) // 8])))
    return patterns
