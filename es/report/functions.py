"""The functions that grew, shrank, vanished or appeared."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from es.binaries.symbols import demangled, short_name
from es.comparison import Comparison
from es.report.blocks import Block, Chart, Row, Text, clipped, counted, signed, tone_of
from es.report.changes import MOST_LISTED, gains_and_losses
from es.report.charts import COLOURS, chart, hover, label
from es.report.content import Report

_MOST_TILES = 300
_LEAST_NAMED_SHARE = 1 / 3
_LONGEST_NAME = 2000
_FATE_COLOURS = {
    "vanished": "#17508c",
    "shrank": COLOURS["good"],
    "grew": "#bd560a",
    "appeared": "#8a3d05",
}


class _Change(NamedTuple):
    growth: int
    fate: str
    before: int
    symbol: str
    project: str  # Empty where there is only one.


def function_changes(report: Report) -> Iterator[Block]:
    changes = list(_changes(report.comparison)) if report.comparison else []
    if not changes:
        return
    counts, growth = Counter(change.fate for change in changes), _growth_by_fate(changes)
    totals = ", ".join(f"{counts[fate]:,} {fate} ({signed(growth[fate])})" for fate in growth)
    yield Text(f"{counted(len(changes), 'function')} changed size: {totals}.")

    yield from _treemap_and_caption(changes)
    gains = heapq.nsmallest(MOST_LISTED, (c for c in changes if c.growth < 0))
    losses = heapq.nlargest(MOST_LISTED, (c for c in changes if c.growth > 0))
    yield gains_and_losses(map(_row, gains), map(_row, losses))


def _changes(comparison: Comparison) -> Iterator[_Change]:
    for project in comparison.projects:
        old, new = project.baseline.function_bytes, project.policy.function_bytes
        if not old or not new:  # Not measured, which is not the same as vanished.
            continue
        where = project.name if len(comparison.projects) > 1 else ""
        for symbol in {**old, **new}:
            before, after = old.get(symbol, 0), new.get(symbol, 0)
            if after != before:
                fate = "grew" if after > before else "shrank" if after else "vanished"
                fate = fate if symbol in old else "appeared"
                yield _Change(after - before, fate, before, symbol, where)


def _growth_by_fate(changes: Sequence[_Change]) -> dict[str, int]:
    growth = dict.fromkeys(_FATE_COLOURS, 0)
    for change in changes:
        growth[change.fate] += change.growth
    return {fate: total for fate, total in growth.items() if total}


def _row(change: _Change) -> Row:
    name = demangled(change.symbol)
    where = f" in {change.project}" if change.project else ""
    return Row(
        clipped(short_name(name), 200),
        signed(change.growth),
        change.growth,
        tone_of(-change.growth),
        f"{change.before:,} → {change.before + change.growth:,}, {change.fate}{where}",
        full_name=clipped(name, _LONGEST_NAME),
    )


def _treemap_and_caption(changes: Sequence[_Change]) -> Iterator[Block]:
    drawn = heapq.nlargest(_MOST_TILES, changes, key=lambda change: abs(change.growth))
    tiles = [(change.fate, _row(change)) for change in drawn]
    share = sum(abs(c.growth) for c in drawn) / sum(abs(c.growth) for c in changes)
    cut = ""
    # Tiles for the rest keep gains and losses in proportion, but on a large project they are
    # all that one would see.
    if share >= _LEAST_NAMED_SHARE:
        rest = list(set(changes) - set(drawn))
        counts = Counter(change.fate for change in rest)
        for fate, growth in _growth_by_fate(rest).items():
            name = counted(counts[fate], "other")
            tiles.append((fate, Row(name, signed(growth), growth, detail=fate, full_name=name)))
    else:
        cut = f"Only the {len(drawn)} largest changes are drawn: {share:.0%} of the bytes. "
    yield _treemap(tiles)
    yield Text(
        f"{cut}Area is bytes gained or lost; click to zoom. A function vanishes when all its "
        "calls are inlined, and appears when one no longer is. Each is counted once, with its "
        "tables. Without LTO, that is before the linker drops unused code.",
        aside=True,
    )


def _tile_label(name: str) -> str:
    return "::<br>".join(label(clipped(part, 40)) for part in name.split("::")[-2:])


def _treemap(tiles: Sequence[tuple[str, Row]]) -> Chart:
    """The root, then a tile for each fate, then the functions. A parent's area is its sum."""
    parents, rows = zip(*tiles, strict=True)
    fates = list(dict.fromkeys(parents))
    groups = ["all", *fates]
    trace = {
        "type": "treemap",
        "ids": [*groups, *map(str, range(len(rows)))],
        "parents": ["", *["all"] * len(fates), *parents],
        "labels": [*groups, *(_tile_label(row.name) for row in rows)],
        "values": [*[0] * len(groups), *(abs(row.length) for row in rows)],
        "text": [*[""] * len(groups), *(row.value for row in rows)],
        "hovertext": [*groups, *(hover(row.full_name, row.detail) for row in rows)],
        "hoverinfo": "text",
        "textinfo": "label+text",
        "textfont": {"color": "white"},
        "marker": {
            "colors": ["#59616b", *(_FATE_COLOURS[fate] for fate in [*fates, *parents])],
            "line": {"width": 0.5, "color": "rgba(255,255,255,0.5)"},
            "pad": {"t": 22, "l": 2, "r": 2, "b": 2},
        },
        "tiling": {"pad": 0},
        "pathbar": {"side": "bottom"},
    }
    return chart(
        "Functions that changed size, by bytes gained or lost",
        [trace],
        height=540,
        margin={"l": 0, "r": 0, "t": 0, "b": 24},
    )
