"""How many more builds a budget allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from es.project.project import Project
from es.runs.budget import Budget


@dataclass
class Meter:
    """Counts a project's compiles and time against a budget.

    A trial compiles only the modules that add to the image, and a whole build every tunable one.
    """

    project: Project
    budget: Budget
    reserved_builds: int = 0  # Whole builds that are set aside for the end of the run.
    clock: Callable[[], float] = time.monotonic
    _earlier_compiles: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._started = self.clock()

    def resume_at(self, compiles: int) -> None:
        """Counts on from a checkpoint. Rebuilding its state took time, but is not counted."""
        self._earlier_compiles += compiles - self.project.runner.compiles
        self.project.runner.compiles = compiles

    def allows(self, builds: int, whole: bool = False) -> bool:
        limit = self.budget.max_seconds
        in_time = limit is None or self._seconds_after(self._compiles(builds, whole)) <= limit
        return in_time and self.has_room(builds, whole)

    def has_room(self, builds: int, whole: bool = False) -> bool:
        """Ignores the clock, since the build that ends a round is worth a late finish."""
        limit, made = self.budget.max_compiles, self.project.runner.compiles
        return limit is None or made + self._compiles(builds, whole) <= limit

    def affordable_builds(self) -> int:
        """The whole builds that the whole run can take, at its pace so far."""
        compiles = self.budget.max_compiles
        if compiles is None:
            pace = self._seconds_after(1) - self._seconds_after(0)
            compiles = int((self.budget.max_seconds or 0) / max(pace, 1e-6))
        return compiles // max(len(self.project.tunable_modules), 1)

    def _compiles(self, builds: int, whole: bool) -> int:
        every, needed = self.project.tunable_modules, self.project.contributing_modules
        return builds * len(every if whole else needed) + self.reserved_builds * len(every)

    def _seconds_after(self, compiles: int) -> float:
        made = self.project.runner.compiles - self._earlier_compiles
        return (self.clock() - self._started) * (1 + compiles / max(made, 1))
