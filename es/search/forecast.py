"""Saying at the start of a run what one build costs, and what the budget will buy."""

from es.search.meter import Meter

_OWN_SECONDS = 0.1  # What a build costs outside LLVM, however small it is.


def forecast(meter: Meter) -> str:
    """It goes by the baseline. Trials that compile only some of the modules again cost less."""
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
