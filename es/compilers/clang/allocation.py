"""Answering the register allocator's questions, beside whatever else a compile does."""

import struct
import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from es.compilers.clang.channel import ALLOCATION_ADVISORS, Channel
from es.policy.allocation import (
    EVICTS_NOTHING,
    MASK,
    PRIORITY_SPREAD,
    SLOTS,
    UNIT,
    in_steps,
    priority_of,
)
from es.policy.arithmetic import BoundNetwork, Rows
from es.policy.names import stable_name
from es.policy.policy import EVICTION, Allocator

# The columns that a record of questions has before the features. Each row is one candidate.
# A priority has one candidate, whose slot holds the noise that was drawn, in steps of 1 / UNIT.
RECORD_COLUMNS = ("function", "question", "slot", "chosen")


def function_number(symbol: str) -> int:
    """What stands for a function in a record of questions."""
    return zlib.crc32(stable_name(symbol).encode(errors="replace"))


class AllocationChannels(AbstractContextManager["AllocationChannels"]):
    """A channel for each of one module's allocators, and a thread that answers it.

    Start the compiler with `flags` inside the `with` block, and leave the block once it has ended.
    After an error nobody answers, so `stop_compiler` is called, and leaving raises the error.
    `records` and `sampling_seed` are for the `watched` problem alone.
    """

    def __init__(
        self,
        allocators: Mapping[str, Allocator],
        directory: Path,
        stop_compiler: Callable[[], None],
        watched: str | None = None,
        records: bool = False,
        sampling_seed: int | None = None,
    ) -> None:
        self._stop_compiler, self._stack = stop_compiler, ExitStack()
        self._errors: list[Exception] = []
        self.flags: list[str] = []
        self.answerers: dict[str, AllocationAnswerer] = {}
        for problem, allocator in sorted(allocators.items()):
            for earlier_pipe in directory.glob(f"{problem}.*"):
                earlier_pipe.unlink()
            channel = self._stack.enter_context(Channel(directory / problem))
            extras = (records, sampling_seed) if problem == watched else (False, None)
            answerer = AllocationAnswerer(problem, allocator, channel, *extras)
            thread = threading.Thread(target=self._serve, args=(answerer,), daemon=True)
            thread.start()
            self._stack.callback(thread.join)
            self._stack.callback(channel.hang_up)
            self.flags += ALLOCATION_ADVISORS[problem].flags(str(directory / problem))
            self.answerers[problem] = answerer

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self._errors:
            raise self._errors[0]

    def _serve(self, answerer: "AllocationAnswerer") -> None:
        try:
            answerer.serve()
        except Exception as error:
            self._errors.append(error)
            self._stop_compiler()


class AllocationAnswerer:
    """One allocator's answers on one channel. It counts the questions, and may record them."""

    def __init__(
        self, problem: str, allocator: Allocator, channel: Channel, records: bool, seed: int | None
    ) -> None:
        self._seed = seed  # If set, answers are drawn at random, as PPO needs them.
        self._problem, self._allocator, self._channel = problem, allocator, channel
        self._chosen = next(iter((allocator.choices or {}).values()), {})
        self._records: list[Rows] | None = [] if records else None
        self._network_of, self._noise_of = cache(self._bind), cache(self._noise)
        self._priorities: dict[tuple[BoundNetwork, bytes], bytes] = {}
        self._main: BoundNetwork | None = None
        self.count = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return (*RECORD_COLUMNS, *self._feature_names)

    @property
    def record(self) -> bytes:
        """Rows of `columns`, for the candidates that were not masked."""
        return b"".join(rows.tobytes() for rows in self._records or ())

    def serve(self) -> None:
        answer = self._eviction if self._problem == EVICTION else self._priority
        for record in self._channel.questions():
            self._channel.send(answer(record))
            self.count += 1

    def _eviction(self, record: bytes) -> bytes:
        """LLVM does not check the mask, so only the candidates that it allows are scored."""
        function, rows = self._channel.context, self._rows(record, SLOTS)
        rows[-1, -1] = 1
        slots = np.flatnonzero(rows[:, self._feature_names.index(MASK)])
        scores: np.ndarray = self._network_of(function).scores(rows[slots])
        if self._seed is not None:
            scores = scores + self._noise_of(function).gumbel(size=len(slots))
        slot = int(slots[scores.argmax()])
        self._note(slots, slot, rows[slots])
        return struct.pack("<q", slot)

    def _priority(self, record: bytes) -> bytes:
        network = self._network_of(self._channel.context)
        noise = 0
        if self._seed is not None:
            noise = round(self._noise_of(self._channel.context).normal(0, PRIORITY_SPREAD) * UNIT)
        if self._records is not None:
            self._note(np.array([noise], np.int64), noise, self._rows(record, 1))
        if noise:
            score = network.scores(self._rows(record, 1)) + np.float32(noise / UNIT)
            return priority_of(score).astype("<f4").tobytes()
        if (network, record) not in self._priorities:
            score = network.scores(self._rows(record, 1))
            self._priorities[network, record] = priority_of(score).astype("<f4").tobytes()
        return self._priorities[network, record]

    @property
    def _feature_names(self) -> list[str]:
        return [*(tensor.name for tensor in self._channel.tensors), EVICTS_NOTHING]

    def _rows(self, record: bytes, count: int) -> Rows:
        """A feature of the whole question is repeated in each row."""
        tensors = self._channel.tensors
        whole = np.zeros((count, len(tensors) + 1), np.int64)
        reals = np.zeros(whole.shape, np.float32)
        for column, tensor in enumerate(tensors):
            values = np.frombuffer(record, tensor.dtype, tensor.elements, tensor.start)
            (reals if "f" in tensor.dtype else whole)[:, column] = values
        return whole + in_steps(reals)

    def _note(self, slots: Rows, chosen: int, rows: Rows) -> None:
        if self._records is not None:
            asked = np.tile([function_number(self._channel.context), self.count], (len(slots), 1))
            self._records.append(np.column_stack([asked, slots, slots == chosen, rows]))

    def _bind(self, function: str) -> BoundNetwork:
        network = self._allocator.network
        self._main = self._main or BoundNetwork(network, self._feature_names)
        weights = self._chosen.get(stable_name(function))
        return (
            self._main.with_weights_of(replace(network, weights=weights)) if weights else self._main
        )

    def _noise(self, function: str) -> np.random.Generator:
        """A stream for each function, so that one function's answers do not shift another's."""
        return np.random.default_rng([self._seed or 0, function_number(function)])
