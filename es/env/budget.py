"""A limit on an agent's time, which also remembers the best episode that the agent has reached."""

import math
import time
from collections.abc import Sequence


class OutOfTime(BaseException):
    """Stops an agent. It is no `Exception`, so a search that catches failures lets it through."""


class TimeBudget:
    """The time left for one module. An environment shares it with its forks."""

    def __init__(self, module: str, seconds: float) -> None:
        self._module, self._deadline = module, time.monotonic() + seconds
        self._best_total = -math.inf
        self.best_actions: list[int] | None = None

    def require_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise OutOfTime

    def end(self) -> None:
        """Lifts the limit, since a fork may outlive the agent."""
        self._deadline = math.inf

    def note(self, module: str, actions: Sequence[int], total: float) -> None:
        """Takes a result that has been measured. Of equal ones, the first is kept."""
        if module == self._module and total > self._best_total:
            self._best_total, self.best_actions = total, list(actions)
