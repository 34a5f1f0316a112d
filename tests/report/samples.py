"""Made-up results, for shapes and sizes that the small corpus cannot give."""

import random

from es.comparison import Comparison, ProjectComparison
from es.project.build import BuildSummary
from es.report.content import Report
from es.report.findings import Findings, FrameGrowth, Offer
from es.report.sweep_verdict import SweepVerdict
from es.report.verdict import Verdict

# Markup for HTML, for the script around the data, and for plotly's labels and templates.
MARKUP = "</script><b>x</b>&lt;%{y}<img>"


def comparison(after=900, threshold=950, **policy):
    """One project whose baseline links to 1,000 bytes."""
    modules = {"a.cc": 700, "b.cc": 400}
    baseline = BuildSummary(1000, modules, function_bytes={"_Z4goneii": 40, "main": 100, "same": 7})
    policy = BuildSummary(after, **{"module_bytes": modules, **policy})
    thresholds = (
        {25: BuildSummary(threshold, modules), 60: BuildSummary(2000, modules)} if threshold else {}
    )
    return Comparison([ProjectComparison("app", baseline, policy, thresholds, trained_on=True)])


def large_comparison(modules, prefix="src"):
    """Twenty functions a module."""
    rng = random.Random(0)
    sizes = {f"{prefix}/{i}.cc": int(rng.lognormvariate(8.5, 1.2)) for i in range(modules)}
    functions = {f"{prefix}_{i}": int(rng.lognormvariate(4.5, 1)) + 1 for i in range(20 * modules)}
    new_sizes = {name: int(size * rng.gauss(0.95, 0.04)) for name, size in sizes.items()}
    new_functions = {
        name: int(size * rng.choice([1, 1, 1, 0.7, 1.3]))
        for name, size in functions.items()
        if rng.random() > 0.1
    }
    total = sum(sizes.values())
    baseline = BuildSummary(total, sizes, function_bytes=functions)
    policy = BuildSummary(sum(new_sizes.values()), new_sizes, function_bytes=new_functions)
    thresholds = {25: BuildSummary(int(total * 0.98), sizes)}
    return Comparison([ProjectComparison(prefix, baseline, policy, thresholds, trained_on=False)])


FINDINGS = Findings(
    levers={"inlining": 30, "options": 70},
    options={"tail-merge-size=2": 12, "sink-common-insts=1": 45},
    unmeasured_options=["enable-pre=0"],
    dropped_options={"enable-ipra=1": "--check_command fails with it"},
    offers=[
        Offer("icf", 0, "Two functions can share an address."),
        Offer("unwind", 90, "Debuggers and profilers lose backtraces."),
        Offer("lto", 160, "It changes how the program is built."),
    ],
    frame_growth=FrameGrowth("_Z4goneii", 24),
    slowdown=0.031,
    other_programs=[f"test_{number}" for number in range(12)],
    skipped_rivals=["LTO"],
)


def report(kind="training", metrics=(), observations=(), run_directory=None, trials=(), **verdict):
    if trials:
        return Report(kind, sweep=SweepVerdict(trials))
    return Report(kind, Verdict(**verdict), metrics, observations, run_directory)


def metrics(*sizes, baseline=1000):
    """A validated step for each size, with a step that is not validated after it."""
    lines = []
    for index, size in enumerate(sizes):
        best = min(baseline, *sizes[: index + 1])
        validated = {"validation_bytes": size, "best_bytes": best, "baseline_bytes": baseline}
        for more in (validated, {"mean_reward": 1 - size / baseline}):
            phase = "optimizer" if index else "warm_start"
            lines.append({"step": len(lines), "compiles": 10 * (len(lines) + 1), "phase": phase})
            lines[-1] |= more
    return lines
