"""The verdict as the page shows it: the opening section, and what to ship."""

from collections.abc import Iterator, Mapping

from es.comparison import Comparison, ProjectComparison, gain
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
from es.report.verdict import footnotes, rows, scope


def summary(report: Report) -> Iterator[Block]:
    if report.sweep:
        yield report.sweep.headline
        yield Text("Figures are linked bytes, averaged over seeds.", aside=True)
    if verdict := report.verdict:
        comparison = verdict.comparison
        saved = comparison.gain
        tone = "plain" if saved > 0 and verdict.winner != "policy" else tone_of(saved)
        yield Headline(smaller_by(saved), verdict.headline, tone)
        yield from _rivals(comparison)
        for project in comparison.projects:
            where = f"{project.name}: " if len(comparison.projects) > 1 else ""
            yield from (Text(where + footnote) for footnote in footnotes(project))
        yield from verdict.caveats()
        yield from (Text(sentence, aside=True) for sentence in verdict.opening)


def savings(report: Report) -> Iterator[Block]:
    if report.verdict is None:
        return
    before = report.verdict.comparison.baseline_bytes
    for table in report.verdict.findings.tables():
        bars = []
        for name, saved, remark in table.rows:
            detail = " · ".join(filter(None, [smaller_by(gain(before, before - saved)), remark]))
            bars.append(Row(name, counted(saved, "byte"), saved, tone_of(saved), detail))
        yield Ranking(table.title, bars, shown=12)
        if table.note:
            yield Text(table.note, aside=True)


def next_steps(report: Report) -> Iterator[Block]:
    if report.verdict:
        yield from report.verdict.next_steps()
    if report.sweep:
        yield from report.sweep.next_steps


def _rivals(comparison: Comparison) -> Iterator[Block]:
    if len(comparison.projects) > 1:
        sizes = {"default": comparison.baseline_bytes}
        if comparison.threshold_bytes is not None:
            sizes["best threshold of each"] = comparison.threshold_bytes
        yield Ranking("In all", _bars(sizes | {"policy": comparison.policy_bytes}))
    yield Columns(list(map(_project_rivals, comparison.projects)))


def _project_rivals(project: ProjectComparison) -> Ranking:
    sizes = {label: build.linked_bytes for label, build in rows(project).items()}
    return Ranking(project.name, _bars(sizes), note=scope(project))


def _bars(sizes: Mapping[str, int]) -> list[Row]:
    """The baseline comes first."""
    (baseline, before), *rivals = sizes.items()
    bars = [Row(baseline, f"{before:,} bytes", before)]
    for name, size in rivals:
        tone = tone_of(before - size) if name == "policy" else "plain"
        bars.append(Row(name, f"{size:,} bytes", size, tone, smaller_by(gain(before, size))))
    return bars
