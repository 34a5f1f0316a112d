"""The verdict as the page shows it: the opening section, the failed compiles and what to ship."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from es.comparison import Comparison, gain
from es.report.blocks import (
    Block,
    Columns,
    FailedCompile,
    Headline,
    Ranking,
    Row,
    Text,
    clipped,
    counted,
    smaller_by,
    tone_of,
)
from es.report.content import Report
from es.report.verdict import footnotes, linked_sizes, scope
from es.runs.reproducers import FAILURES_FOLDER

_FAILURES_SHOWN = 20
_LONGEST_MESSAGE = 4000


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
    yield from map(Text, report.verdict.findings.search_sentences(report.verdict.policy))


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
    yield Columns([Ranking(p.name, _bars(linked_sizes(p)), scope(p)) for p in comparison.projects])


def _bars(sizes: Mapping[str, int]) -> list[Row]:
    """The baseline comes first."""
    (baseline, before), *rivals = sizes.items()
    bars = [Row(baseline, f"{before:,} bytes", before)]
    for name, size in rivals:
        tone = tone_of(before - size) if name == "policy" else "plain"
        bars.append(Row(name, f"{size:,} bytes", size, tone, smaller_by(gain(before, size))))
    return bars


def _failed_compiles(report: Report) -> list[FailedCompile]:
    """One for each module, those with a reproducer first."""
    saved = _saved(report.run_directory) if report.run_directory else ()
    found = {failure.module: failure for failure in saved}
    for project in report.comparison.projects if report.comparison else ():
        for name, message in {**project.baseline.failures, **project.policy.failures}.items():
            module = f"{project.name}/{name}"
            found.setdefault(module, FailedCompile(module, clipped(message, _LONGEST_MESSAGE)))
    return list(found.values())


def failures(report: Report) -> Iterator[Block]:
    found = _failed_compiles(report)
    if not found:
        return
    yield Text(
        f"{counted(len(found), 'module')} failed to compile at least once. One that fails under "
        "the policy counts at its baseline size; one that fails without it is left out."
    )
    yield from found[:_FAILURES_SHOWN]
    if len(found) > _FAILURES_SHOWN:
        yield Text(f"{len(found) - _FAILURES_SHOWN:,} more are not shown.", aside=True)


def _saved(run: Path) -> Iterator[FailedCompile]:
    for path in sorted((run / FAILURES_FOLDER).absolute().glob("*/message.txt")):
        with contextlib.suppress(OSError):
            heading, _, message = path.read_text(errors="replace").partition("\n")
            module, _, kind = heading.rpartition(": ")
            yield FailedCompile(
                module or path.parent.name,
                clipped(f"{kind}: {message.strip()}", _LONGEST_MESSAGE),
                shlex.quote(str(path.with_name("reproduce.sh"))),
            )
