"""Telling one build of a compiler or linker from another."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path


def is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(2) == b"#!"


def stamps(files: Sequence[str]) -> list[list[int]]:
    """Numbers that change with each file. Some package managers give all files the same time."""
    return [[status.st_ino, status.st_size, status.st_mtime_ns] for status in map(os.stat, files)]


def llvm_libraries(program: Path) -> list[str]:
    """The shared LLVM libraries that hold most of a distribution's clang or lld."""
    from es.processes.limited import run_tool  # es_cc seldom comes here, and starts faster so.

    if shutil.which("ldd") is None:
        return []
    listing = os.fsdecode(run_tool(["ldd", program.resolve()]).stdout)
    return sorted(re.findall(r"lib(?:LLVM|clang)\S* => (/.*) \(0x", listing))


def identity(banner: str, files: Sequence[str]) -> str:
    """A program's own words for its version, with a digest of the files that it is made of."""
    digests = []
    for name in files:
        with open(name, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return f"{banner.strip()} [{hashlib.sha256(b''.join(sorted(digests))).hexdigest()[:12]}]"
