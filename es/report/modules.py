"""Gains and losses by module."""

import heapq
from collections.abc import Iterator, Sequence

from es.comparison import ModuleChange, gain
from es.report.blocks import Block, Chart, Row, Text, counted, signed, smaller_by, tone_of
from es.report.changes import MOST_LISTED, gains_and_losses
from es.report.charts import COLOURS, axis, chart, hover
from es.report.content import Report

_MOST_PLOTTED = 5000
_LISTS_SUFFICE = 8


def module_changes(report: Report) -> Iterator[Block]:
    changes = report.comparison.module_changes if report.comparison else []
    grew = [change for change in changes if change.growth > 0]
    shrank = [change for change in reversed(changes) if change.growth < 0]
    if not grew and not shrank:
        return
    yield Text(
        f"Of {counted(len(changes), 'module')}, {len(shrank):,} shrank, {len(grew):,} grew and "
        f"{len(changes) - len(grew) - len(shrank):,} stayed the same."
    )
    if len(grew) + len(shrank) > _LISTS_SUFFICE:
        yield _scatter(heapq.nlargest(_MOST_PLOTTED, changes, key=lambda c: abs(c.growth)))
    yield gains_and_losses(map(_row, shrank[:MOST_LISTED]), map(_row, grew[:MOST_LISTED]))
    cut = f" The chart has the {_MOST_PLOTTED:,} largest changes."
    yield Text(
        "These are object bytes. The linker keeps one copy of a shared function, so they do not "
        "add up to the linked change." + (cut if len(changes) > _MOST_PLOTTED else ""),
        aside=True,
    )


def _row(change: ModuleChange) -> Row:
    saved = gain(change.baseline_bytes, change.policy_bytes)
    detail = f"{change.baseline_bytes:,} → {change.policy_bytes:,}, {smaller_by(saved)}"
    return Row(change.label, signed(change.growth), change.growth, tone_of(saved), detail)


def _scatter(changes: Sequence[ModuleChange]) -> Chart:
    look = {"size": 9, "opacity": 0.75} if len(changes) < 300 else {"size": 5, "opacity": 0.4}
    traces = []
    for tone, colour in COLOURS.items():
        own = [c for c in changes if tone_of(-c.growth) == tone and c.baseline_bytes]
        traces.append(
            {
                "x": [c.baseline_bytes for c in own],
                "y": [round(100 * gain(c.baseline_bytes, c.policy_bytes), 2) for c in own],
                "hovertext": [hover(c.label, _row(c).detail) for c in own],
                "hoverinfo": "text",
                "mode": "markers",
                "marker": {"color": colour, **look},
            }
        )
    return chart(
        "Each module's gain, by its size",
        traces,
        xaxis=axis("object bytes before", type="log", dtick=1, tickformat="~s"),
        yaxis=axis("object bytes saved", ticksuffix="%", rangemode="tozero"),
    )
