"""How many more compiles a run may ask for."""

import time
from dataclasses import dataclass, field

from es.runs.runner import JobRunner


@dataclass
class Budget:
    runner: JobRunner
    max_compiles: int | None = None
    max_seconds: float | None = None
    reserved: int = 0  # Compiles set aside for the end of the run.
    _started: float = field(default_factory=time.monotonic)
    _made: int = 0  # Compiles that the runner counts but an earlier process made, less its repeats.

    def resume_at(self, compiles: int) -> None:
        """Counts on from a checkpoint. Rebuilding its state took time, but is not counted."""
        self._made += compiles - self.runner.compiles
        self.runner.compiles = compiles

    def allows(self, compiles: int) -> bool:
        seconds = self._seconds_after(compiles + self.reserved)
        return self.has_room(compiles) and (self.max_seconds is None or seconds <= self.max_seconds)

    def has_room(self, compiles: int) -> bool:
        """Whatever the clock says: the build that ends a round is worth a late finish."""
        wanted = self.runner.compiles + compiles + self.reserved
        return self.max_compiles is None or wanted <= self.max_compiles

    def affordable(self) -> float:
        """The compiles that the whole run can take, at its pace so far."""
        if self.max_compiles is not None:
            return self.max_compiles
        pace = self._seconds_after(1) - self._seconds_after(0)
        return (self.max_seconds or 0) / max(pace, 1e-6)

    def _seconds_after(self, compiles: int) -> float:
        elapsed = time.monotonic() - self._started
        return elapsed * (1 + compiles / max(self.runner.compiles - self._made, 1))
