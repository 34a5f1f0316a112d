"""The lists of the largest gains and losses, for modules and for functions alike."""

from collections.abc import Iterable

from es.report.blocks import Columns, Ranking, Row

MOST_LISTED = 50


def gains_and_losses(gains: Iterable[Row], losses: Iterable[Row]) -> Columns:
    """The two lists side by side. An empty one is left out."""
    sides = {"Largest gains": list(gains), "Largest losses": list(losses)}
    return Columns([Ranking(title, rows) for title, rows in sides.items() if rows])
