"""A window of trials in flight, which keeps the pool at work while a pass waits for its builds.

Trials are started and learnt from in one fixed order, however long each takes. So the result of a
run does not depend on its pool.
"""

from collections import deque
from collections.abc import Callable
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import TypeVar

from es.project.build import Build
from es.project.project import Project
from es.search.passes import FailedBuild, Scout, Scouted, Trial, View

Outcome = TypeVar("Outcome")

_STEPS = 8  # A wide window is refilled in so many steps, since each costs a fit of the model.
_SPARE_BUILDS = 6  # Scouts leave these for the pass that they work beside.
# Emptying a wide window and filling it again idles many slots, so it lasts for so many batches.
_WIDE_BATCH, _LASTING_BATCHES = 16, 8


class Window:
    """The scout's trials between two checkpoints. `prepared` gives the work that builds one."""

    def __init__(
        self,
        view: View,
        scout: Scout,
        prepared: Callable[[Trial, Project], Callable[[], Build | FailedBuild]],
    ) -> None:
        self._view, self._scout, self._prepared = view, scout, prepared
        self._flying: deque[tuple[Trial, AsyncResult[Build | FailedBuild]]] = deque()
        batch = view.meter.batch_size
        self._width, self._step = batch + max(batch // 2, 1), max(batch // _STEPS, 1)
        # Beside another pass, a narrow window has no trials to queue, only idle slots to fill.
        self._width_beside = self._width if batch > 2 else batch * scout.fills_two_slots(view)
        self._lasting = _LASTING_BATCHES * batch if batch >= _WIDE_BATCH else 0
        self._landed = 0  # In this round.
        self._threads: ThreadPool | None = None
        # A build counts itself when it ends, so these keep their own counts until the window does.
        self._project = view.project.counting_apart()

    def advance(self, total: int) -> list[Scouted]:
        """The oldest trials, once they are built. None come once the round has had `total`."""
        left = max(total, self._lasting) - self._view.meter.scouts
        self._launch(self._affordable(min(self._width - len(self._flying), left)))
        return [] if self._landed >= total and self._goes_on else self._land(self._step)

    def end_round(self) -> bool:
        """Returns whether the window stays open for the next round, with its trials in flight."""
        self._landed = 0
        return self._goes_on

    @property
    def _goes_on(self) -> bool:
        has_time = self._view.meter.scouts < self._lasting and self._view.meter.allows(1)
        return has_time and bool(self._flying)

    def beside(self, builds: int, work: Callable[[], Outcome]) -> Outcome:
        """Does the work of so many builds, with scouts on the slots that it leaves."""
        room = self._width_beside - builds
        if room <= 0 or not (self._flying or self._scout.can_scout(self._view)):
            return work()
        # The work counts its builds as they end, so the budget is read before it begins.
        affordable = self._affordable(room, builds + _SPARE_BUILDS)
        older, result = len(self._flying), self._pool.apply_async(work)
        while True:
            affordable -= self._launch(min(room - len(self._flying), affordable))
            if not older:
                return result.get()
            older -= len(self._land(min(self._step, older)))

    def wait(self) -> None:
        """Returns once nothing runs, so that a user's command has the machine to itself."""
        for _, result in self._flying:
            result.wait()

    def finish(self) -> None:
        """Learns from the trials that are left."""
        self._land(len(self._flying))

    def close(self) -> None:
        """Adds the scouts' cost to the run's."""
        if self._threads:
            self._threads.terminate()
        project, own = self._view.project, self._project.runner
        project.builds += self._view.meter.scouts
        project.runner.compiles += own.compiles
        project.runner.compile_seconds += own.compile_seconds
        project.runner.failures += own.failures
        self._view.meter.scouts = 0

    @property
    def _pool(self) -> ThreadPool:
        # These threads do not hold up the end of the process, as after Ctrl-C.
        self._threads = self._threads or ThreadPool(self._width + 1)
        return self._threads

    def _affordable(self, most: int, spare: int = 0) -> int:
        return next((n for n in range(most, 0, -1) if self._view.meter.allows(n + spare)), 0)

    def _launch(self, count: int) -> int:
        flying = [trial for trial, _ in self._flying]
        trials = self._scout.next_trials(self._view, flying, count) if count > 0 else []
        for trial in trials:
            work = self._prepared(trial, self._project)
            self._flying.append((trial, self._pool.apply_async(work)))
        self._view.meter.scouts += len(trials)
        return len(trials)

    def _land(self, most: int) -> list[Scouted]:
        oldest = [self._flying.popleft() for _ in range(min(most, len(self._flying)))]
        landed = [Scouted(trial, result.get()) for trial, result in oldest]
        self._scout.learn(self._view, landed)
        self._landed += len(landed)
        return landed
