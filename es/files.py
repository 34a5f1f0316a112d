"""Reading files as people save them, and writing files that survive a crash."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from es.errors import EsError, InputError

MAX_TEXT_BYTES = 64 << 20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, fix: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text, whatever its byte-order mark and line ends. `fix` ends any error."""
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {fix}") from None
    if too_large or len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB. {fix}")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not {encoding.upper()} text (at byte {error.start}). Save it as UTF-8."
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, fix: str, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_text(path, fix, max_bytes), path, fix)


def parse_json(text: str, path: Path, fix: str) -> Any:
    if not text or text.isspace():
        raise InputError(f"{path} is empty. {fix}")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        cause = _json_fault(text, error.pos) or error.msg
        raise InputError(f"{path} is not valid JSON ({where}: {cause}). {fix}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} nests too deeply or holds a huge number. {fix}") from None


def _json_fault(text: str, at: int) -> str | None:
    """What people leave in a file that they edit or paste."""
    if text.startswith(("//", "/*", "#"), at):
        return "JSON has no comments"
    if text.startswith("```", at):
        return "remove the lines of backticks"
    if text.startswith(("]", "}"), at) and text[:at].rstrip().endswith(","):
        return "remove the comma after the last item"
    return None


def native(text: str) -> str:
    """Text from a UTF-8 file, as this locale spells the same bytes in a path or a command."""
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` whole or not at all, so that a crash or a full disk loses nothing."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise EsError(
            f"Cannot write {path}: {error.strerror}. Any earlier copy is intact; "
            "mend the cause and run the same command again."
        ) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def make_output_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another --output_path."
        ) from None


def cache_directory() -> Path:
    """Where fetched toolchains and other things that can be made again are kept."""
    if chosen := os.environ.get("ES_INLINER_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "es-inliner"
