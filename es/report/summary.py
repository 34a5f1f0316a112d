"""The verdict, which opens the page."""

from collections import Counter
from collections.abc import Iterator, Mapping

from es.project.comparison import Comparison, ProjectComparison, gain
from es.report.blocks import (
    Block,
    Columns,
    Headline,
    Ranking,
    Row,
    Text,
    counted,
    smaller_by,
    tone_of,
)
from es.report.content import Report
from es.report.sweep import sweep_verdict
from es.report.verdict import headline, scope


def summary(report: Report) -> Iterator[Block]:
    if report.trials:
        yield from sweep_verdict(report.trials)
    if report.comparison:
        sentence = headline(report.comparison)
        yield Text(sentence) if report.trials else _headline(report.comparison, sentence)
        yield from _rivals(report.comparison)
        shortfalls = dict.fromkeys(p.policy.caveat for p in report.comparison.projects)
        yield from (Text(shortfall) for shortfall in shortfalls if shortfall)
        yield from (Text(caveat, aside=True) for caveat in _caveats(report, report.comparison))
    elif not report.trials:
        yield from _from_metrics(report)


def _headline(comparison: Comparison, sentence: str) -> Headline:
    tone = tone_of(comparison.gain)
    if tone == "good" and comparison.threshold_bytes is not None:
        tone = "good" if comparison.policy_bytes < comparison.threshold_bytes else "plain"
    return Headline(smaller_by(comparison.gain), sentence.replace("->", "→"), tone)


def _rivals(comparison: Comparison) -> Iterator[Block]:
    projects = list(map(_project_rivals, comparison.projects))
    if len(projects) > 1:
        sizes = {"default": comparison.baseline_bytes}
        if comparison.threshold_bytes is not None:
            sizes["best threshold of each"] = comparison.threshold_bytes
        yield Ranking("In all", _rows(sizes | {"policy": comparison.policy_bytes}))
    yield Columns(projects)


def _project_rivals(project: ProjectComparison) -> Ranking:
    sizes = {f"-{project.level}": project.baseline.linked_bytes}
    if (best := project.best_threshold) is not None:
        sizes[f"-inline-threshold={best}"] = project.thresholds[best].linked_bytes
    rows = _rows(sizes | {"policy": project.policy.linked_bytes})
    return Ranking(project.name, rows, note=scope(project))


def _rows(sizes: Mapping[str, int]) -> list[Row]:
    """The baseline comes first."""
    (baseline, before), *rivals = sizes.items()
    rows = [Row(baseline, f"{before:,} bytes", before)]
    for name, size in rivals:
        tone = tone_of(before - size) if name == "policy" else "plain"
        rows.append(Row(name, f"{size:,} bytes", size, tone, smaller_by(gain(before, size))))
    return rows


def _caveats(report: Report, comparison: Comparison) -> Iterator[str]:
    projects = comparison.projects
    yield "Sizes are code and read-only data after a real link. " + (
        "The threshold shown is the best of those tried."
        if any(project.thresholds for project in projects)
        else "No plain -inline-threshold was tried; es_eval compares them."
    )
    if comparison.gain > 0 and report.kind != "tuning" and any(p.trained_on for p in projects):
        yield "On code that it was not trained on, the policy will probably gain less."
    if any(project.lto is None for project in projects):
        yield "LTO alone can save more than better inlining, and leaves less to gain."
    reasons = Counter(reason for p in projects for reason in p.policy.left_alone.values())
    for reason, count in reasons.items():
        yield f"Left to the compiler ({reason}): {counted(count, 'module')}."


def _from_metrics(report: Report) -> Iterator[Block]:
    validated = [line for line in report.metrics if line.get("best_bytes") is not None]
    if not validated:
        yield Headline("no result yet", "Nothing has been linked and measured so far.", "plain")
        return
    before, after = validated[-1]["baseline_bytes"], validated[-1]["best_bytes"]
    saved = gain(before, after)
    sentence = f"The best policy so far takes {before:,} linked bytes to {after:,}."
    yield Headline(smaller_by(saved), sentence, tone_of(saved))
    yield Text(
        "This is the run's own measurement, on the modules that it picks its best policy by. "
        "es_eval sets it beside the best plain -inline-threshold.",
        aside=True,
    )
