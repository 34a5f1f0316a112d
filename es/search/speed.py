"""Bounding what a smaller build may cost in run time."""

from dataclasses import dataclass, field
from pathlib import Path

from es.errors import InputError
from es.project.project import Project
from es.project.user_commands import UserCommand

_TIMINGS = 3  # Noise only ever adds time, so the least of a few counts.


@dataclass
class SpeedLimit:
    """The user's --time_command, and any cap on the percent by which its number may grow."""

    command: UserCommand
    max_slowdown: float | None = None
    _plain: float = field(default=0.0, init=False)

    def calibrate(self, plain: Project) -> None:
        if not plain.baseline.fits:
            cause = "--time_command cannot time the plain build, since it overflows its memory."
            raise InputError(cause, "Leave the flag out until the image fits.")
        with plain.linker.linked(plain.baseline.link) as image:
            shipped = plain.linker.shipped(image.path)
            self._plain = min(self.command.printed_time(shipped) for _ in range(_TIMINGS))
        if not self._plain:
            raise InputError("--time_command printed 0 for the plain build.", "Time more work.")

    def slowdown(self, image: Path, enough: float = 0.0) -> float:
        """The share by which the image is slower. It stops timing once that is down to `enough`."""
        least = float("inf")
        for _ in range(_TIMINGS):
            least = min(least, self.command.printed_time(image) / self._plain - 1)
            if least <= enough:
                break
        return least

    def failure(self, image: Path) -> str | None:
        if self.max_slowdown is None:
            return None
        try:
            share = self.slowdown(image, self.max_slowdown / 100)
        except InputError as error:  # The plain build passed, so this build is at fault.
            return error.cause
        if share <= self.max_slowdown / 100:
            return None
        return f"The program is {share:.1%} slower, past --max_slowdown {self.max_slowdown:g}."
