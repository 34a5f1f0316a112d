"""The modules and the functions that changed size."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from es.binaries.symbols import demangled, short_name
from es.comparison import Comparison, ModuleChange, gain
from es.report.blocks import (
    Block,
    Chart,
    Columns,
    Ranking,
    Row,
    Text,
    clipped,
    counted,
    signed,
    smaller_by,
    tone_of,
)
from es.report.charts import COLOURS, axis, chart, hover, label
from es.report.content import Report

_MOST_LISTED = 50
_MOST_PLOTTED = 5000
_LISTS_SUFFICE = 8
_MOST_TILES = 300
_LEAST_NAMED_SHARE = 1 / 3
_LONGEST_NAME = 2000
_FATE_COLOURS = {
    "vanished": "#17508c",
    "shrank": COLOURS["good"],
    "grew": "#bd560a",
    "appeared": "#8a3d05",
}


def _gains_and_losses(gains: Iterable[Row], losses: Iterable[Row]) -> Columns:
    """The two lists side by side. An empty one is left out."""
    sides = {"Largest gains": list(gains), "Largest losses": list(losses)}
    return Columns([Ranking(title, rows) for title, rows in sides.items() if rows])


def module_changes(report: Report) -> Iterator[Block]:
    verdict = report.verdict
    changes = verdict.comparison.module_changes if verdict and verdict.shows_objects else []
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
    yield _gains_and_losses(
        map(_module_row, shrank[:_MOST_LISTED]), map(_module_row, grew[:_MOST_LISTED])
    )
    cut = f" The chart has the {_MOST_PLOTTED:,} largest changes."
    yield Text(
        "These are object bytes. The linker keeps one copy of a shared function, so they do not "
        "add up to the linked change." + (cut if len(changes) > _MOST_PLOTTED else ""),
        aside=True,
    )


def _module_row(change: ModuleChange) -> Row:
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
                "hovertext": [hover(c.label, _module_row(c).detail) for c in own],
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


class _FunctionChange(NamedTuple):
    growth: int
    fate: str
    before: int
    symbol: str
    project: str  # Empty where there is only one.


def function_changes(report: Report) -> Iterator[Block]:
    changes = list(_changed_functions(report.comparison)) if report.comparison else []
    if not changes:
        return
    counts, growth = Counter(change.fate for change in changes), _growth_by_fate(changes)
    totals = ", ".join(f"{counts[fate]:,} {fate} ({signed(growth[fate])})" for fate in growth)
    yield Text(f"{counted(len(changes), 'function')} changed size: {totals}.")

    yield from _treemap_and_caption(changes)
    gains = heapq.nsmallest(_MOST_LISTED, (c for c in changes if c.growth < 0))
    losses = heapq.nlargest(_MOST_LISTED, (c for c in changes if c.growth > 0))
    yield _gains_and_losses(map(_function_row, gains), map(_function_row, losses))


def _changed_functions(comparison: Comparison) -> Iterator[_FunctionChange]:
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
                yield _FunctionChange(after - before, fate, before, symbol, where)


def _growth_by_fate(changes: Sequence[_FunctionChange]) -> dict[str, int]:
    growth = dict.fromkeys(_FATE_COLOURS, 0)
    for change in changes:
        growth[change.fate] += change.growth
    return {fate: total for fate, total in growth.items() if total}


def _function_row(change: _FunctionChange) -> Row:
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


def _treemap_and_caption(changes: Sequence[_FunctionChange]) -> Iterator[Block]:
    drawn = heapq.nlargest(_MOST_TILES, changes, key=lambda change: abs(change.growth))
    tiles = [(change.fate, _function_row(change)) for change in drawn]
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
        "tables. Functions that the link drops are left out, if the image has symbols.",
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
