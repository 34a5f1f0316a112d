"""Reading compilation databases."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from es.compilers.clang.corpus import MAX_MODULES
from es.compilers.gnu_driver import expand_response_files, output_of
from es.compilers.recorded import Entry, absolute
from es.errors import InputError
from es.files import native, parse_json, read_text
from es.tool_names import COMPILERS, compiler_position, tool_name

MAX_DATABASE_BYTES = 2 << 30

_FIX = (
    "Have the build write one (CMake: -DCMAKE_EXPORT_COMPILE_COMMANDS=ON; Ninja: ninja -t compdb), "
    'or record it with make CC="es_cc --record $PWD/commands cc".'
)
_SHELLS = ("sh", "bash", "dash", "zsh")
_SHELL_OPERATORS = frozenset({"&&", "||", ";", "|"})
_REDIRECTION = re.compile(r"[12&]?>|<")
# shlex would take minutes over the half gigabyte of a browser's commands.
_QUOTED = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+\""""
_WORD = re.compile(rf"""(?:[^\s'"\\]++|{_QUOTED})++|\S""", re.ASCII | re.DOTALL)
_QUOTED_PART = re.compile(_QUOTED, re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')


def read_database(path: Path) -> list[Entry]:
    """Reads a database, a build folder that holds one, or a folder of several databases."""
    usual = path / "compile_commands.json"
    if not path.is_dir():
        return _read_file(path)
    if usual.exists() or not (files := sorted(path.glob("*.json"))):
        return _read_file(usual)
    fix = f"The folder has no {usual.name}, so each JSON file was read as one. {_FIX}"
    entries = (entry for file in files for entry in _read_file(file, fix))
    return sorted(entries, key=lambda entry: (entry.file, entry.output))


def _read_file(path: Path, fix: str = _FIX) -> list[Entry]:
    items = parse_json(_as_list(read_text(path, fix, MAX_DATABASE_BYTES)), path, fix)
    if not isinstance(items, list) or not items:
        raise InputError(f"{path} is not a list of compile commands, or lists none. {fix}")
    if len(items) > MAX_MODULES:
        raise InputError(f"{path} has over {MAX_MODULES:,} entries. Split it into several.")
    for number, item in enumerate(items, 1):
        if problem := _entry_problem(item):
            raise InputError(f"Entry {number} of {path} {problem}. {fix}")
    folder = os.path.dirname(os.path.abspath(path))
    items.reverse()  # Each item is freed once it is read: commands can fill a gigabyte.
    return [_entry(items.pop(), folder) for _ in range(len(items))]


def _as_list(text: str) -> str:
    """Makes a JSON list of joined `clang -MJ` files, which end each entry with a comma."""
    ending = re.search(r"\}\s*,\s*(\]?)\s*$", text[-200:])
    if ending is None:
        return text
    return f"{'' if ending[1] else '['}{text[: -len(ending[0])]}}}]"


def _entry_problem(item: Any) -> str | None:
    if not isinstance(item, dict):
        return "is not an object"
    command = item.get("arguments") or item.get("command")
    for key in ("directory", "file"):
        if not isinstance(item.get(key), str):
            return f'has no "{key}" text'
    if not isinstance(command, str | list):
        return 'has neither "arguments" nor "command"'
    words = [command] if isinstance(command, str) else command
    if not all(isinstance(word, str) for word in words):
        return "has an argument that is not text"
    texts = "".join([item["directory"], item["file"], *words])
    try:
        if b"\0" in texts.encode(errors="surrogateescape"):
            return "holds a NUL character"
    except UnicodeEncodeError:
        return "holds a character that no path or command can"
    return None


def _entry(item: dict[str, Any], folder: str) -> Entry:
    directory = sys.intern(os.path.join(folder, native(item["directory"])))
    file = absolute(directory, native(item["file"]))
    command = item.get("arguments") or item["command"]
    try:
        words = (
            split_words(native(command)) if isinstance(command, str) else [*map(native, command)]
        )
        directory, words = _compile_step(directory, words, os.path.basename(file))
        words = expand_response_files(words[compiler_position(words) :], directory, strict=True)
    except InputError as error:
        return Entry(directory, file, problem=str(error))
    output = output_of(words)
    arguments = tuple(map(sys.intern, words))
    return Entry(directory, file, arguments, output and absolute(directory, output))


def _compile_step(directory: str, words: list[str], name: str) -> tuple[str, list[str]]:
    """The folder and the compile in a line such as `cd sub && cc -c a.c > log && touch done`."""
    if len(words) == 3 and os.path.basename(words[0]) in _SHELLS and words[1] == "-c":
        words = split_words(words[2])
    steps: list[list[str]] = [[]]
    redirected = False
    for word in words:
        if word in _SHELL_OPERATORS:
            steps.append([])
            redirected = False
        elif redirected or (not word.startswith("-") and _REDIRECTION.match(word)):
            redirected = True
        else:
            steps[-1].append(word)
    if len(steps) == 1:
        return directory, steps[0]
    for step in steps:
        if len(step) == 2 and step[0] == "cd":
            directory = absolute(directory, step[1])
        elif _compiles(step) and any(word.endswith(name) or word[:1] == "@" for word in step):
            return directory, step
    return directory, []


def _compiles(step: list[str]) -> bool:
    """Whether a step compiles, perhaps in order to link. One that lists headers does not."""
    is_compiler = bool(step) and tool_name(step[compiler_position(step)]) in COMPILERS
    return "-c" in step or (is_compiler and {"-E", "-M", "-MM"}.isdisjoint(step))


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
