"""The emulated address space: the image, and the made-up heap, stacks and functions around it."""

from __future__ import annotations

import itertools
import mmap
import random
from collections.abc import Iterator
from typing import NamedTuple

from es.errors import InputError
from es.safety.execution.image import LoadedImage

PAGE = 4096
OBJECT_BYTES = 16 << 10  # The room that each made-up pointer has to itself.
OBJECTS = 1024
MADE_UP_FUNCTIONS = 64
STACK_FILLINGS = (b"\xa5", b"\x5a")
_MIB = 1 << 20
# Every made-up address is below 2 GiB, so that it is also a sound value for an `int`.
_BASES = (0x7100_0000, 0x3100_0000, 0x1900_0000)
_PATTERN = random.Random(0).randbytes(16 * PAGE)


class Fault(Exception):
    """A run cannot go on. The message finishes the sentence "The function ..."."""


class AddressMap:
    """Where the made-up things lie. The two images of a comparison share one layout."""

    def __init__(self, plain: LoadedImage) -> None:
        base = next((base for base in _BASES if _is_free(plain, base)), None)
        if base is None:
            raise InputError("The image leaves no room in its address space for made-up inputs.")
        self.whole = range(base, base + 35 * _MIB)
        self.heap = range(base, base + 17 * _MIB)  # Its last MiB holds imported variables.
        self.allocations = range(base + 18 * _MIB, base + 30 * _MIB)
        self.stacks = tuple(range(base + n * _MIB, base + (n + 1) * _MIB) for n in (30, 31))
        self.thread_data = range(base + 32 * _MIB, base + 33 * _MIB)
        self.calls = range(base + 33 * _MIB, base + 34 * _MIB)
        self.device_window = range(base + 34 * _MIB, base + 34 * _MIB + 64 * PAGE)
        self.return_address = self.calls.start + 8  # On RISC-V, Unicorn reads the word before.
        self.stack_tops = (self.stacks[0].stop - 0x800, self.stacks[1].stop - 0x1950)
        self._imports = {each.name: 0 for each in plain.imports}
        self._imports = {name: number for number, name in enumerate(sorted(self._imports))}

    def pointer(self, number: int) -> int:
        return self.heap.start + number % OBJECTS * OBJECT_BYTES + PAGE

    def object_at(self, address: int) -> int:
        return (address - self.heap.start) // OBJECT_BYTES

    def function(self, number: int) -> int:
        return self.calls.start + 16 * (1 + number % MADE_UP_FUNCTIONS)

    def imported(self, name: str, is_data: bool) -> int:
        number = self._imports.setdefault(name, len(self._imports))
        if is_data:
            return self.heap.stop - _MIB + number % 2048 * 512
        return self.calls.start + 16 * (1 + MADE_UP_FUNCTIONS + number)

    def on_stack(self, address: int) -> bool:
        return self.stacks[0].start <= address < self.stacks[1].stop


def _is_free(image: LoadedImage, base: int) -> bool:
    return all(each.end <= base or each.start >= base + 35 * _MIB for each in image.segments)


class Region(NamedTuple):
    """Memory that is mapped into the emulator in one piece."""

    start: int
    content: mmap.mmap
    executable: bool


class Page(NamedTuple):
    """A page of a region, with its permissions."""

    content: mmap.mmap
    offset: int
    writable: bool
    executable: bool


