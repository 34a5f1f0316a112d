"""A build's command as a list of words. No shell ever sees it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from es.errors import InputError
from es.files import native, read_text

MAX_RESPONSE_DEPTH = 16
MAX_RESPONSE_FILES = 1_000
MAX_WORDS = 200_000

# shlex would take minutes over the half gigabyte of a browser's commands.
_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+\""""
_WORD = re.compile(rf"""(?:[^\s'"\\]++|{_QUOTED})++|\S""", re.ASCII | re.DOTALL)
_QUOTED_PART = re.compile(_QUOTED, re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')

_COMPILER = re.compile(
    r"(?:.*-)?(?:clang(?:\+\+|-cl)?|gcc|g\+\+|cc|c\+\+)(?:-?[\d.]+)?(?:-posix|-win32)?(?:\.exe)?"
)
_WRAPPER = re.compile(
    r"(?:build|s?c)cache|cmake|(?:dist|es_|goma|ice)cc|env|libtool|nice|rewrapper"
)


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


def expand_response_files(words: Sequence[str], directory: str) -> list[str]:
    """Replaces each `@file` with its words. As in gcc and clang, paths start at `directory`."""
    expanded: list[str] = []
    opened = 0

    def add(words: Sequence[str], depth: int) -> None:
        nonlocal opened
        for word in words:
            if not word.startswith("@") or word.startswith(("@rpath", "@loader_", "@executable_")):
                expanded.append(word)
                continue
            opened += 1
            if depth == MAX_RESPONSE_DEPTH or opened > MAX_RESPONSE_FILES:
                raise InputError(
                    f"its response files nest over {MAX_RESPONSE_DEPTH} deep, or number over "
                    f"{MAX_RESPONSE_FILES:,}"
                )
            path = Path(directory, word[1:])
            text = native(read_text(path, "Run the build first.", 16 << 20))
            add(split_words(text), depth + 1)
            if len(expanded) > MAX_WORDS:
                raise InputError(f"its command has over {MAX_WORDS:,} words")

    add(words, 0)
    return expanded


def is_compiler_name(word: str) -> bool:
    return not word.startswith("-") and bool(_COMPILER.fullmatch(os.path.basename(word)))


def compiler_position(words: Sequence[str]) -> int:
    """Where the compiler stands, after any of ccache, `env X=1` and the like."""
    first_plain, wrapped = None, False
    for position, word in enumerate(words):
        if re.match(r"\w+=", word):
            continue
        if is_compiler_name(word):
            return position
        if _WRAPPER.fullmatch(os.path.basename(word)):
            wrapped = True
        elif word.startswith("-"):
            if not wrapped or word in ("-c", "-x", "-o", "-I", "-isystem"):
                break
        elif first_plain is None:
            first_plain = position
    return first_plain or 0


def source_kind(path: str) -> str | None:
    """By its name: "code" that clang turns into bitcode, "assembly", a "header", or None."""
    suffix = os.path.splitext(path)[1]
    if suffix in (".s", ".S", ".sx", ".asm"):
        return "assembly"
    if suffix.lower() in (".h", ".hh", ".hpp", ".hxx", ".h++"):
        return "header"
    code = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".i", ".ii", ".m", ".mm")
    return "code" if suffix.lower() in code else None


def output_of(arguments: Sequence[str]) -> str:
    """What `-o` names, or nothing."""
    for position in reversed(range(len(arguments))):
        word = arguments[position]
        if word == "-o":
            return "".join(arguments[position + 1 : position + 2])
        if word.startswith("-o") and word.endswith((".o", ".obj")):
            return word[2:]
    return ""
