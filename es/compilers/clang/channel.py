"""Clang's interactive channels: questions on one named pipe, answers on another."""

import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

# Given the features' names in the compiler's order, returns the function that answers a record.
Answerer = Callable[[Sequence[str]], Callable[[bytes], bool]]

_ANSWERS = ((0).to_bytes(8, "little"), (1).to_bytes(8, "little"))
_HUNG_UP = b"hung up\n"
# LLVM's element types, in NumPy's spelling, which ends with the number of bytes.
_TYPES = {
    "int64_t": "<i8",
    "uint64_t": "<u8",
    "double": "<f8",
    "int32_t": "<i4",
    "uint32_t": "<u4",
    "float": "<f4",
}


class ChannelError(Exception):
    """Data from the compiler that does not follow the channel's protocol."""


class Advisor(NamedTuple):
    """A part of LLVM that can ask its questions over a channel."""

    switch: str
    channel_option: str

    def flags(self, base: str) -> list[str]:
        """The flags that make it ask on the pipes BASE.out and BASE.in."""
        return ["-mllvm", self.switch, "-mllvm", f"{self.channel_option}={base}"]


INLINER = Advisor("-enable-ml-inliner=release", "-inliner-interactive-channel-base")
EVICTOR = Advisor("-regalloc-enable-advisor=release", "-regalloc-evict-interactive-channel-base")
PRIORITISER = Advisor(
    "-regalloc-enable-priority-advisor=release", "-regalloc-priority-interactive-channel-base"
)
ALLOCATION_ADVISORS = {"eviction": EVICTOR, "priority": PRIORITISER}  # By their problem.


class Tensor(NamedTuple):
    """One feature of a question, and its place in the question's record."""

    name: str
    dtype: str
    elements: int
    start: int

    @property
    def end(self) -> int:
        return self.start + self.elements * int(self.dtype[-1])


class Channel(AbstractContextManager["Channel"]):
    """The pair of named pipes over which one compiler asks its questions.

    Start the compiler with an `Advisor`'s flags, and call `hang_up` when it exits. Then either
    `serve` it, or `answer` each of its `questions`. A compiler may never open the pipes (it does
    not at -O0), so no open here may block.
    """

    def __init__(self, base: Path) -> None:
        answers, questions = f"{base}.in", f"{base}.out"
        os.mkfifo(answers, 0o600)
        os.mkfifo(questions, 0o600)
        self._answers = os.open(answers, os.O_RDWR)
        reader = os.open(questions, os.O_RDONLY | os.O_NONBLOCK)
        # While this end is open, a read waits for the compiler rather than ending.
        self._keep_open: int | None = os.open(questions, os.O_WRONLY)
        os.set_blocking(reader, True)
        self._questions = os.fdopen(reader, "rb")
        self._lock, self._hung_up = threading.Lock(), False
        self.tensors: Sequence[Tensor] = ()
        self.context = ""  # The function that the register allocator is asking about.

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._questions.close()
        os.close(self._answers)

    def hang_up(self) -> None:
        """Lets `questions` end once the compiler is gone. Safe from any thread."""
        with self._lock:
            self._hung_up = True
            if self._keep_open is not None:
                # Closing is not enough where a forked copy of this process holds the pipe too.
                os.set_blocking(self._keep_open, False)
                with suppress(OSError):
                    os.write(self._keep_open, _HUNG_UP)
                os.close(self._keep_open)
                self._keep_open = None

    def questions(self, on_header: Callable[[], None] = lambda: None) -> Iterator[bytes]:
        """Each question's record, which holds `tensors`. Answer one before taking the next."""
        readline, read, size = self._questions.readline, self._questions.read, 0
        while (line := readline()).endswith(b"\n") and not line.endswith(_HUNG_UP):
            if size and line.startswith(b'{"observation"'):
                record = read(size + 1)
                if len(record) <= size or self._hung_up:
                    return  # The record may end in part of `_HUNG_UP`, and nobody awaits an answer.
                yield record[:size]
            else:
                size = self._take_in(line, on_header)

    def answer(self, value: int) -> None:
        self.send(value.to_bytes(8, "little"))

    def send(self, answer: bytes) -> None:
        os.write(self._answers, answer)

    def serve(self, answerer: Answerer) -> int:
        """Answers the inliner until the compiler is gone, and returns the number of answers."""
        answer: Callable[[bytes], bool] = bool
        count, write, answers = 0, os.write, self._answers

        def bind() -> None:
            nonlocal answer
            answer = _of_scalars(answerer, self.tensors)

        for record in self.questions(bind):
            write(answers, _ANSWERS[answer(record)])
            count += 1
        return count

    def _take_in(self, line: bytes, on_header: Callable[[], None]) -> int:
        """Reads a header or a context, and returns the size of a record."""
        try:
            message = json.loads(line.decode(errors="replace"))
            if is_header := "context" not in message:
                self.tensors = _tensors(message["features"])
            else:
                self.context = message["context"]
        except (KeyError, TypeError, ValueError):
            raise ChannelError(
                f"unexpected data on the compiler's channel: {line[:80]!r}"
            ) from None
        if is_header:
            on_header()
        return self.tensors[-1].end if self.tensors else 0


def _tensors(features: Sequence[dict]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for each in features:
        start = tensors[-1].end if tensors else 0
        tensors.append(Tensor(each["name"], _TYPES[each["type"]], math.prod(each["shape"]), start))
    return tensors


def _of_scalars(answerer: Answerer, tensors: Sequence[Tensor]) -> Callable[[bytes], bool]:
    """The answerer, bound to these tensors. Those other than one int64 are left out."""
    scalars = [each for each in tensors if (each.dtype, each.elements) == ("<i8", 1)]
    answer = answerer([each.name for each in scalars])
    if len(scalars) == len(tensors):
        return answer
    return lambda record: answer(b"".join(record[each.start : each.end] for each in scalars))
