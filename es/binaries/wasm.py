"""A reader of a WebAssembly file's sections and imports."""

from collections.abc import Iterator
from typing import NamedTuple

from es.binaries.elf import leb128

_HEADER_BYTES = 8
_CUSTOM, _IMPORTS, _CODE = 0, 2, 10
_FUNCTION, _TABLE, _MEMORY = range(3)
# The custom sections that llvm-strip removes.
_STRIPPED_NAMES, _STRIPPED_PREFIXES = ("name", "producers", "linking"), (".debug", "reloc.")


class _WasmSection(NamedTuple):
    kind: int
    start: int
    content: int
    end: int


def is_wasm(data: bytes) -> bool:
    return data.startswith(b"\0asm")


def code_bytes(data: bytes) -> int:
    return sum(s.end - s.content for s in _sections(data) if s.kind == _CODE)


def stripped_bytes(data: bytes) -> int:
    """The size of the file without names and debug information."""

    def is_stripped(name: str) -> bool:
        return name in _STRIPPED_NAMES or name.startswith(_STRIPPED_PREFIXES)

    custom = [section for section in _sections(data) if section.kind == _CUSTOM]
    return len(data) - sum(
        s.end - s.start for s in custom if is_stripped(_name(data, s.content)[0])
    )


def imported_functions(data: bytes) -> Iterator[str]:
    for section in _sections(data):
        count, at = leb128(data, section.content) if section.kind == _IMPORTS else (0, 0)
        for _ in range(count):
            _, at = _name(data, at)  # The module that supplies it.
            name, at = _name(data, at)
            if data[at] == _FUNCTION:
                yield name
            at = _after_import_type(data, at)


def _after_import_type(data: bytes, at: int) -> int:
    kind, at = data[at], at + 1 + (data[at] == _TABLE)
    if kind in (_TABLE, _MEMORY):  # Flags, a minimum, and perhaps a maximum and a page size.
        numbers = 2 + (data[at] & 1) + (data[at] >> 3 & 1)
    else:
        numbers = 1 if kind == _FUNCTION else 2
    for _ in range(numbers):
        _, at = leb128(data, at)
    return at


def _sections(data: bytes) -> Iterator[_WasmSection]:
    at = _HEADER_BYTES
    while at < len(data):
        size, content = leb128(data, at + 1)
        yield _WasmSection(data[at], at, content, content + size)
        at = content + size


def _name(data: bytes, at: int) -> tuple[str, int]:
    length, start = leb128(data, at)
    return data[start : start + length].decode(errors="replace"), start + length
