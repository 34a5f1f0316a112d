"""Saying in one line that a compiler or a linker has crashed."""

import re

# Only the end of a linker's output is kept, which may be no more than frames.
_CRASH = re.compile(
    r"^PLEASE (?:submit a bug report|ATTACH THE FOLLOWING)|^Stack dump|^ *#\d+ 0x[0-9a-f]+ "
    r"|internal compiler error|command failed due to signal|terminated with signal"
    r"|unable to execute command: (?:Segmentation fault|Aborted|Illegal instruction)",
    re.MULTILINE,
)
_CAUSE = re.compile(
    r"(?:error in backend|LLVM ERROR|internal compiler error|unable to execute command): (.+)"
    r"|(Running pass .+)"
)
_LONGEST_CAUSE = 160


def without_stack_dump(printed: str, subject: str) -> str | None:
    """One line on the crash that this output shows, or None if it shows none."""
    if not _CRASH.search(printed):
        return None
    found = _CAUSE.findall(printed)
    # The passes are listed from the outside in.
    causes = [said for said, _ in found if said] or [running for _, running in reversed(found)]
    cause = f": {causes[0].strip().rstrip('.')[:_LONGEST_CAUSE]}" if causes else ""
    return f"{subject} crashed{cause}."
