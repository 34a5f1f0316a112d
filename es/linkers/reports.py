"""Asking a linker for more than its image, and reading what it says."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from es.depfile import prerequisites
from es.linkers.linker import MACHO, linker_named

REMARKS = "es-remarks"  # The start of the name of each file of LTO's remarks.

_GNU_OVERFLOW = re.compile(r"region `.*' overflowed by|will not fit in region `")
_LLD_OVERFLOW = re.compile(r"will not fit in region '.*': overflowed by")
_MEMORY = re.compile(rb"\bMEMORY\s*\{[^}]*\}")
_LENGTH = re.compile(rb"\b(?:LENGTH|len|l)\s*=")
_LARGEST_SCRIPT = 1 << 20


def record_flags(saves_objects: bool, remark_passes: str, folder: Path) -> list[str]:
    """The flags that make an LTO link leave its objects, and these passes' remarks in `folder`."""
    # With a cache, ThinLTO saves empty files.
    flags = ["--save-temps=prelink", "--thinlto-cache-dir="] if saves_objects else []
    if remark_passes:
        flags.append(f"--plugin-opt=opt-remarks-filename={folder / REMARKS}")
        flags.append(f"--plugin-opt=opt-remarks-passes={remark_passes}")
    return flags


def listing_flags(program: str) -> tuple[str, ...]:
    """The flags that make a linker list its inputs. GNU ld names members only if asked twice."""
    return ("-t",) if linker_named(program) is MACHO else ("--trace", "--trace")


class ListedInputs:
    """What a link printed because of `listing_flags`."""

    def __init__(self, printed: str) -> None:
        self._is_empty = not printed
        # Linkers write lib.a(x.o), or (lib.a)x.o, and mold puts a word before that.
        self._members = {
            tuple(os.path.basename(part) for part in line.replace(")", "(").split("(") if part)[-2:]
            for line in printed.replace("trace: ", "").splitlines()
            if ")" in line
        }

    def may_hold(self, archive: str, member: str) -> bool:
        """False only if the list shows that the link left this member of an archive out."""
        archive = os.path.basename(archive)
        is_unclear = self._is_empty or any(bracket in archive + member for bracket in "()")
        return is_unclear or (archive, os.path.basename(member)) in self._members


def forcing_flags(printed: str, link_with: Callable[[str], Path], scratch: Path) -> list[str]:
    """The flags that make a linker write an image which overflows its memory, to be measured.

    There are none if the link failed for another reason. `link_with` links with one more flag, may
    write to `scratch`, and returns the folder in which the linker ran.
    """
    if _GNU_OVERFLOW.search(printed):
        return ["--noinhibit-exec"]
    if not _LLD_OVERFLOW.search(printed):
        return []
    # No flag makes lld go on, so it reads copies of its scripts in which every region is larger.
    listing = scratch / "inputs.d"
    directory = link_with(f"--dependency-file={listing}")
    flags = []
    for index, script in enumerate(map(directory.joinpath, prerequisites(listing))):
        if script.is_file() and script.stat().st_size < _LARGEST_SCRIPT:
            text = script.read_bytes()
            roomy = _MEMORY.sub(lambda block: _LENGTH.sub(rb"\g<0> 16M +", block[0]), text)
            if roomy != text:
                (copy := scratch / f"{index}.ld").write_bytes(roomy)
                flags += [f"--remap-inputs={at}{script.name}={copy}" for at in ("", "*/")]
    return [*flags, "--no-check-sections", "--noinhibit-exec"] if flags else []
