"""Which links a worker runs: none that reads or writes outside its folder, or loads code.

Every path is relative and never climbs, and lld looks for a script's absolute paths inside the
folder too. The worker, not the job, says where the image goes.
"""

import os
import re
from functools import lru_cache
from typing import NamedTuple

from es.binaries.assembly import assembly_reads_files
from es.compilers.allow_list import AllowList
from es.errors import InputError
from es.jobs import Blob, LinkJob
from es.linkers import lld_arguments as lld
from es.linkers.execute import IMAGE

_MAX_FILES = 100_000
_MAX_NAME_LENGTH = 1024
_MAX_PART_BYTES = 255
_PLUGIN_OPTION = re.compile(r"O\d|thinlto|disable-verify|mcpu=[\w.+-]+|lto-partitions=\d\d?")
# What clang's driver passes to LTO in place of its own flags.
_FROM_DRIVER = re.compile(
    r"-(?:(?:function|data)-sections|debugger-tune|mattr|split-machine-functions|emulated-tls"
    r"|stack-size-section|emit-call-site-info|enable-tlsdesc|crel|vector-library)(?:=[\w+.,-]*)?"
)
_REMARK_PASSES = re.compile(r"[\w^$|?-]{0,200}")
_ELF_START = b"\x7fELF"
# lld takes any other file for a linker script.
_BINARY_STARTS = (_ELF_START, b"BC\xc0\xde", b"!<arch>\n")
_CLIMBS = re.compile(rb"(?<!\.)\.\.(?![\w.])")
_INCLUDE = re.compile(rb'\bINCLUDE\b(?=\s+(?:"([^"]*)"|([\w./+-]+)(?!\S))|)')


class _InputFile(NamedTuple):
    fault: str | None = None
    is_binary: bool = False
    included: tuple[str, ...] = ()


def check_link(job: LinkJob, allow_list: AllowList) -> None:
    """Raises InputError unless the job's arguments and names are safe."""
    if len(job.files) > _MAX_FILES or not _REMARK_PASSES.fullmatch(job.remark_passes):
        raise InputError(f"A link may have {_MAX_FILES:,} files, and plain names for its passes.")
    for word in job.arguments:
        _check_argument(word, allow_list)
    names = {name for name, _ in job.files}
    for name in names:
        _require_inside(name)
        parts = name.split("/")
        is_plain = all(part not in ("", ".") and not part.startswith(IMAGE) for part in parts)
        folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
        if not is_plain or not names.isdisjoint(folders) or len(names) < len(job.files):
            raise InputError(f"A link's file may not be named {name[:200]!r}, or clashes there.")


def check_link_inputs(job: LinkJob) -> None:
    """Raises InputError if a file of the job could make lld open one outside its folder."""
    scripts = [word.partition("=")[2] for word in job.arguments if word.startswith("--script=")]
    for name, blob in job.files:
        if fault := _examined(blob).fault:
            raise InputError(f"The link's input {name[:200]!r} {fault}.")
        scripts += _examined(blob).included
    # A script that only starts as an object does would escape the search for parent folders.
    binaries = {os.path.basename(name) for name, blob in job.files if _examined(blob).is_binary}
    if both := binaries.intersection(map(os.path.basename, scripts)):
        raise InputError(f"The link reads the binary file {min(both)[:200]!r} as a script.")


def _check_argument(word: str, allow_list: AllowList) -> None:
    name, value = lld.job_argument(word) or ("?", None)
    if name == "?":
        if not allow_list.operator_allows(word):
            raise _refusal(word)
    elif value is None:
        return
    elif name == lld.LIBRARY or lld.LldArgument(name).is_path:
        _require_inside(value.removeprefix(":") if name == lld.LIBRARY else value)
    elif name == lld.PIPELINE and not allow_list.allows_lto_pipeline(value):
        raise _refusal(word)
    elif name in lld.FOR_LLVM:
        is_own = name == "plugin-opt" and _PLUGIN_OPTION.fullmatch(value)
        if not (is_own or _FROM_DRIVER.fullmatch(value) or allow_list.allows_lto_option(value)):
            raise _refusal(word)


def _require_inside(path: str) -> None:
    is_relative = not path.startswith(("/", "=", "$")) and ".." not in path.split("/")
    if not is_relative or not path or "\0" in path:
        raise InputError(f"The path {path[:200]!r} does not lie inside the link's folder.")
    name = os.fsencode(path)
    if len(name) > _MAX_NAME_LENGTH or max(map(len, name.split(b"/"))) > _MAX_PART_BYTES:
        raise InputError(f"The path {path[:200]!r} is too long for a file's name.")


def _refusal(word: str) -> InputError:
    return InputError(f"The linker's argument {word[:200]!r} is not on the worker's allow-list.")


@lru_cache(maxsize=1 << 14)
def _examined(blob: Blob) -> _InputFile:
    data = blob.path.read_bytes()
    if data.startswith(b"!<thin>"):
        return _InputFile("is a thin archive, whose members lie elsewhere")
    if not data.startswith(_ELF_START) and assembly_reads_files(data):
        return _InputFile("holds inline assembly that may read a file")
    if data.startswith(_BINARY_STARTS):
        return _InputFile(is_binary=True)
    if _CLIMBS.search(data):
        return _InputFile("is a linker script that names a parent folder")
    included = tuple(os.fsdecode(quoted or bare) for quoted, bare in _INCLUDE.findall(data))
    if not all(included):
        return _InputFile("is a linker script with an INCLUDE that no plain name follows")
    return _InputFile(included=included)
