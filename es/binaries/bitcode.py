"""The little that is read straight from bitcode: who wrote it, for what, and where it ends."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from es.binaries.bitstream import (
    MAGIC,
    WRAPPER_MAGIC,
    stream_bytes,
    top_level_blocks,
    unwrapped,
)

_CHAR6 = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"
_MODULE_BLOCK, _IDENTIFICATION_BLOCK, _THIN_SUMMARY_BLOCK, _FULL_SUMMARY_BLOCK = 8, 13, 20, 24
_ATTRIBUTE_LISTS_BLOCK, _ATTRIBUTE_GROUPS_BLOCK, _STRING_TABLE_BLOCK = 9, 10, 23
_OF_THE_FUNCTION = 0xFFFFFFFF  # Where other groups of attributes have a parameter's number.
_TRIPLE_RECORD, _SECTION_NAME_RECORD, _VARIABLE_RECORD, _FUNCTION_RECORD = 2, 5, 7, 8
_NOT_PADDING = re.compile(rb"[^\0\n]")
_DAMAGED = "its bitcode is damaged or cut short"


class Header(NamedTuple):
    """A bitcode module's target triple and kind of LTO."""

    target: str
    lto: str | None  # "thin" or "full", if it was written for the linker.


class FunctionRecord(NamedTuple):
    """A function that a module defines or declares, under its name in the IR."""

    name: str
    declared: bool
    linkage: int  # As the bitcode numbers it.
    section: str


def producer_version(path: Path) -> str | None:
    with path.open("rb") as file:
        return producer_of(file.read(256))


def producer_of(data: bytes) -> str | None:
    """The version of the LLVM that wrote it, if its identification block gives one."""
    try:
        kind, block = next(top_level_blocks(data))
        _, codes, _ = next(block.records())
    except (LookupError, StopIteration):
        return None
    # The string takes six bits a character where its letters allow.
    spellings = ["".join(_CHAR6[code % 64] for code in codes), _text(codes)]
    found = re.search(r"^LLVM(\d+\.\d+\.\d+)", "\n".join(spellings), re.MULTILINE)
    return found[1] if found and kind == _IDENTIFICATION_BLOCK else None


@lru_cache(maxsize=8)  # Each LTO build asks of the same object, and all its records must be passed.
def read_header(data: bytes) -> Header:
    """Raises ValueError if the bitcode is damaged."""
    try:
        # A ThinLTO object may hold a second module, of what must be linked whole.
        module = next(block for kind, block in top_level_blocks(data) if kind == _MODULE_BLOCK)
        triples = [_text(row) for code, row, _ in module.records() if code == _TRIPLE_RECORD]
    except (LookupError, StopIteration):
        raise ValueError(_DAMAGED) from None
    modes = {_THIN_SUMMARY_BLOCK: "thin", _FULL_SUMMARY_BLOCK: "full"}
    lto = next((mode for kind, mode in modes.items() if kind in module.passed), None)
    return Header("".join(triples), lto)


def section_names(data: bytes) -> Iterator[str]:
    """The sections that functions and variables ask for. They come first, so this is quick."""
    for code, row, _ in dict(top_level_blocks(data))[_MODULE_BLOCK].records():
        if code == _SECTION_NAME_RECORD:
            yield _text(row)
        elif code in (_VARIABLE_RECORD, _FUNCTION_RECORD):
            return


def function_records(data: bytes) -> list[FunctionRecord]:
    """Raises LookupError or ValueError if the bitcode is damaged."""
    blocks, sections = dict(top_level_blocks(data)), ["", *section_names(data)]
    (names,) = [blob for _, _, blob in blocks[_STRING_TABLE_BLOCK].records()]
    rows = [row for code, row, _ in blocks[_MODULE_BLOCK].records() if code == _FUNCTION_RECORD]
    return [
        FunctionRecord(
            names[at : at + size].decode(errors="replace"), bool(declared), linkage, sections[index]
        )
        for at, size, _, _, declared, linkage, _, _, index, *_ in rows
    ]


def valued_attributes(data: bytes) -> list[tuple[str, dict[str, str]]]:
    """Each function that is defined, with its attributes of the form "key"="value".

    Raises LookupError or ValueError if the bitcode is damaged.
    """
    blocks = dict(top_level_blocks(data))
    (names,) = [blob for _, _, blob in blocks[_STRING_TABLE_BLOCK].records()]
    module = blocks[_MODULE_BLOCK]
    functions = [row for code, row, _ in module.records() if code == _FUNCTION_RECORD]

    def rows(kind: int) -> list[list[int]]:
        return [row for _, row, _ in module.passed[kind].records()] if kind in module.passed else []

    # Such an attribute is a 4, and then two strings that each end with a zero.
    groups = {
        number: re.findall(r"\x04([a-z][\w-]+)\0([^\0]*)\0", _text([v & 255 for v in values]))
        for number, owner, *values in rows(_ATTRIBUTE_GROUPS_BLOCK)
        if owner == _OF_THE_FUNCTION
    }
    lists = [
        dict(pair for number in row for pair in groups.get(number, ()))
        for row in [[], *rows(_ATTRIBUTE_LISTS_BLOCK)]
    ]
    return [
        (names[at : at + size].decode(errors="replace"), lists[index])
        for at, size, _, _, declared, _, index, *_ in functions
        if not declared
    ]


def module_spans(data: bytes) -> list[slice]:
    """The bitcode files that a linker has joined in one section. Raises ValueError on damage."""
    view, spans, at = memoryview(data), [], 0
    while following := _NOT_PADDING.search(data, at):
        at = following.start()
        stream = unwrapped(view[at:])
        try:
            length = stream_bytes(stream) if stream[:4] == MAGIC else 0
        except LookupError:
            length = 0
        if length <= len(MAGIC):
            raise ValueError(_DAMAGED)
        if data.startswith(WRAPPER_MAGIC, at):
            length += int.from_bytes(view[at + 8 : at + 12], "little")
        spans.append(slice(at, at + length))
        at += length
    return spans


def _text(codes: list[int]) -> str:
    return bytes(code & 0xFF for code in codes).decode(errors="replace")
