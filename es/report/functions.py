"""The functions that grew, shrank, vanished or appeared."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from es.measure.comparison import Comparison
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
    tone_of,
)
from es.report.charts import COLOURS, chart, hover, label
from es.report.content import Report
from es.report.symbols import demangled, short_name

_MOST_TILES = 150  # For each fate.
_MOST_LISTED = 50
_LONGEST_NAME = 2000
_FATE_COLOURS = {
    "vanished": "#17508c",
    "shrank": COLOURS["good"],
    "grew": "#bd560a",
    "appeared": "#8a3d05",
}


class _Change(NamedTuple):
    symbol: str
    project: str  # Empty where there is only one.
    before: int
    after: int

    @property
    def growth(self) -> int:
        return self.after - self.before

    @property
    def fate(self) -> str:
        if self.growth > 0:
            return "grew" if self.before else "appeared"
        return "shrank" if self.after else "vanished"


def function_changes(report: Report) -> Iterator[Block]:
    changes = _changes(report.comparison) if report.comparison else []
    if not changes:
        return
    by_fate = {fate: own for fate in _FATE_COLOURS if (own := _with_fate(changes, fate))}
    totals = (f"{len(own):,} {fate} ({signed(_growth(own))})" for fate, own in by_fate.items())
    yield Text(f"{counted(len(changes), 'function')} changed size: {', '.join(totals)}.")
    yield _treemap(by_fate)
    yield Text(
        "Area is bytes gained or lost; click to zoom. A function vanishes when all its calls are "
        "inlined, and appears when one no longer is. Each is counted once, with its tables, "
        "before the linker drops unused code.",
        aside=True,
    )
    sides = {
        "Largest gains": [change for change in changes if change.growth < 0],
        "Largest losses": [change for change in changes if change.growth > 0],
    }
    yield Columns(
        [
            Ranking(title, [_row(change) for change in side[:_MOST_LISTED]])
            for title, side in sides.items()
            if side
        ]
    )


def _changes(comparison: Comparison) -> list[_Change]:
    """The largest first."""
    changes = []
    for project in comparison.projects:
        before, after = project.baseline.function_bytes, project.policy.function_bytes
        if not before or not after:  # Not measured, which is not the same as vanished.
            continue
        name = project.name if len(comparison.projects) > 1 else ""
        differing = {symbol for symbol, _ in before.items() ^ after.items()}
        changes += [_Change(s, name, before.get(s, 0), after.get(s, 0)) for s in differing]
    return sorted(changes, key=lambda change: (-abs(change.growth), change))


def _with_fate(changes: Sequence[_Change], fate: str) -> list[_Change]:
    return [change for change in changes if change.fate == fate]


def _growth(changes: Sequence[_Change]) -> int:
    return sum(change.growth for change in changes)


def _row(change: _Change) -> Row:
    name = demangled(change.symbol)
    where = f" in {change.project}" if change.project else ""
    return Row(
        clipped(short_name(name), 200),
        signed(change.growth),
        change.growth,
        tone_of(-change.growth),
        f"{change.before:,} → {change.after:,}, {change.fate}{where}",
        full_name=clipped(name, _LONGEST_NAME),
    )


class _Tile(NamedTuple):
    parent: str
    name: str
    growth: int
    hover: str
    colour: str


def _tiles(fate: str, changes: Sequence[_Change]) -> Iterator[_Tile]:
    colour = _FATE_COLOURS[fate]
    for change in changes[:_MOST_TILES]:
        row = _row(change)
        name = clipped("::".join(row.name.split("::")[-2:]), 40)
        yield _Tile(fate, name, change.growth, hover(row.full_name, row.detail), colour)
    if rest := changes[_MOST_TILES:]:
        name = counted(len(rest), "smaller change")
        yield _Tile(fate, name, _growth(rest), hover(name), colour)


def _treemap(by_fate: Mapping[str, Sequence[_Change]]) -> Chart:
    groups = [
        _Tile("all", fate, _growth(own), counted(len(own), "function"), _FATE_COLOURS[fate])
        for fate, own in by_fate.items()
    ]
    leaves = [tile for fate, own in by_fate.items() for tile in _tiles(fate, own)]
    tiles = groups + leaves
    areas = [abs(tile.growth) for tile in tiles]
    trace = {
        "type": "treemap",
        "ids": ["all", *by_fate, *map(str, range(len(leaves)))],
        "parents": ["", *(tile.parent for tile in tiles)],
        "labels": ["all", *(label(tile.name).replace("::", "::<br>") for tile in tiles)],
        "values": [sum(areas[: len(groups)]), *areas],
        "text": ["", *(signed(tile.growth) for tile in tiles)],
        "hovertext": ["", *(tile.hover for tile in tiles)],
        "hoverinfo": "text",
        "branchvalues": "total",
        "textinfo": "label+text",
        "textfont": {"color": "white"},
        "marker": {
            "colors": ["#59616b", *(tile.colour for tile in tiles)],
            "line": {"width": 0.5, "color": "rgba(255,255,255,0.5)"},
            "pad": {"t": 22, "l": 2, "r": 2, "b": 2},
        },
        "tiling": {"pad": 0},
        "pathbar": {"visible": False},
    }
    return chart("Functions that changed size, by bytes gained or lost", [trace], height=520)
