"""An order in which more of RISC-V's calls reach their targets in two bytes.

The linker shortens a call or a jump of four bytes if its target lies within 2 KB. The order is
annealed on a model of those calls.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from es.binaries.code.decoder import EM_RISCV, Decoder
from es.binaries.code.instruction import Flow
from es.binaries.elf import Elf
from es.search.order.annealing import Integers, Opening, starts_of, sweep
from es.search.order.blocks import Layout, runs_of
from es.search.order.references import references

_SAVED_BYTES = 2  # By each short call.
_REACH = 2046
_UNRELAXED_BYTES = 8  # Those of a call as the compiler writes it.
_HAS_COMPRESSED_CODE = 1  # A flag in the file's header.
_HOT, _WARM, _COLD = 2.0, 0.6, 0.15  # Temperatures, in calls.
_SWEEPS, _LEAST_SWEEPS = 50, 4
_MOST_STARTS = 3  # Several short runs find more than one long one.
_MOST_WORK, _WORK_OF_A_STEP = 75_000_000, 2000  # A step's work is this and the number of calls.


class _Ends(NamedTuple):
    """The blocks' sizes, and the offsets of each call's two ends in their blocks."""

    sizes: Integers
    offsets: Integers  # A row for the calls, and one for their targets.


class _Reach(NamedTuple):
    """How far a short call goes in a linker's eyes.

    lld measures again until nothing changes. GNU ld decides once, while later code still has its
    long calls and earlier code has shrunk, so a call backwards looks longer by all that shrinking.
    """

    forwards: int = _REACH
    shrinking: float = 0  # For each byte of code before the call.

    def at(self, address: Integers, is_backwards: NDArray[np.bool_]) -> Integers:
        return self.forwards - (self.shrinking * address * is_backwards).astype(np.int64)

    def holds(self, call: Integers, target: Integers) -> NDArray[np.bool_]:
        return np.abs(call - target) <= self.at(call, target < call)


def has_short_calls(elf: Elf) -> bool:
    (flags,) = struct.unpack_from(f"{elf.order}I", elf.data, 48 if elf.data[4] == 2 else 36)
    return elf.machine == EM_RISCV and bool(flags & _HAS_COMPRESSED_CODE)


class CallModel:
    """The calls between the blocks of a layout. An order is an array of their places in it."""

    def __init__(self, layout: Layout, elf: Elf) -> None:
        self._layout = layout
        starts = np.array([block.address for block in layout])
        end = layout[-1].address + layout[-1].size
        starts = np.append(starts, end)  # One more block stands for all that follows.
        rows = np.array(sorted(_calls(elf)), dtype=np.int64).reshape(-1, 3)
        self._reach = _observed_reach(rows - [starts[0], starts[0], 0], end - layout[0].address)
        blocks = np.maximum(np.searchsorted(starts, rows[:, :2].T, side="right") - 1, 0)
        rows, self._blocks = rows[blocks[0] != blocks[1]], blocks[:, blocks[0] != blocks[1]]
        ends, was_short = rows[:, :2].T, rows[:, 2] == 2
        # How many calls lie before each end and each block. Those between are in its own block.
        self._calls_before = np.searchsorted(ends[0], ends)
        self._first_calls = np.searchsorted(self._blocks[0], np.arange(len(starts) + 1))
        sizes = np.array([*(block.size for block in layout), 0])
        plain = _Ends(sizes, ends - starts[self._blocks])
        self._long = self._shortened(plain, -was_short.astype(np.int64))

    def annealed(self, rng: np.random.Generator) -> tuple[Layout, int]:
        """The best order that was seen, and the bytes that it should save."""
        plain, calls = np.arange(len(self._long.sizes)), self._blocks.shape[1]
        affordable = _MOST_WORK // (_WORK_OF_A_STEP + calls) // len(plain)
        sweeps = min(max(affordable, _LEAST_SWEEPS), _SWEEPS, calls)
        starts = min(max(affordable // _SWEEPS, 1), _MOST_STARTS)
        seen = (each for _ in range(starts) for each in self._cooling(plain, sweeps, rng))
        usual = self._relaxed(plain)[0]
        most, best = max(chain([(usual, plain)], seen), key=itemgetter(0))
        return [self._layout[place] for place in best[:-1]], _SAVED_BYTES * (most - usual)

    def _cooling(
        self, order: Integers, sweeps: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, Integers]]:
        """The short calls and the order after each sweep."""
        runs, (_, ends) = list(runs_of(self._layout)), self._relaxed(order)
        hottest = _COLD + (_HOT - _COLD) * sweeps / _SWEEPS  # A few would not recover from more.
        for temperature in np.geomspace(hottest, _COLD, sweeps):
            order = sweep(order, runs, ends.sizes, partial(self._counts, ends), temperature, rng)
            count, ends = self._relaxed(order)
            yield count, order

        # A score takes other calls' lengths as given, so the last steps are held to an exact count.
        def is_no_worse(tried: Integers) -> bool:
            nonlocal count
            now = self._relaxed(tried)[0]
            count = max(count, now)
            return now == count

        for _ in range(sweeps // 2):
            scores = partial(self._counts, ends)
            order = sweep(order, runs, ends.sizes, scores, _WARM, rng, is_no_worse)
            ends = self._relaxed(order)[1]
            yield count, order

    def _counts(self, ends: _Ends, opening: Opening) -> Integers:
        """The short calls for each gap, but for a constant."""
        starts, gap_behind, addresses, size = opening
        at, gap = starts[self._blocks] + ends.offsets, gap_behind[self._blocks]
        near, far = np.minimum(*gap), np.maximum(*gap)
        # A call between two other blocks is lost if the moved ones push its ends too far apart.
        slack = self._reach.at(at[0], at[1] < at[0]) - np.abs(at[0] - at[1])
        lost = (slack >= 0) & (slack < size) & (near > 0)
        # A call with one end in the moved blocks is short in the gaps around its other end.
        (own,) = np.nonzero((near == 0) & (far > 0))
        calls_out = gap[0, own] == 0
        side = calls_out.astype(np.int64)
        centre, behind = at[side, own] - at[1 - side, own], far[own]
        lowest = centre + size - self._reach.at(centre, ~calls_out)
        highest = centre + self._reach.at(centre, calls_out)
        first = np.minimum(np.searchsorted(addresses, lowest), behind)
        last = np.maximum(np.searchsorted(addresses, highest, side="right"), behind)
        rises = np.bincount(np.concatenate([first, far[lost]]), minlength=len(addresses) + 1)
        falls = np.bincount(np.concatenate([last, near[lost]]), minlength=len(addresses) + 1)
        return np.cumsum(rises - falls)

    def _relaxed(self, order: Integers) -> tuple[int, _Ends]:
        """Shortens calls as the linker does, until no further one comes within reach."""
        ends, count = self._long, -1
        while True:
            starts = np.empty_like(ends.sizes)
            starts[order] = starts_of(ends.sizes[order])[:-1]
            is_short = self._reach.holds(*starts[self._blocks] + ends.offsets).astype(np.int64)
            if is_short.sum() <= count:
                return count, ends
            ends, count = self._shortened(self._long, is_short), int(is_short.sum())

    def _shortened(self, ends: _Ends, is_short: Integers) -> _Ends:
        saved = starts_of(_SAVED_BYTES * is_short)
        before_block = saved[self._first_calls]
        within = saved[self._calls_before] - before_block[self._blocks]
        return _Ends(ends.sizes - np.diff(before_block), ends.offsets - within)


def _observed_reach(calls: Integers, code_bytes: int) -> _Reach:
    """The way of measuring that explains best which of these calls are short."""
    at, target, length = calls.T
    shrinking = int((_UNRELAXED_BYTES - length).sum()) / max(code_bytes, 1)
    once = _Reach(int(_REACH / (1 + shrinking)), shrinking / (1 + shrinking))
    return min(_Reach(), once, key=lambda each: np.sum(each.holds(at, target) != (length == 2)))


def _calls(elf: Elf) -> Iterator[tuple[int, int, int]]:
    """The address, target and length of each call or jump out of a function that can be short."""
    decoder = Decoder(elf)
    for at, target, length, flow, is_conditional in references(elf):
        # Only RV32 has a short call, and only one that returns through `ra`.
        links_ra = int.from_bytes(decoder.read(at, 2), "little") >> 7 & 31 == 1
        is_call = decoder.word_bytes == 4 and links_ra
        if not is_conditional and (length == 2 or flow is Flow.JUMP or is_call):
            yield at, target, length
