"""Reading a linker's command line: what it writes, and which files it may read."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

# The value of each of these goes into the program as text, even if a file has that name.
_TAKES_TEXT = re.compile(r"--?(?:soname|install_name|final_output|rpath|dynamic-linker|entry|h)")
_LIBRARY_SUFFIXES = (".so", ".a", ".dylib", ".tbd")
_SCRIPT = re.compile(r"\b(?:(?:INPUT|GROUP|STARTUP|SEARCH_DIR)\s*\(|INCLUDE\s|SECTIONS\s*\{)")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_SCRIPT_WORD = re.compile(r'"([^"]+)"|([^\s(){},;:"]+)')
_SEARCH_DIR = re.compile(r'\bSEARCH_DIR\s*\(\s*"?=?([^")]+?)"?\s*\)')
# The word after one of these is its value, even if that looks like an option.
_TAKES_OPTION = re.compile(r"--?(?:mllvm|plugin-opt)")
_MAX_SCRIPT_BYTES = 4 << 20


def output_of_link(words: Sequence[str]) -> str:
    return ["a.out", *values_of(words, "-o", "--output")][-1]


def map_of_link(words: Sequence[str]) -> str:
    """The file that the link writes its map to, "-" for its standard output, or else ""."""
    path = ""
    for before, word in pairwise(words):
        if word in ("-M", "--print-map", "-print-map"):
            path = "-"
        elif before in ("-Map", "--Map"):
            path = word
        elif word.startswith(("-Map=", "--Map=")):
            path = word.partition("=")[2]
    return "-" if path == "/dev/stdout" else path


def values_of(words: Sequence[str], short: str, long: str) -> Iterator[str]:
    """The values of one option, written as `-Lx`, `-L x`, `--long x` or `--long=x`."""
    for before, word in pairwise(words):
        if _TAKES_OPTION.fullmatch(before):
            continue
        if before in (short, long):
            yield word
        elif word.startswith(f"{long}="):
            yield word.partition("=")[2]
        elif word.startswith(short) and word != short and _can_be_joined(word):
            yield word[2:]


def _can_be_joined(word: str) -> bool:
    """Mach-O's linker has long options with one dash, such as -order_file and -lto_library."""
    return not re.match(r"-(?:obj|order_|oso_|oformat|omagic|orphan|opt-|lto_|load_hidden)", word)


def search_folders(words: Sequence[str]) -> list[str]:
    return list(values_of(words, "-L", "--library-path"))


def named_paths(words: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for pair in pairwise(words) for name in paths_in(*pair)))


def paths_in(before: str, word: str) -> list[str]:
    """The endings of a word that could be a path: all of it, and what follows `=` or `-T`."""
    if _TAKES_TEXT.fullmatch(before) or _TAKES_TEXT.fullmatch(word.partition("=")[0]):
        return []
    if "-fresolution=" in word:  # A scratch file of gcc's plugin for LTO.
        return []
    endings = (word, word.removeprefix("-T"), word.partition("=")[2], word.rpartition("=")[2])
    return [ending for ending in endings if ending and not ending.startswith("-")]


def with_file_lists(words: Sequence[str], directory: str) -> list[str]:
    """Replaces Mach-O's `-filelist FILE` by the objects that it lists."""
    expanded = list(words)
    while "-filelist" in expanded[:-1]:
        at = expanded.index("-filelist")
        with open(os.path.join(directory, expanded[at + 1]), "rb") as listing:
            expanded[at : at + 2] = filter(None, os.fsdecode(listing.read()).split("\n"))
    return expanded


def files_read(words: Sequence[str], directory: str, sysroot: str = "") -> list[str]:
    """The files that the link may open, spelt as it would spell them. Some may go unused."""
    folders = search_folders(words)
    while True:
        found = _files_found(words, folders, directory, sysroot)
        texts = (script_text(os.path.join(directory, path)) for path in found)
        added = [each for text in texts for each in _SEARCH_DIR.findall(text)]
        if set(added) <= set(folders):
            return found
        folders = list(dict.fromkeys([*folders, *added]))


def _files_found(
    words: Sequence[str], folders: Sequence[str], directory: str, sysroot: str
) -> list[str]:
    libraries = [f"-l{name}" for name in values_of(words, "-l", "--library")]
    pending = [*named_paths(words), *libraries]
    found: dict[str, None] = {}
    seen = {output_of_link(words)}
    for name in pending:  # It grows, since scripts name more files.
        if name not in seen:
            seen.add(name)
            for path in _candidates(name, folders, directory):
                found[path] = None
                named = script_words(os.path.join(directory, path))
                pending += [*named, *(os.path.join(os.path.dirname(path), n) for n in named)]
                pending += [sysroot + each for each in named if sysroot and os.path.isabs(each)]
    return list(found)


def _candidates(name: str, folders: Sequence[str], directory: str) -> list[str]:
    if name.startswith("-l:"):
        names = [name[3:]]
    elif name.startswith("-l"):
        names = [f"lib{name[2:]}{suffix}" for suffix in _LIBRARY_SUFFIXES]
    elif os.path.isfile(os.path.join(directory, name)):
        return [name]
    else:
        names = [name]
    paths = (os.path.join(folder, each) for folder in folders for each in names)
    return [path for path in paths if os.path.isfile(os.path.join(directory, path))]


def script_words(path: str) -> list[str]:
    """The words of a linker script that could name files. Any other file has none."""
    if not _SCRIPT.search(text := script_text(path)):
        return []
    return list(dict.fromkeys(quoted or bare for quoted, bare in _SCRIPT_WORD.findall(text)))


def script_text(path: str) -> str:
    """A text file without its comments. A binary file has no text."""
    with open(path, "rb") as file:
        head = file.read(64)
        if b"\0" in head or head.startswith(b"!<"):
            return ""
        return _COMMENT.sub(" ", os.fsdecode(head + file.read(_MAX_SCRIPT_BYTES)))
