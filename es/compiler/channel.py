"""Clang's interactive inlining channel: questions on one named pipe, answers on another."""

import json
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

# Given the features' names in the compiler's order, returns the function that answers a record.
Answerer = Callable[[Sequence[str]], Callable[[bytes], bool]]

_ANSWERS = ((0).to_bytes(8, "little"), (1).to_bytes(8, "little"))
_TYPE_BYTES = {"int64_t": 8, "uint64_t": 8, "double": 8, "int32_t": 4, "uint32_t": 4, "float": 4}


class ChannelError(Exception):
    """Data from the compiler that does not follow the channel's protocol."""


def channel_flags(base: str) -> list[str]:
    """The flags that make clang ask its questions on the pipes BASE.out and BASE.in."""
    return [
        *("-mllvm", "-enable-ml-inliner=release"),
        *("-mllvm", f"-inliner-interactive-channel-base={base}"),
    ]


class Channel(AbstractContextManager["Channel"]):
    """The pair of named pipes over which one compiler asks which calls to inline.

    Start the compiler with `channel_flags(base)`, call `serve`, and call `hang_up` when it exits. A
    compiler may never open the pipes (it does not at -O0), so no open here may block.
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
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._questions.close()
        os.close(self._answers)

    def hang_up(self) -> None:
        """Lets `serve` return once the compiler is gone. Safe from any thread."""
        with self._lock:
            if self._keep_open is not None:
                os.close(self._keep_open)
                self._keep_open = None

    def serve(self, answerer: Answerer) -> int:
        """Answers until the compiler is gone, and returns the number of answers."""
        readline, read, answers = self._questions.readline, self._questions.read, self._answers
        answer, size, count = None, 0, 0
        while (line := readline()).endswith(b"\n"):
            if answer and line.startswith(b'{"observation"'):
                record = read(size + 1)
                if len(record) <= size:
                    break
                os.write(answers, _ANSWERS[answer(record[:size])])
                count += 1
            elif not line.startswith(b'{"context"'):
                size, answer = _bind(line, answerer)
        return count


def _bind(header: bytes, answerer: Answerer) -> tuple[int, Callable[[bytes], bool]]:
    """The size of a record, and its answerer. Tensors other than one int64 are left out."""
    size, starts = 0, {}
    try:
        for tensor in json.loads(header)["features"]:
            elements = math.prod(tensor["shape"])
            if tensor["type"] == "int64_t" and elements == 1:
                starts[tensor["name"]] = size
            size += elements * _TYPE_BYTES[tensor["type"]]
    except (KeyError, TypeError, ValueError):
        raise ChannelError(f"unexpected data on the inlining channel: {header[:80]!r}") from None
    answer = answerer(list(starts))
    if size == 8 * len(starts):
        return size, answer
    return size, lambda record: answer(b"".join(record[at : at + 8] for at in starts.values()))
