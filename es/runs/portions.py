"""Dividing a step's compiles into jobs, so that a large pool gets few and no slot idles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from es.jobs import MAX_POINTS, MAX_SAMPLES

# A client sends this many jobs a second with ease, so longer jobs would only delay other clients.
_EASY_JOBS_PER_SECOND = 250
_SHORTEST_SHARE = 1 / 12  # Of a slot's work in the step. The slots end about this far apart.


class Piece(NamedTuple):
    """Some of the points of one module."""

    module: int
    start: int
    stop: int


def portions(seconds: Sequence[float], counts: Sequence[int], slots: int) -> Iterator[list[Piece]]:
    """The pieces of each job, for modules of `seconds` a compile that have `counts` points.

    The slowest modules come first, and each wave of jobs takes half of the work that is left, so
    that later and shorter jobs can even out the slots. A small pool gets one compile a job.
    """
    left = sum(each * count for each, count in zip(seconds, counts, strict=True))
    longest, shortest = slots / _EASY_JOBS_PER_SECOND, _SHORTEST_SHARE * left / slots
    pieces: list[Piece] = []
    made, points, room, length = 0, 0, 0.0, 0.0
    for module in sorted(range(len(seconds)), key=seconds.__getitem__, reverse=True):
        start, each = 0, max(seconds[module], 1e-9)
        while start < counts[module]:
            if not pieces:
                if made % slots == 0:
                    length = min(max(left / slots / 2, shortest), longest)
                points, room = 0, length
            count = min(max(round(room / each), 1), counts[module] - start, MAX_POINTS - points)
            pieces.append(Piece(module, start, start + count))
            start, points = start + count, points + count
            left, room = left - count * each, room - count * each
            if room <= each / 2 or points == MAX_POINTS or len(pieces) == MAX_SAMPLES:
                yield pieces
                pieces, made = [], made + 1
    if pieces:
        yield pieces
