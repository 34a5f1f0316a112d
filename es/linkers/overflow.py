"""Making a linker write an image that overflows its memory, so that it can be measured."""

import re
from collections.abc import Callable
from pathlib import Path

from es.depfile import prerequisites

_GNU_OVERFLOW = re.compile(r"region `.*' overflowed by|will not fit in region `")
_LLD_OVERFLOW = re.compile(r"will not fit in region '.*': overflowed by")
_MEMORY = re.compile(rb"\bMEMORY\s*\{[^}]*\}")
_LENGTH = re.compile(rb"\b(?:LENGTH|len|l)\s*=")
_LARGEST_SCRIPT = 1 << 20


def forcing_flags(printed: str, link_with: Callable[[str], object], scratch: Path) -> list[str]:
    """Empty if the link failed for another reason. `link_with` links again, with one more flag."""
    if _GNU_OVERFLOW.search(printed):
        return ["--noinhibit-exec"]
    if not _LLD_OVERFLOW.search(printed):
        return []
    # No flag makes lld go on, so it reads copies of its scripts in which every region is larger.
    listing = scratch / "inputs.d"
    link_with(f"--dependency-file={listing}")
    flags = []
    for index, script in enumerate(map(Path, prerequisites(listing))):
        if script.is_file() and script.stat().st_size < _LARGEST_SCRIPT:
            text = script.read_bytes()
            roomy = _MEMORY.sub(lambda block: _LENGTH.sub(rb"\g<0> 16M +", block[0]), text)
            if roomy != text:
                (copy := scratch / f"{index}.ld").write_bytes(roomy)
                flags += [f"--remap-inputs={at}{script.name}={copy}" for at in ("", "*/")]
    return [*flags, "--no-check-sections", "--noinhibit-exec"] if flags else []
