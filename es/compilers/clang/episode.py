"""One compile whose questions we answer. Jobs and the environments both compile through it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from es.compilers.clang.channel import Advisor, Answerer, Channel
from es.processes.limited import Exit, LimitedProcess

CHANNEL_BASE = "channel"


class Episode(AbstractContextManager["Episode"]):
    """A running compiler and its channel, in a folder of their own.

    Either `serve` all its questions, or `ask` for one and `answer` it until `ask` gives None, and
    then `wait`. Leaving the `with` block ends the compiler.
    """

    def __init__(
        self, command: Sequence[str], advisor: Advisor, directory: Path, cpu_seconds: float
    ) -> None:
        words = [*command, *advisor.flags(CHANNEL_BASE)]
        with ExitStack() as stack:
            self.channel = stack.enter_context(Channel(directory / CHANNEL_BASE))
            process = LimitedProcess(words, directory, cpu_seconds, self.channel.hang_up)
            self.process = stack.enter_context(process)
            self._stack = stack.pop_all()
        self._questions = self.channel.questions()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def serve(self, answerer: Answerer) -> Exit:
        self.channel.serve(answerer)
        return self.wait()

    def ask(self) -> bytes | None:
        """The next question's record, or None once the compiler has ended.

        The time until `answer` does not count against the compiler.
        """
        record = next(self._questions, None)
        self.process.waits_for_us = record is not None
        return record

    def answer(self, value: int) -> None:
        self.process.waits_for_us = False
        self.channel.answer(value)

    def wait(self) -> Exit:
        return self.process.wait()
