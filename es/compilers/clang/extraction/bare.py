"""Choosing flags for bitcode that came without its command line."""

import os
import re
from collections.abc import Sequence
from functools import cache

from es.binaries.bitcode import read_header
from es.compilers.clang.extraction.cc1 import first_error
from es.compilers.clang.extraction.store import Extracted, SkipError
from es.compilers.clang.flags import bitcode_flags
from es.compilers.clang.installation import Installation
from es.errors import InputError
from es.processes.limited import run_tool

_SECTIONS = ("-ffunction-sections", "-fdata-sections")


def with_default_flags(bitcode: bytes, toolchain: Installation, extra: Sequence[str]) -> Extracted:
    """Makes a module of bare bitcode, with flags that are read from the bitcode itself.

    The bitcode gives the target, level, relocation model and LTO mode. `extra` flags come last.
    """
    try:
        header = read_header(bitcode)
    except ValueError as error:
        raise SkipError(str(error)) from None
    target = header.target or toolchain.target
    text = _disassembled(bitcode, target, toolchain)
    flags = [f"--target={target}", _level(text), *_SECTIONS, _relocation(text)]
    if abi := re.search(rb'!"target-abi", !"(\w+)"', text):
        flags.append(f"-mabi={abi[1].decode()}")
    if header.lto:
        flags.append(f"-flto={header.lto}")
    flags += extra
    try:
        arguments = _cc1_arguments(toolchain, tuple(flags))
    except ValueError as error:
        if extra:
            raise InputError(f"clang refuses --bitcode_flags: {error}. Mend them.") from None
        raise SkipError(str(error)) from None
    notes = [("default flags", " ".join(flags))]
    return Extracted(bitcode, arguments, notes=notes + [("optimised", "-flto")] * bool(header.lto))


@cache
def _cc1_arguments(toolchain: Installation, flags: tuple[str, ...]) -> tuple[str, ...]:
    return bitcode_flags(toolchain.cc1_arguments(flags))


def _disassembled(bitcode: bytes, target: str, toolchain: Installation) -> bytes:
    command = [str(toolchain.clang), "-cc1", "-triple", target, "-emit-llvm"]
    command += ["-disable-llvm-passes", "-x", "ir", "-", "-o", "-"]
    done = run_tool(command, input=bitcode)
    if done.returncode:
        raise SkipError(first_error(os.fsdecode(done.stderr)))
    return done.stdout


def _level(text: bytes) -> str:
    groups = dict(re.findall(rb"\nattributes (#\d+) = \{([^\"\n]*)", text))
    used = {groups.get(number, b"") for number in re.findall(rb"\ndefine [^\n]* (#\d+)", text)}
    for attribute, level in ((b" minsize", "-Oz"), (b" optsize", "-Os"), (b" optnone", "-O0")):
        if any(attribute in group for group in used):
            return level
    return "-Oz"


def _relocation(text: bytes) -> str:
    if b'!"PIE Level"' in text:
        return "-fPIE"
    return "-fPIC" if b'!"PIC Level"' in text else "-fno-pic"
