"""Reading a typed link's command: its files, and those that its scripts choose by name."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from es.linkers.words import files_read, script_text

_COMMAND_WORD = re.compile(r"""[^\s,;'"()=@]+""")
_NAMES_OTHER_FILES = re.compile(r"\b(?:INPUT|GROUP|STARTUP|OUTPUT|SEARCH_DIR)\s*\([^)]*\)")
_WORD = r"""[^\s(){},;="]+"""
_OBJECT_OR_ARCHIVE = re.compile(r".*\.(?:o|obj|a|lib)\*?(?::.*)?|.*:.*\*.*")
# Before a list of sections, as in `*driver*(.text*)`. An expression has no such list.
_BEFORE_SECTIONS = re.compile(rf"""({_WORD})"?\)?\s*\(\s*(?:\.[a-zA-Z*]|\*|COMMON|SORT|EXCLUDE_)""")
_EXCLUDED = re.compile(r"\bEXCLUDE_FILE\s*\(([^)]*)\)")
_INCLUDED = re.compile(rf"""\bINCLUDE\s+"?({_WORD})""")
_LARGEST_WRAPPER = 1 << 16


def command_words(command: str) -> list[str]:
    """The words of a shell command, and those of the response files and wrappers that it names."""
    words = _COMMAND_WORD.findall(os.path.expandvars(command))
    seen: set[str] = set()
    for word in words:  # It grows.
        path = os.path.expanduser(word)
        if path not in seen and os.path.isfile(path) and os.path.getsize(path) < _LARGEST_WRAPPER:
            seen.add(path)
            content = Path(path).read_bytes()
            if content.startswith(b"#!") or path.endswith(".sh") or f"@{word}" in command:
                words += _COMMAND_WORD.findall(os.path.expandvars(os.fsdecode(content)))
    return words


def input_files(words: Sequence[str]) -> list[str]:
    """The files that a link with these words may read."""
    return files_read(["ld", *map(os.path.expanduser, words), "-o", os.devnull], os.curdir)


def file_patterns(words: Sequence[str]) -> dict[str, str]:
    """Each pattern by which a script of this link picks files, with the script's path."""
    paths = input_files(words)
    texts = {path: script_text(path) for path in paths}
    scripts = [path for path in paths if re.search(r"SECTIONS\s*\{", texts[path])]
    for script in scripts:  # It grows.
        names = set(map(os.path.basename, _INCLUDED.findall(texts[script])))
        scripts += [p for p in paths if os.path.basename(p) in names and p not in scripts]
    return {pattern: script for script in scripts for pattern in _patterns_in(texts[script])}


def _patterns_in(script: str) -> Iterator[str]:
    text = _NAMES_OTHER_FILES.sub(" ", script)
    found = [word for word in re.findall(_WORD, text) if _OBJECT_OR_ARCHIVE.fullmatch(word)]
    found += [word for word in _BEFORE_SECTIONS.findall(text) if re.search(r"[*?/]", word)]
    found += [word for listed in _EXCLUDED.findall(text) for word in listed.split()]
    # A section's name starts with a dot, as in `.text.a`, and a relative path with `./` or `../`.
    return (word for word in found if re.search(r"\w", word) and not re.match(r"\.\w", word))
