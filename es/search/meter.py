"""How many more builds a budget allows, and how long they will take."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from es.project.project import Project
from es.runs.budget import Budget

_BATCHES = 32  # In a long run. Each learns from those before it, so fewer would waste builds.
_LARGEST_BATCH = 1024
_OWN_SECONDS = 0.1  # What a build costs outside the compiler, however small it is.


@dataclass
class Meter:
    """Counts a project's builds, compiles and time against a budget.

    A trial compiles only the modules that add to the image, and a whole build every tunable one.
    """

    project: Project
    budget: Budget
    reserved_builds: int = 0  # Whole builds that are set aside for the end of the run.
    clock: Callable[[], float] = time.monotonic
    scouts: int = field(default=0, init=False)  # Trials that the project has not yet counted.
    _earlier_compiles: int = field(default=0, init=False)
    _earlier_builds: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._started = self.clock()

    @property
    def builds(self) -> int:
        """The trials of the whole run. The baseline and the starting policy are none of them."""
        return self._earlier_builds + self.project.builds + self.scouts

    @property
    def counts_links(self) -> bool:
        """Whether a build costs about the same however few modules it compiles."""
        budget = self.budget
        return budget.max_builds is not None or (
            budget.max_compiles is None and self.project.is_lto
        )

    def resume_at(self, compiles: int, builds: int = 0) -> None:
        """Counts on from a checkpoint. Rebuilding its state took time, but is not counted."""
        self._earlier_compiles += compiles - self.project.runner.compiles
        self._earlier_builds = builds - self.project.builds
        self.project.runner.compiles = compiles

    def allows(self, builds: int, whole: bool = False) -> bool:
        limit, forecast = self.budget.max_seconds, self._seconds_for(builds, whole)
        in_time = limit is None or self.clock() - self._started + forecast <= limit
        return in_time and self.has_room(builds, whole)

    def has_room(self, builds: int, whole: bool = False) -> bool:
        """Ignores the clock, since the build that ends a round is worth a late finish."""
        spent = {
            "max_compiles": self.project.runner.compiles + self._compiles(builds, whole),
            "max_builds": self.builds + builds + self.reserved_builds,
        }
        limits = vars(self.budget)
        return all(limits[name] is None or spent[name] <= limits[name] for name in spent)

    def has_room_to_compile(self) -> bool:
        """For one module alone, which is no build."""
        limit = self.budget.max_compiles
        return limit is None or self.project.runner.compiles + self._compiles(0, False) < limit

    def affordable_builds(self) -> int:
        """The whole builds that the whole run can take, at its pace so far."""
        limits = self.counted_limits()
        if self.budget.max_seconds is not None:
            pace = self._seconds_for(1, whole=True) - self._seconds_for(0, whole=True)
            limits.append(int(self.budget.max_seconds / max(pace, 1e-6)))
        return min(limits, default=0)

    def counted_limits(self) -> list[int]:
        """The limits other than time, in whole builds."""
        budget = self.budget
        limits = [] if budget.max_builds is None else [budget.max_builds]
        if budget.max_compiles is not None:
            limits.append(budget.max_compiles // max(len(self.project.tunable_modules), 1))
        return limits

    @property
    def batch_size(self) -> int:
        """The trials to build at once. Only a run that time alone limits looks at its pool.

        An LTO link keeps one slot busy, and a build without LTO one slot for each module.
        """
        project, limits = self.project, self.counted_limits()
        if project.is_lto:
            pairs = min(limits) // (2 * _BATCHES) if limits else -(-project.runner.pool.slots // 2)
            return min(2 * max(pairs, 1), _LARGEST_BATCH)
        modules = max(len(project.contributing_modules), 1)
        wanted = min(limits) // (4 * _BATCHES) if limits else project.runner.pool.slots // modules
        return min(max(wanted, 1), _LARGEST_BATCH)

    def next_batch(self, most: int = _LARGEST_BATCH, spare: int = 0) -> int:
        """The size of the next batch, which leaves `spare` builds. 0 if the budget is spent."""
        sizes = range(min(most, self.batch_size), 0, -1)
        return next((size for size in sizes if self.allows(size + spare)), 0)

    def _compiles(self, builds: int, whole: bool) -> int:
        every, needed = self.project.tunable_modules, self.project.contributing_modules
        reserved = self.reserved_builds * len(every) + self.scouts * len(needed)
        return builds * len(every if whole else needed) + reserved

    def _seconds_for(self, builds: int, whole: bool) -> float:
        """The time that these builds and the reserve will take, at the pace so far."""
        elapsed = self.clock() - self._started
        if self.counts_links:
            made = self.project.builds + self.scouts
            return elapsed * (builds + self.reserved_builds) / max(made, 1)
        scouted = self.scouts * len(self.project.contributing_modules)
        made = self.project.runner.compiles - self._earlier_compiles + scouted
        return elapsed * (self._compiles(builds, whole) - scouted) / max(made, 1)


def forecast(meter: Meter) -> str:
    """Says what one build costs, going by the baseline, and what the budget will buy."""
    project, limit = meter.project, meter.budget.max_seconds
    results = [part.result for part in project.baseline.parts]
    compiling = sum(result.cpu_seconds + result.spared_seconds for result in results)
    linking, slots = project.linker.usual_seconds, project.runner.pool.slots
    at_once = meter.batch_size
    seconds = compiling / min(slots, at_once * len(results)) + linking / min(slots, at_once)
    seconds += _OWN_SECONDS
    cost = f"One build takes {compiling:,.1f} CPU seconds to compile and {linking:,.1f} to link."
    builds = max(min(meter.counted_limits(), default=0) - meter.builds, 0)
    if limit is not None and (not meter.counted_limits() or builds * seconds > limit):
        return f"{cost} The time limit allows about {int(limit / seconds):,} of them."
    minutes = round(builds * seconds / 60)
    duration = f"about {minutes:,} minutes" if minutes > 1 else "a minute or less"
    return f"{cost} On idle cores, the {builds:,} that the limit allows take {duration}."
