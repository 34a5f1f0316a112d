"""Noting a build's compiles as they run, for builds that write no compilation database.

Each compile gets a small database of its own, so that parallel jobs need no lock.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from es.corpus.words import (
    compiler_position,
    expand_response_files,
    output_of,
    source_kind,
)
from es.errors import EsError, InputError
from es.files import write_atomically

RECORD_SUFFIX = ".compile.json"

_NO_OBJECT = frozenset({"-E", "-M", "-MM", "-S", "-###", "-fsyntax-only"})
_NAMES_NO_INPUT = frozenset({"-o", "-include", "-imacros", "-MF", "-MT", "-MQ", "-Xclang", "-D"})
# Programs that autoconf, CMake and Meson compile to try the compiler out.
COMPILER_CHECK = re.compile(
    r"(?:^|/)conftest\.\w+$|/CMakeFiles/(?:CMakeTmp|CMakeScratch|[\d.]+[^/]*)/|/meson-private/"
)


def record_compile(directory: str, command: Sequence[str]) -> None:
    """Records `command`, which is about to run in this folder, if it compiles a source.

    A later compile of the same output replaces the record.
    """
    folder, here = Path(os.path.expanduser(directory)), os.getcwd()
    if not folder.is_absolute() and os.environ.get("MAKELEVEL", "0") not in ("0", "1"):
        raise InputError(
            f"--record {directory} would name another folder in each one that make enters. "
            f"Give an absolute path, as in --record $PWD/{directory}."
        )
    try:
        # Builds delete their response files afterwards.
        words = expand_response_files(command[compiler_position(command) :], here)
    except InputError:
        return  # The compiler is about to say what is wrong.
    sources = [
        word
        for before, word in pairwise(words)
        if source_kind(word) and not word.startswith("-") and before not in _NAMES_NO_INPUT
    ]
    output = output_of(words)
    if not sources or not _NO_OBJECT.isdisjoint(words) or output == os.devnull:
        return
    if any(COMPILER_CHECK.search(os.path.join(here, path)) for path in (*sources, output)):
        return
    words[0] = shutil.which(words[0]) or words[0]
    entries = [{"directory": here, "file": source, "arguments": words} for source in sources]
    name = hashlib.sha256(json.dumps([here, sources, output]).encode()).hexdigest()[:24]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EsError(f"Cannot make {folder}: {error.strerror}. Record elsewhere.") from None
    write_atomically(folder / f"{name}{RECORD_SUFFIX}", json.dumps(entries))
