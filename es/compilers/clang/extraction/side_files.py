"""Files that a module still reads after the front end, when its compile has left the build."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from es.compilers.clang.extraction.cc1 import run_cc1
from es.compilers.clang.extraction.freshness import SizeAndTime, size_and_time
from es.compilers.clang.extraction.store import SkipError
from es.compilers.clang.flags import bitcode_flags
from es.compilers.recorded import absolute

# A flag that may name a file, by its own name or by the look of its value. A file called `all`
# must not be taken for the value of -mframe-pointer=all.
_MAY_NAME_FILE = re.compile(r"-.*(?:list|file|path|use)=.+|-.+=.*[./].*", re.DOTALL)
_ASSEMBLER_INCLUDE = re.compile(rb"\.(?:incbin|include)\b")


def with_absolute_paths(arguments: Sequence[str], directory: str) -> tuple[list[str], list[str]]:
    """The `-cc1` arguments with absolute paths for the files that passes read, and those files."""
    changed, files = {}, []
    for word in filter(_MAY_NAME_FILE.fullmatch, bitcode_flags(arguments)):
        # The path may follow any of several signs, as in -fbasic-block-sections=list=FILE.
        for sign in re.finditer("=", word):
            if os.path.isfile(path := absolute(directory, word[sign.end() :])):
                changed[word] = word[: sign.end()] + path
                files.append(path)
                break
    return [changed.get(word, word) for word in arguments], files


def require_assembly_to_stand_alone(
    clang: str, bitcode: bytes, arguments: Sequence[str], sources: Iterable[str]
) -> None:
    """Raises SkipError if the module's inline assembly reads a file by a relative path.

    Only a module whose sources hold such a directive pays for the compile that shows it.
    """
    if not any(_mentions_include(path, size_and_time(path)) for path in sources):
        return
    with tempfile.TemporaryDirectory(prefix="es-corpus-") as scratch:
        Path(scratch, "module.bc").write_bytes(bitcode)
        # Under LTO the assembler would not run before the link.
        flags = ["-emit-obj" if f == "-emit-llvm-bc" else f for f in bitcode_flags(arguments)]
        command = [clang, *flags, "-x", "ir", "module.bc"]
        try:
            run_cc1(command, scratch, os.path.join(scratch, "module.o"))
        except SkipError as error:
            reason = str(error).rpartition("error: ")[2]
            raise SkipError(
                f"it does not compile away from the build's folder ({reason}); inline assembly "
                "can read a file only by an absolute path"
            ) from None


@lru_cache(maxsize=1 << 16)
def _mentions_include(path: str, seen: SizeAndTime | None) -> bool:
    return os.path.isfile(path) and bool(_ASSEMBLER_INCLUDE.search(Path(path).read_bytes()))