class Memory:
    """Memory that notes each page before it changes, so that a run costs only what it touches."""

    def __init__(self, image: LoadedImage, layout: AddressMap) -> None:
        if not _is_free(image, layout.whole.start):
            raise InputError(
                "The two images lie at such different addresses that they cannot be compared."
            )
        self._image, self._layout = image, layout
        self._pages: dict[int, Page] = {}
        self._originals: dict[int, bytes] = {}
        self.regions = [
            *self._image_regions(),
            _region(layout.heap.start, layout.calls.start, False),
            _region(layout.calls.start, layout.calls.stop, True),
        ]
        for segment in image.segments:
            self._load(segment.start, segment.content)
        target = image.target
        words = image.pointers | {
            each.slot: (layout.imported(each.name, each.is_data) + each.addend)
            | (0 if each.is_data else target.code_bit)
            for each in image.imports
        }
        thread_pointer = layout.thread_data.start + len(layout.thread_data) // 2
        for slot, value in (words | {thread_pointer: thread_pointer}).items():
            self._load(slot, (value & target.mask).to_bytes(target.word, "little"))
        # System calls end a run, and no run may read a clock or a source of random numbers.
        for trap in image.traps:
            self._load(trap.address, target.undefined)

    def _image_regions(self) -> Iterator[Region]:
        spans: list[tuple[int, int, bool]] = []
        for segment in sorted(self._image.segments):
            start, end = segment.start & -PAGE, -(-segment.end & -PAGE)
            if spans and start < spans[-1][1]:
                first, last, executable = spans.pop()
                spans.append((first, max(last, end), executable or segment.executable))
            else:
                spans.append((start, end, segment.executable))
        return (_region(*span) for span in spans)

    def _region_at(self, address: int) -> Region | None:
        return next((r for r in self.regions if 0 <= address - r.start < len(r.content)), None)

    def _load(self, address: int, content: bytes) -> None:
        if region := self._region_at(address):
            offset = address - region.start
            content = content[: len(region.content) - offset]
            region.content[offset : offset + len(content)] = content

    def page(self, start: int) -> Page | None:
        """The page at this address, or None if nothing lies there."""
        return self._pages.get(start) or self._open(start)

    def _open(self, start: int) -> Page | None:
        region, layout = self._region_at(start), self._layout
        if region is None:
            return None
        writable, executable = start not in layout.calls, start in layout.calls
        if start not in layout.whole:
            sharing = [s for s in self._image.segments if s.start < start + PAGE and start < s.end]
            writable = any(segment.writable for segment in sharing)
            executable = any(segment.executable for segment in sharing)
        elif executable:
            undefined = self._image.target.undefined
            self._load(start, undefined * (PAGE // len(undefined)))
        elif layout.on_stack(start):
            self._load(start, STACK_FILLINGS[start in layout.stacks[1]] * PAGE)
        elif start not in layout.thread_data:
            shift = start // PAGE * 1237 % (len(_PATTERN) - PAGE)
            self._load(start, _PATTERN[shift : shift + PAGE])
        page = self._pages[start] = Page(region.content, start - region.start, writable, executable)
        return page

    def note_change(self, start: int, page: Page) -> None:
        if start not in self._originals:
            self._originals[start] = page.content[page.offset : page.offset + PAGE]

    def read(self, address: int, size: int) -> bytes:
        start = address & -PAGE
        page = self.page(start)
        if page is None:
            raise Fault(f"reads from {address:#x}, where nothing lies")
        if address + size > start + PAGE:
            cuts = [address, *range(start + PAGE, address + size, PAGE), address + size]
            return b"".join(self.read(a, b - a) for a, b in itertools.pairwise(cuts))
        offset = page.offset + address - start
        return page.content[offset : offset + size]

    def write(self, address: int, content: bytes) -> None:
        while content:
            start = address & -PAGE
            page = self.page(start)
            if page is None or not page.writable:
                raise Fault(f"writes to {address:#x}, which cannot be written")
            self.note_change(start, page)
            room, offset = start + PAGE - address, page.offset + address - start
            part, content = content[:room], content[room:]
            page.content[offset : offset + len(part)] = part
            address += room

    def is_untouched(self, address: int, size: int) -> bool:
        """Tells whether these bytes are still what they were before the run."""
        original, offset = self._originals.get(address & -PAGE), address % PAGE
        return original is None or original[offset : offset + size] == self.read(address, size)

    def undo(self) -> dict[int, bytes]:
        """Puts back what was there before the run, and returns the pages that the run changed."""
        changed = {}
        for start, original in self._originals.items():
            content, offset, _, _ = self._pages[start]
            if not self._layout.stacks[0].start <= start < self._layout.calls.start:
                changed[start] = content[offset : offset + PAGE]
            content[offset : offset + PAGE] = original
        self._originals = {}
        return changed


def _region(start: int, end: int, executable: bool) -> Region:
    return Region(start, mmap.mmap(-1, end - start, flags=mmap.MAP_PRIVATE), executable)
