"""The folder and the processes of one environment, none of which outlives it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from es.compilers.clang.channel import Advisor
from es.compilers.clang.episode import Episode
from es.errors import EsError
from es.jobs import FailureKind
from es.processes.limited import Exit, LimitedProcess
from es.processes.watchdog import watched_workplace


class StepError(EsError):
    """A compile or a measurement that failed. It ends the episode, not the program."""


class Workbench:
    """A temporary folder in which an environment runs its tools, with at most one open episode.

    Everything goes when it is closed or collected, and also if this process is killed.
    """

    def __init__(self, cpu_seconds: float) -> None:
        self._cpu_seconds, self._episode = cpu_seconds, ExitStack()
        self._groups: set[int] = set()
        stack = ExitStack()
        self.folder, self._watch = stack.enter_context(watched_workplace("es-env-"))
        stack.push(self._episode)
        self.close = weakref.finalize(self, _close_in_owner, stack, os.getpid())

    def run(self, command: Sequence[str]) -> None:
        """Runs a tool in the folder, and raises StepError if it fails."""
        with LimitedProcess(command, self.folder, self._cpu_seconds) as process:
            self._watch([*self._groups, process.pid])
            try:
                self.require_success(process.wait())
            finally:
                self._watch(self._groups)

    def begin_episode(self, command: Sequence[str], advisor: Advisor) -> tuple[Episode, Path]:
        """Ends the open episode, and starts another in a folder of its own."""
        self.end_episode()
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        self._episode.callback(shutil.rmtree, folder, ignore_errors=True)
        episode = self._episode.enter_context(Episode(command, advisor, folder, self._cpu_seconds))
        self._groups = {episode.process.pid}
        self._watch(self._groups)
        return episode, folder

    def end_episode(self) -> None:
        self._episode.close()
        self._groups = set()
        self._watch(self._groups)

    def require_success(self, ended: Exit) -> None:
        if ended.failure and ended.failure.kind is FailureKind.TIMEOUT:
            cause = f"The compiler hung, or passed its limit of {self._cpu_seconds:g} CPU seconds."
            raise StepError(cause, "If the module needs longer, raise cpu_seconds.")
        if ended.failure:
            raise StepError(ended.failure.message)


def _close_in_owner(stack: ExitStack, owner: int) -> None:
    """A forked copy, as in a vector environment, must leave the original's processes alone."""
    if os.getpid() == owner:
        stack.close()
    else:
        _INHERITED.append(stack)


_INHERITED: list[ExitStack] = []  # Kept, since collecting one would unwind it.
