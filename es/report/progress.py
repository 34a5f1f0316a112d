"""Progress on stderr: a live bar on a terminal, and a line now and then in a log."""

import math
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from es.report.blocks import counted

_LOG_INTERVAL_SECONDS = 15
_SHOW_INTERVAL_SECONDS = 0.1  # A large pool ends thousands of compiles a second.
# The first compiles are the longest, and wait for start-up, so they tell little of the pace.
_SHARE_BEFORE_ESTIMATE = 0.05


class CompileProgress:
    """A count of compiles, shown against whichever limit comes first."""

    def __init__(self, total: int | None = None) -> None:
        self._console = Console(
            stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
        )
        self.start(total)

    def start(self, total: int | None, max_seconds: float | None = None, done: int = 0) -> None:
        """Begins the count again, from `done` compiles and toward these limits."""
        self._total, self._max_seconds = total, max_seconds
        self._done = self._done_at_start = done
        self._status = ""
        self._started = self._logged = time.monotonic()
        self._shown = -math.inf
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task("starting", total=1 if total or max_seconds else None)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def advance(self, _result: object = None) -> None:
        self._done += 1
        if time.monotonic() - self._shown >= _SHOW_INTERVAL_SECONDS:
            self._show()

    def set_status(self, status: str, done: int | None = None) -> None:
        self._status = status
        self._done = self._done if done is None else done
        self._show()

    @property
    def done(self) -> int:
        return self._done

    def set_total(self, total: int) -> None:
        """Corrects a total that is only an estimate."""
        self._total = total
        self._show()

    def say(self, message: str) -> None:
        self._console.print(message)

    def _show(self) -> None:
        now = self._shown = time.monotonic()
        elapsed, made = now - self._started, self._done - self._done_at_start
        estimates = [self._max_seconds - elapsed] if self._max_seconds else []
        if self._total and made > _SHARE_BEFORE_ESTIMATE * (self._total - self._done_at_start):
            estimates.append((self._total - self._done) * elapsed / made)
        left = max(min(estimates, default=0), 0)
        total = self._total and f"{self._done:,} of {max(self._total, self._done):,} compiles"
        parts = [total or counted(self._done, "compile")]
        parts += [f"{_clock_time(int(left))} left"] if estimates else []
        line = ", ".join([*parts, self._status] if self._status else parts)
        self._bar.update(self._task, description=line, completed=elapsed / (elapsed + left + 1e-9))
        if not self._console.is_terminal and now - self._logged >= _LOG_INTERVAL_SECONDS:
            self._logged = now
            self.say(line)


def _clock_time(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{seconds % 60:02}"
