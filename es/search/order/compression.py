"""An order in which the image compresses better.

The layout is cut into stretches as long as deflate's window. Each is annealed on a model. Then its
blocks are moved beside others that they resemble or call, and a move stays if zlib makes no more of
the very bytes that the link would write.
"""

import zlib
from collections.abc import Iterator

import numpy as np

from es.binaries.code.decoder import Decoder
from es.binaries.elf import Elf
from es.search.order.annealing import Integers
from es.search.order.blocks import Layout, runs_of
from es.search.order.likeness import Floats, clustered, likeness
from es.search.order.references import distance_fields, encoded, references

_WINDOW = 32 << 10
_LEAST_BLOCK_BYTES = 64  # Each counts as so many, which bounds the blocks of a stretch.
_MOST_WORK = 160 << 20  # The bytes to compress for one layout.
_STEPS_PER_BLOCK = 80
_SWEEPS, _LEAST_SWEEPS, _MOST_MODEL_STEPS = 20, 4, 15_000
_LENGTHS = (1, 1, 2, 3)  # The blocks that a move may take.


def compressible(layout: Layout, elf: Elf, rng: np.random.Generator) -> Layout:
    image, order = _Image(layout, elf), np.arange(len(layout))
    sweeps = min(max(_MOST_MODEL_STEPS // len(layout), _LEAST_SWEEPS), _SWEEPS)
    moves = _MOST_WORK // max(int(image.sizes.sum()), 1)
    for places in _stretches(layout, image.sizes):
        stretch, first = _Stretch(image, order, places), places.start
        is_inside = np.isin(image.calls, places).all(axis=0)
        weights = likeness(image.contents[first : places.stop], image.calls[:, is_inside] - first)
        modelled = clustered(weights, image.sizes[first : places.stop], sweeps, rng)
        start = min(np.arange(len(places)), modelled, key=stretch.compressed_size)
        order[first : places.stop] = first + _climbed(stretch, start, weights, moves, rng)
    return [layout[place] for place in order.tolist()]


class _Image:
    """The bytes of a layout's blocks, each of which is named by its place in the layout."""

    def __init__(self, layout: Layout, elf: Elf) -> None:
        decoder, self.machine = Decoder(elf), elf.machine
        self.contents = [decoder.read(b.address, b.size).ljust(b.size, b"\0") for b in layout]
        self.sizes = np.array([block.size for block in layout])
        self._alignments = [block.alignment for block in layout]
        # The last start is that of all addresses outside the layout, which stay where they are.
        self.starts = np.array([*(block.address for block in layout), 0])
        ends = self.starts[:-1] + self.sizes
        gaps = ends[:-1][ends[:-1] < self.starts[1:-1]]
        self._filling = decoder.read(int(gaps[0]), 1) if gaps.size else b"\0"

        def blocks_at(addresses: Integers) -> Integers:
            blocks = np.searchsorted(self.starts[:-1], addresses, side="right") - 1
            return np.where(addresses < ends[-1], blocks, -1)

        # Each of these has a row for the references, and one for their targets.
        self.calls = blocks_at(np.array([each[:2] for each in references(elf)]).reshape(-1, 2).T)
        self.field_blocks = blocks_at(fields := distance_fields(elf))
        self.field_offsets = fields - self.starts[self.field_blocks]

    def laid_out(self, blocks: Integers, starts: Integers, start: int) -> bytearray:
        """The bytes of these blocks from an address on. It notes their addresses in `starts`."""
        data = bytearray()
        for block in blocks.tolist():
            data += self._filling * (-(start + len(data)) % self._alignments[block])
            starts[block] = start + len(data)
            data += self.contents[block]
        return data


class _Stretch:
    """Some neighbouring blocks in any order, while all others stay as `order` has them."""

    def __init__(self, image: _Image, order: Integers, places: range) -> None:
        self._image, self._first, self._starts = image, places.start, image.starts.copy()
        earlier = image.laid_out(order[: places.start], self._starts, int(image.starts[0]))
        self._start = int(image.starts[0]) + len(earlier)
        self._compressor = zlib.compressobj(9, zdict=bytes(earlier[-_WINDOW:]))
        is_own = np.isin(image.field_blocks[0], places)
        self._blocks, self._offsets = image.field_blocks[:, is_own], image.field_offsets[:, is_own]

    def compressed_size(self, order: Integers) -> int:
        """`order` counts from the stretch's first block."""
        image, start = self._image, self._start
        data = np.frombuffer(image.laid_out(self._first + order, self._starts, start), np.uint8)
        at, targets = self._starts[self._blocks] + self._offsets
        fields = (at - start)[:, None] + np.arange(4)
        words = data[fields].view("<u4")[:, 0].astype(np.int64)
        words = encoded(image.machine, words, targets - at)
        data[fields] = words.astype("<u4")[:, None].view(np.uint8)
        compressor = self._compressor.copy()
        return len(compressor.compress(data.data)) + len(compressor.flush())


def _stretches(layout: Layout, sizes: Integers) -> Iterator[range]:
    for run in runs_of(layout):
        ends = np.cumsum(np.maximum(sizes[run.start : run.stop], _LEAST_BLOCK_BYTES))
        bounds = np.linspace(0, ends[-1], max(round(ends[-1] / _WINDOW), 1) + 1)
        cuts = run.start + np.searchsorted(ends, bounds, side="right")
        yield from (part for part in map(range, cuts, cuts[1:]) if len(part) > 1)


def _climbed(
    stretch: _Stretch, order: Integers, weights: Floats, most_moves: int, rng: np.random.Generator
) -> Integers:
    size, count = stretch.compressed_size(order), len(order)
    chances = np.cumsum(weights + 1 / count, axis=1)
    for _ in range(min(most_moves, _STEPS_PER_BLOCK * count, 2 * count**2)):
        place = rng.integers(count)
        taken = slice(place, place + _LENGTHS[rng.integers(len(_LENGTHS))])
        moved, rest = order[taken], np.delete(order, taken)
        partner = np.searchsorted(chances[moved[0]], rng.random() * chances[moved[0], -1])
        for at in np.nonzero(rest == partner)[0] + rng.integers(2):
            tried = np.concatenate([rest[:at], moved, rest[at:]])
            if at != place and (now := stretch.compressed_size(tried)) <= size:
                order, size = tried, now
    return order
