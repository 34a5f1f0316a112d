"""Recognising the errors of a machine that has run out of something, and saying what to do.

`es.compiler.process` does the same for the tools that we run.
"""

import errno
import os
from collections.abc import Sequence

from es.errors import MachineError

Folder = str | os.PathLike[str]

_AGAIN = "and run the same command again."
_MAKE_ROOM = f"Make room there, {_AGAIN}"
_OPEN_FILES = f"Raise `ulimit -n` or lower --num_workers, {_AGAIN}"
# What to do about each error number that means a fault of the machine.
FIXES = {
    errno.ENOSPC: _MAKE_ROOM,
    errno.EDQUOT: _MAKE_ROOM,
    errno.EFBIG: f"Raise `ulimit -f`, {_AGAIN}",
    errno.EIO: f"Check the disk, {_AGAIN}",
    errno.ESTALE: f"Check the file server, {_AGAIN}",
    errno.EMFILE: _OPEN_FILES,
    errno.ENFILE: _OPEN_FILES,
    errno.ENOMEM: f"Free some memory, raise `ulimit -v` or lower --num_workers, {_AGAIN}",
    errno.EAGAIN: f"Raise `ulimit -u` and `ulimit -v` or lower --num_workers, {_AGAIN}",
}


def raise_if_exhausted(error: Exception, *folders: Folder) -> None:
    """Raises MachineError if `error` means that space, memory, descriptors or threads ran out.

    Call it before an OSError is taken for bad input. `folders` are where the work was done, for
    an error that names no file.
    """
    if isinstance(error, MemoryError):
        raise machine_error(errno.ENOMEM) from None
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        raise machine_error(errno.EAGAIN) from None
    if isinstance(error, OSError) and error.errno is not None and error.errno in FIXES:
        # A link's or a rename's second name is the one that takes room.
        name = error.filename2 or error.filename
        if isinstance(name, str | os.PathLike):
            folders = (os.path.dirname(os.path.abspath(name)),)
        raise machine_error(error.errno, *folders) from None


def machine_error(number: int, *folders: Folder) -> MachineError:
    """The error for a number in `FIXES`. Of the folders, it names those with the least room."""
    if number in (errno.ENOSPC, errno.EDQUOT):
        folders = _fullest(folders)
    shown = " or ".join(dict.fromkeys(map(_lasting_part, folders)))
    failed = f"Cannot work in {shown}" if shown else "Cannot go on"
    return MachineError(f"{failed}: {os.strerror(number)}.", FIXES[number])


def temporary_folder() -> str | None:
    """The folder for temporary files, even if it is full. None if it is no folder to write to.

    Python alone would pass over a full one, and might end up in the user's working folder.
    """
    folder = os.environ.get("TMPDIR") or "/tmp"
    usable = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    return os.path.abspath(folder) if usable else None


def _fullest(folders: Sequence[Folder]) -> tuple[Folder, ...]:
    free = {}
    for folder in filter(os.path.isdir, folders):
        status = os.statvfs(folder)
        free[folder] = status.f_bavail * status.f_frsize
    return tuple(folder for folder in free if free[folder] == min(free.values())) or tuple(folders)


def _lasting_part(folder: Folder) -> str:
    """The path without our own temporary folders, which are gone when the message is read."""
    import re  # es_cc starts faster without it.

    return re.sub(r"(?<=.)/es-(?:[a-z]+-)?[a-z0-9_]{8}(?:/.*)?$", "", os.fspath(folder))
