"""What the charts share. Figures are plain dicts, which skips plotly's slow validators."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from es.report.blocks import Chart, clipped

# Blue and orange stay apart for colour-blind readers, on light and dark pages alike.
COLOURS = {"good": "#2676c9", "bad": "#d2620f", "plain": "#8a929c"}
_GRID = "rgba(138,146,156,0.22)"
_HOVER_WIDTH = 40  # Fits a phone.


def label(text: str) -> str:
    """plotly reads tags and entities in every string that it draws."""
    return html.escape(text, quote=False)


def hover(*paragraphs: str) -> str:
    lines = (
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(clipped(paragraph, 6 * _HOVER_WIDTH), _HOVER_WIDTH)
    )
    return "<br>".join(map(label, lines))


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "standoff": 8},
        "gridcolor": _GRID,
        "zerolinecolor": COLOURS["plain"],
        "automargin": True,
        "fixedrange": True,  # A drag scrolls the page.
        **options,
    }


def chart(description: str, traces: Sequence[Mapping[str, Any]], **layout: Any) -> Chart:
    shared = {
        "height": 340,
        "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "showlegend": False,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
    }
    return Chart(description, traces, shared | layout)
