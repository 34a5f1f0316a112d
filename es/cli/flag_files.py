"""Reading --flagfile, which holds one flag on each line."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from es.errors import InputError
from es.files import native, read_text

_FLAG_FILE = re.compile(r"--?flagfile(?:=(.*))?", re.DOTALL)
_FIX = "Give --flagfile a text file with one flag on each line, as in --seed=1."
_MAX_BYTES = 1 << 20


def with_flag_files(words: Sequence[str], reading: Sequence[Path] = ()) -> Iterator[str]:
    """The words, with each --flagfile replaced by its lines.

    The syntax is absl's. Its own reader knows only the locale's encoding.
    """
    rest = iter(words)
    for word in rest:
        if word == "--":
            yield from (word, *rest)
        elif named := _FLAG_FILE.fullmatch(word):
            name = next(rest, "") if named[1] is None else named[1]
            if not name:
                raise InputError("--flagfile names no file.", _FIX)
            path = Path(name).expanduser()
            lines = _lines(path)
            if path.resolve() not in reading:
                yield from with_flag_files(lines, (*reading, path.resolve()))
        else:
            yield word


def _lines(path: Path) -> list[str]:
    text = read_text(path, _FIX, _MAX_BYTES)
    if "\0" in text:
        raise InputError(f"{path} holds a NUL character.", _FIX)
    if not text.strip():
        print(f"{path} is empty, so it sets no flag.", file=sys.stderr)
    lines = (line.strip() for line in text.split("\n"))
    return [native(line) for line in lines if line and not line.startswith(("#", "//"))]
