"""Reading UTF-8 files, and writing files that survive a crash."""

import contextlib
import fcntl
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from es.errors import EsError, InputError, MachineError
from es.machine import FIXES, raise_if_exhausted

MAX_TEXT_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
# The rest of the cache, such as a fetched clang, may be shared.
_PRIVATE_IN_CACHE = ("results", "inputs", "generated", "link-stages", "sources", "shell-history")


def read_text(path: Path, fix: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The text of a UTF-8 file, with any line ends and an optional byte-order mark.

    `fix` is the advice that an error about the file ends with.
    """
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = bytearray()
            # One read up to the limit would reserve that much memory, however small the file.
            while not too_large and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
                too_large = len(data) > max_bytes
    except OSError as error:
        raise_if_exhausted(error, path.parent)
        raise InputError(f"Cannot read {path}: {error.strerror}.", fix) from None
    if too_large:
        raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB.", fix)
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        cause = f"{path} is not UTF-8 text (at byte {error.start})."
        raise InputError(cause, "Save it as UTF-8.") from None


def read_json(path: Path, fix: str, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_text(path, fix, max_bytes), path, fix)


def parse_json(text: str, path: Path, fix: str) -> Any:
    if not text or text.isspace():
        raise InputError(f"{path} is empty.", fix)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path} is not valid JSON ({where}: {error.msg}).", fix) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} nests too deeply or holds a huge number.", fix) from None


def native(text: str) -> str:
    """Text from a UTF-8 file, as this locale spells the same bytes in a path or a command."""
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` whole or not at all, so that a crash or a full disk loses nothing."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(
                content.encode(errors="surrogateescape") if isinstance(content, str) else content
            )
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise (MachineError if error.errno in FIXES else EsError)(
            f"Cannot write {path}: {error.strerror}. Any earlier copy is intact; "
            "mend the cause and run the same command again."
        ) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write_if_changed(path: Path, content: bytes) -> None:
    """An unchanged file keeps its time, so that nothing is rebuilt."""
    if not (path.is_file() and path.read_bytes() == content):
        write_atomically(path, content)


def locked(path: Path, wait: bool = True) -> IO[str]:
    """Makes and locks `path`, until the file that is returned is closed or the process ends.

    Without `wait`, it raises BlockingIOError if another process holds the lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException:
        file.close()
        raise
    return file


def make_output_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise_if_exhausted(error)
        raise InputError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another --output_path."
        ) from None


def make_private_folder(path: Path) -> Path:
    """Makes the folder, or closes one that exists, so that only its owner can enter it."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        with contextlib.suppress(PermissionError):  # A FAT disk, or a folder shared on purpose.
            path.chmod(0o700)
    return path


def cache_directory() -> Path:
    """Where fetched toolchains and other things that can be made again are kept."""
    if chosen := os.environ.get("ES_INLINER_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "es-inliner"


def close_private_cache() -> None:
    """Takes other users' access away from what the cache already holds of the user's code."""
    for name in _PRIVATE_IN_CACHE:
        with contextlib.suppress(OSError):
            path = cache_directory() / name
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def common_folder(files: Iterable[str]) -> str:
    """The deepest folder that holds all of these absolute paths."""
    return os.path.commonpath({os.path.dirname(file) for file in files} or {"/"})


def within(folder: str, path: str) -> str:
    """The path relative to the folder, or the whole path if it lies outside."""
    return path.removeprefix(folder.rstrip("/") + "/")
