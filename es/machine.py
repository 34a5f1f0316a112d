"""Recognising the errors of a machine that has run out of something, and saying what to do.

`es.processes.limited` does the same for the tools that we run.
"""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence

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


@contextlib.contextmanager
def reporting_exhaustion(*folders: Folder) -> Iterator[None]:
    """Turns any error of exhaustion in a command into a MachineError.

    `folders` are where the command writes, apart from the folder for temporary files.
    """
    import tempfile  # es_cc starts faster without it.

    temporary = os.environ.get("TMPDIR") or "/tmp"
    if os.path.isdir(temporary) and os.access(temporary, os.W_OK | os.X_OK):
        # Python alone would pass over a full folder, and might end up in the user's own.
        tempfile.tempdir = os.path.abspath(temporary)
    try:
        yield
    except (MemoryError, OSError, RuntimeError) as error:
        raise_if_exhausted(error, temporary, *folders)
        raise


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
