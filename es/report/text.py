"""A verdict as plain text, for the terminal."""

import textwrap
from collections.abc import Iterable

from es.comparison import ProjectComparison, gain
from es.report.blocks import Advice, Snippet, counted, plain_table
from es.report.findings import SavingsTable
from es.report.image import region_lines
from es.report.sweep_verdict import SweepVerdict
from es.report.verdict import Verdict, footnotes, rows, scope

_SAVINGS_SHOWN = 12
_WORST_SHOWN = 5


def verdict_text(verdict: Verdict) -> str:
    comparison, findings = verdict.comparison, verdict.findings
    changes = comparison.module_changes if verdict.shows_objects else []
    grown = [change for change in changes[:_WORST_SHOWN] if change.growth > 0]
    worst = [f"  {c.growth:+,} on {c.baseline_bytes:,}  {c.label}" for c in grown]
    paragraphs = [
        verdict.opening,
        *(_project_lines(project, verdict.shows_objects) for project in comparison.projects),
        worst and ["Worst modules, in object bytes:", *worst],
        *(_savings_lines(table, comparison.baseline_bytes) for table in findings.tables()),
        [
            verdict.headline,
            *_advice_lines(verdict.caveats()),
            *findings.image_sentences(),
            *findings.search_sentences(verdict.policy, is_brief=True),
        ],
        _advice_lines(verdict.next_steps()),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def sweep_text(verdict: SweepVerdict) -> str:
    conclusion = [verdict.headline.sentence, *_advice_lines(verdict.next_steps)]
    return "\n".join([*verdict.table(), "", *conclusion]).lstrip("\n")


def _advice_lines(advice: Iterable[Advice]) -> list[str]:
    lines = []
    for each in advice:
        if isinstance(each, Snippet):
            lines += [f"{each.caption}:", textwrap.indent(each.text, "  ")]
        elif not each.aside:
            lines.append(each.text)
    return lines


def _savings_lines(table: SavingsTable, baseline_bytes: int) -> list[str]:
    cells = [
        [
            name,
            counted(saved, "byte"),
            f"{gain(baseline_bytes, baseline_bytes - saved):z.2%}",
            remark,
        ]
        for name, saved, remark in table.rows[:_SAVINGS_SHOWN]
    ]
    rest = len(table.rows) - len(cells)
    more = f"The report lists {rest:,} more." if rest else ""
    lines = [*plain_table(cells, figures=(1, 2)), more, table.note]
    return [f"{table.title}:", *(f"  {line}" for line in lines if line)]


def _project_lines(project: ProjectComparison, shows_objects: bool) -> list[str]:
    def cells(before: int, after: int) -> list[str]:
        return [f"{after:,}", f"{gain(before, after):z.2%}"]

    baseline = project.baseline
    has_objects = baseline.object_bytes and not project.lto  # Bitcode has no size yet.
    table = [["", "object bytes", "gain", "linked bytes", "gain"]]
    for label, build in rows(project).items():
        objects = cells(baseline.object_bytes, build.object_bytes)
        linked = cells(baseline.linked_bytes, build.linked_bytes)
        table.append([label, *(objects if has_objects else ["-", "-"]), *linked])
    if not shows_objects:
        table = [[row[0], *row[3:]] for row in table]
    lines = [*plain_table(table, figures=range(1, 5)), *footnotes(project)]
    if regions := region_lines(project):
        lines += ["", *regions]
    return [f"{project.name} ({scope(project)})", *(line and f"  {line}" for line in lines)]
