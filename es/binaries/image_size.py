"""The bytes that a linked ELF, Mach-O or WebAssembly file ships."""

import re
import struct
from collections.abc import Iterator

from es.binaries import wasm
from es.binaries.elf import SHF_EXECINSTR, Elf, is_elf

_MACH_O_32, _MACH_O_64, _MACH_O_FAT = b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
_LC_SEGMENT, _LC_SEGMENT_64 = 0x1, 0x19
_ZERO_FILLED = (0x1, 0xC, 0x12)
_UNLOADED_SEGMENTS = (b"__DWARF", b"__LD", b"__LLVM")
_FILLING = re.compile(rb"(.)\1{255,}", re.DOTALL)


def image_bytes(data: bytes, with_data: bool = False) -> int | None:
    """The size of the file's code, and of its initialised data too if `with_data`.

    None for any other format. Symbols, debug information and zero-filled memory never count.

    - ELF: the text column of `llvm-size`, and its data column, less any section that only
      reserves memory, such as a stack.
    - Mach-O: the sections of `__TEXT`, and those of the other segments. Segments themselves are
      whole pages, which would hide any saving below 16 KB.
    - WebAssembly: the code section, or else the whole file as `llvm-strip` would leave it.
    """
    if is_elf(data):
        sections = (section for section in Elf(data).sections if section.is_stored)
        return sum(s.size for s in sections if s.is_text or (with_data and s.is_data))
    if wasm.is_wasm(data):
        return wasm.stripped_bytes(data) if with_data else wasm.code_bytes(data)
    if data.startswith((_MACH_O_32, _MACH_O_64, _MACH_O_FAT)):
        sizes = _mach_o_sections(data)
        return sum(size for segment, size in sizes if with_data or segment == b"__TEXT")
    return None


def padding_bytes(elf: Elf) -> int:
    """The bytes of code sections that only fill up to a boundary of 256 bytes or more."""
    code = (
        section for section in elf.sections if section.is_stored and section.flags & SHF_EXECINSTR
    )
    runs = ((s.address, run) for s in code for run in _FILLING.finditer(elf.content(s)))
    return sum(len(run[0]) for address, run in runs if (address + run.end()) % 256 == 0)


def _mach_o_sections(data: bytes) -> Iterator[tuple[bytes, int]]:
    """The segment and size of each section that is loaded from the file, in every architecture."""
    if data.startswith(_MACH_O_FAT):
        (count,) = struct.unpack_from(">I", data, 4)
        for start, size in struct.iter_unpack(">8xII4x", data[8 : 8 + 20 * count]):
            yield from _mach_o_sections(data[start : start + size])
        return
    wide = data.startswith(_MACH_O_64)
    at, segment_bytes = (32, 72) if wide else (28, 56)
    section = struct.Struct("<16x16s8xQ16xI12x" if wide else "<16x16s4xI16xI8x")
    for _ in range(*struct.unpack_from("<I", data, 16)):
        command, length = struct.unpack_from("<II", data, at)
        if command in (_LC_SEGMENT, _LC_SEGMENT_64):
            for padded, size, flags in section.iter_unpack(data[at + segment_bytes : at + length]):
                segment = padded.rstrip(b"\0")
                if flags & 0xFF not in _ZERO_FILLED and segment not in _UNLOADED_SEGMENTS:
                    yield segment, size
        at += length
