"""Finding the compiler's command in a line that a build gave to a shell. No shell sees it again."""

import re
from collections.abc import Sequence

from es.errors import InputError
from es.tool_names import COMPILERS, WRAPPERS, tool_name

# shlex would take minutes over the half gigabyte of a browser's commands.
_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+\""""
_WORD = re.compile(rf"""(?:[^\s'"\\]++|{_QUOTED})++|\S""", re.ASCII | re.DOTALL)
_QUOTED_PART = re.compile(_QUOTED, re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')


def split_words(text: str) -> list[str]:
    """Splits as a POSIX shell does, and expands nothing."""
    words = _WORD.findall(text)
    if not {"'", '"'}.isdisjoint(words):
        raise InputError("a quotation mark in its command is never closed")
    return [
        _QUOTED_PART.sub(_unquote, word) if "\\" in word or '"' in word or "'" in word else word
        for word in words
        if word != "\\\n"
    ]


def _unquote(part: re.Match[str]) -> str:
    text = part[0]
    if text[0] == "\\":
        return text[1].strip("\n")
    return text[1:-1] if text[0] == "'" else _ESCAPE_IN_QUOTES.sub(r"\1", text[1:-1])


def compiler_position(words: Sequence[str]) -> int:
    """Where the compiler stands, after any of ccache, `env X=1` and the like."""
    first_plain, wrapped = None, False
    for position, word in enumerate(words):
        if re.match(r"\w+=", word):
            continue
        if tool_name(word) in COMPILERS:
            return position
        if tool_name(word) in WRAPPERS:
            wrapped = True
        elif word.startswith("-"):
            if not wrapped or word in ("-c", "-x", "-o", "-I", "-isystem"):
                break
        elif first_plain is None:
            first_plain = position
    return first_plain or 0
