"""Keeping a repeated step of the build away from the user's tree and from the network."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from es import tool_names as tools
from es.files import cache_directory
from es.processes.sandbox import Sandbox, why_unavailable
from es.project.linker import LinkError

# They write only the files that their words name, and those are moved to the scratch folder.
_KNOWN_TOOLS = frozenset([*tools.LINKERS, *tools.OBJECT_EDITORS, "ranlib"])


def scratch_sandbox(scratch: Path) -> Sandbox | None:
    """A sandbox for a compiler or a linker, if the kernel offers one. es_cc needs the cache."""
    if why_unavailable():
        return None
    # Messages stay in English, so that a denial is recognised.
    variables = {"TMPDIR": str(scratch), "LANGUAGE": "C"}
    return Sandbox([scratch, cache_directory()], variables=variables)


def step_sandbox(words: Sequence[str], scratch: Path) -> Sandbox | None:
    """Raises LinkError for a step that may not be repeated without a sandbox."""
    if not _is_known(words):
        require_sandbox(name_of(words))
    return scratch_sandbox(scratch)


def require_sandbox(name: str) -> None:
    if reason := why_unavailable():
        raise LinkError(f"{name} is not run again, since it could write to your tree and {reason}.")


def require_no_denial(words: Sequence[str], printed: bytes) -> None:
    """A script that goes on after a denied write may read what the build left there instead."""
    if not _is_known(words) and (denial := first_denial(printed)):
        raise LinkError(
            f"{name_of(words)} writes outside the files that it is given, or uses the network "
            f"({denial})."
        )


def first_denial(printed: bytes) -> str | None:
    denials = (line for line in printed.splitlines() if os.strerror(errno.EACCES).encode() in line)
    return next((os.fsdecode(line).strip()[-300:] for line in denials), None)


def _program_and_arguments(words: Sequence[str]) -> Sequence[str]:
    """A recorded command starts with `env` and its variables, if it has any."""
    if words[0] != "env":
        return words
    return words[next((at for at, word in enumerate(words) if word.startswith("/")), 0) :]


def _is_known(words: Sequence[str]) -> bool:
    return tools.tool_name(_program_and_arguments(words)[0]) in _KNOWN_TOOLS


def name_of(words: Sequence[str]) -> str:
    """The program, with the script that it may be running. Other arguments may be secret."""
    program, *arguments = _program_and_arguments(words)
    script = [word for word in arguments[:1] if not word.startswith("-")]
    return " ".join(map(os.path.basename, [program, *script]))
