"""Saying at the start of a run what one build costs, and what the budget will buy."""

from es.tuning.meter import Meter

_WORTH_MINUTES = 90


def forecast(meter: Meter) -> str:
    """It goes by the baseline. Trials that compile only some of the modules again cost less."""
    project, budget = meter.project, meter.budget
    results = [part.result for part in project.baseline.parts]
    compiling = sum(result.cpu_seconds + result.spared_seconds for result in results)
    linking, slots = project.linker.usual_seconds, project.runner.pool.slots
    at_once = meter.batch_size
    seconds = compiling / min(slots, at_once * len(results)) + linking / min(slots, at_once)
    cost = (
        f"A whole build takes {compiling:,.1f} CPU seconds to compile and {linking:,.1f} to link."
    )
    builds = max(min(meter.counted_limits(), default=0) - meter.builds, 0)
    limit = budget.max_seconds
    if limit is not None and (not meter.counted_limits() or builds * seconds > limit):
        return f"{cost} In {_duration(limit)}, expect about {int(limit / seconds):,} builds."
    return f"{cost} Expect {builds:,} builds to take about {_duration(builds * seconds)}."


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < _WORTH_MINUTES else f"{seconds / 60:,.0f} minutes"
