"""The instructions that name a place by its distance, and so change when sections move."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from es.binaries.code.decoder import EM_RISCV, Decoder
from es.binaries.code.instruction import Flow
from es.binaries.elf import EM_AARCH64, EM_ARM, Elf
from es.search.order.annealing import Integers


class SectionReference(NamedTuple):
    """An instruction that leads out of its function."""

    address: int
    target: int
    length: int
    flow: Flow
    is_conditional: bool


@lru_cache(maxsize=1)  # Each model asks about the same image.
def references(elf: Elf) -> tuple[SectionReference, ...]:
    """Those of all functions, in the order of their addresses."""
    decoder, found = Decoder(elf), []
    sizes = {elf.code_offset(s): s.size for s in elf.symbols if s.is_function and s.size}
    for start, size in sorted(sizes.items()):
        for at, after, each in decoder.instructions(start, start + size):
            target = each.target if isinstance(each.target, int) else each.relative_address
            if target is not None and target >= 0 and not 0 <= target - start < size:
                found.append(
                    SectionReference(at, target, after - at, each.flow, each.is_conditional)
                )
    return tuple(found)


def distance_fields(elf: Elf) -> Integers:
    """For each reference that `encoded` can write, the address of its four bytes and its target."""
    decoder, found = Decoder(elf), []
    for each in references(elf) if elf.machine != EM_RISCV else ():
        at = each.address + each.length - 4
        word = int.from_bytes(decoder.read(at, 4), "little") if each.length >= 4 else -1
        found.append((at, each.target, word))
    fields, targets, words = np.array(found, dtype=np.int64).reshape(-1, 3).T
    return np.stack([fields, targets])[:, encoded(elf.machine, words, targets - fields) == words]


def encoded(machine: int, words: Integers, distances: Integers) -> Integers:
    """The words with these distances, each counted from its first byte.

    They are a near branch of Thumb or of AArch64, or the last four bytes of an instruction of x86.
    """
    if machine == EM_AARCH64:
        return words & 0xFC000000 | distances >> 2 & 0x3FFFFFF
    if machine == EM_ARM:
        halves = (distances - 4) >> 1
        return words & 0xF800F800 | halves >> 11 & 0x7FF | (halves & 0x7FF) << 16
    return (distances - 4) & 0xFFFFFFFF
