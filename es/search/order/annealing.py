"""Annealing an order of blocks.

Each step takes a few neighbouring blocks out, scores every gap at which they could go back in, and
draws a gap by those scores. One such step does the work of many random swaps.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
_LENGTHS = (1, 1, 1, 2, 3, 5, 9)  # The blocks that a step may take out.


class Opening(NamedTuple):
    """An order with some blocks taken out. The first two arrays have an entry for each block."""

    starts: Integers  # For a block that is out, this counts from the first of those.
    gap_behind: Integers  # 0 for a block that is out.
    gaps: Integers  # The address of each.
    size: int  # The bytes that are out.


def sweep(
    order: Integers,
    runs: Sequence[range],
    sizes: Integers,
    scores: Callable[[Opening], NDArray[Any]],
    temperature: float,
    rng: np.random.Generator,
    accepts: Callable[[Integers], bool] = lambda order: True,
) -> Integers:
    """Takes one step from each place in the runs. No block leaves its run."""
    places = [(place, run) for run in runs for place in run]
    lengths = rng.choice(_LENGTHS, len(places)).tolist()
    for turn, length in zip(rng.permutation(len(places)).tolist(), lengths, strict=True):
        place, run = places[turn]
        end = min(place + length, run.stop)
        moved, rest = order[place:end], np.concatenate([order[:place], order[end:]])
        moved = moved[::-1] if rng.random() < 0.5 else moved
        scored = scores(_opening(moved, rest, sizes))[run.start : run.stop - len(moved) + 1]
        at = run.start + int(np.argmax(scored + rng.gumbel(0, temperature, len(scored))))
        tried = np.concatenate([rest[:at], moved, rest[at:]])
        order = tried if accepts(tried) else order
    return order


def starts_of(sizes: Integers) -> Integers:
    """Where each begins if they follow one another, and where the last ends."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def _opening(moved: Integers, rest: Integers, sizes: Integers) -> Opening:
    starts, gap_behind = np.zeros((2, len(sizes)), dtype=np.int64)
    gaps, within = starts_of(sizes[rest]), starts_of(sizes[moved])
    starts[rest], starts[moved] = gaps[:-1], within[:-1]
    gap_behind[rest] = np.arange(1, len(gaps))
    return Opening(starts, gap_behind, gaps, int(within[-1]))
