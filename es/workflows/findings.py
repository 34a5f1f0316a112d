"""What a tuning run found besides its size, gathered for the verdict."""

from es.policy.options import CONSENT
from es.report.findings import Findings, FrameGrowth, Offer, untried_thresholds
from es.search.run import Tuning
from es.search.settings import INLINING


def findings_of(tuning: Tuning, finished: bool) -> Findings:
    trials, settings, policy = tuning.trials, tuning.settings, tuning.policy
    skipped = [f"--allow {name}" for name in tuning.menu.skipped]
    levers = {}
    if settings.levers != (INLINING,):
        saved = tuning.search.schedule.saved
        levers = {name: size for name, size in saved.items() if size or name in settings.levers}
    elif finished:
        skipped += untried_thresholds(tuning.comparison())
        skipped += tuning.rivals.skipped_flags(tuning.project)
    has_frames = bool(trials.project.baseline.frames) and not policy.is_compiler
    return Findings(
        levers=levers,
        options=trials.option_savings,
        estimated_options=trials.option_estimates,
        dropped_options=trials.dropped_options,
        offers=[Offer(name, size, CONSENT[name]) for name, size in tuning.menu.savings.items()],
        frame_growth=FrameGrowth(*trials.limits.largest_growth(tuning.written))
        if has_frames
        else None,
        slowdown=tuning.slowdown,
        unconfined_options=trials.limits.protections.unconfined_options(policy),
        skipped_rivals=skipped,
    )
