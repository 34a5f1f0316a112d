"""A model of what a compressor gains when two blocks lie close, and an order that follows it.

A repeat and a call both hold a distance, and each doubling of that takes about one more bit.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from es.search.order.annealing import Integers, Opening, sweep

Floats = NDArray[np.float64]
_REPEAT_BYTES = 3
_CALL_WEIGHT = 2  # In repeats.
_UNIT = 64  # Weights are whole multiples of its inverse, so they add up alike on every machine.
_PARTNERS = 25  # The model keeps so many for each block.
_HOT, _COLD = 3.0, 0.2  # Temperatures, in bits.


def likeness(contents: Sequence[bytes], calls: Integers) -> Floats:
    """For each pair of blocks, the distances that may span it. `calls` has a row for each end."""
    pieces = [_pieces(each) for each in contents]
    blocks = np.repeat(np.arange(len(contents)), list(map(len, pieces)))
    _, piece, holders = np.unique(np.concatenate(pieces), return_inverse=True, return_counts=True)
    is_shared = holders > 1
    holds = np.zeros((len(contents), is_shared.sum()))
    holds[blocks[is_shared[piece]], (np.cumsum(is_shared) - 1)[piece[is_shared[piece]]]] = 1
    # Any of the other holders may be the one that a repeat refers to.
    weights = (holds * np.ceil(_UNIT / (holders[is_shared] - 1))) @ holds.T / _UNIT
    np.add.at(weights, (calls.ravel(), calls[::-1].ravel()), _CALL_WEIGHT)
    np.fill_diagonal(weights, 0)
    return weights


def clustered(weights: Floats, sizes: Integers, sweeps: int, rng: np.random.Generator) -> Integers:
    """An order of the blocks in which the weighted distances take few bits."""
    is_strong = (weights > 0) & (weights >= np.sort(weights)[:, -min(_PARTNERS, len(sizes)), None])
    pairs = np.array(np.nonzero(np.triu(is_strong | is_strong.T)))
    weight = weights[pairs[0], pairs[1]]

    def saved_bits(opening: Opening) -> Floats:
        at, gap = (opening.starts + sizes / 2)[pairs], opening.gap_behind[pairs]
        near, far, count = np.minimum(*gap), np.maximum(*gap), len(opening.gaps)
        # The moved blocks push apart each pair that lies on both sides of the gap.
        distance = np.abs(at[0] - at[1])[near > 0]
        bits = weight[near > 0] * np.log2(1 + opening.size / distance)
        ends, begins = (np.bincount(each[near > 0], bits, count) for each in (far, near))
        (own,) = np.nonzero((near == 0) & (far > 0))
        side = (gap[0, own] == 0).astype(np.int64)
        is_before = np.arange(count) < far[own, None]
        spans = (
            (at[side, own] - at[1 - side, own])[:, None] - opening.gaps + opening.size * is_before
        )
        own_bits: Floats = (weight[own, None] * np.log2(np.abs(spans))).sum(axis=0)
        return np.cumsum(ends - begins) - own_bits

    order = np.arange(len(sizes))
    for temperature in np.geomspace(_HOT, _COLD, sweeps):
        order = sweep(order, [range(len(sizes))], sizes, saved_bits, temperature, rng)
    return order


def _pieces(content: bytes) -> Integers:
    """The short strings in it, as numbers."""
    data, count = (
        np.frombuffer(content, np.uint8).astype(np.int64),
        len(content) - _REPEAT_BYTES + 1,
    )
    shifted = [data[at : at + max(count, 0)] << 8 * at for at in range(_REPEAT_BYTES)]
    return np.unique(np.sum(shifted, axis=0))
