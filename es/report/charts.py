"""The learning curve, and what all charts share.

Figures are plain dicts, which skips plotly's slow validators.
"""

import html
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from es.comparison import gain
from es.report.blocks import Block, Chart, Text, Tone, clipped, counted
from es.report.content import Metrics, Report

# Blue and orange stay apart for colour-blind readers, on light and dark pages alike.
COLOURS = {"good": "#2676c9", "bad": "#d2620f", "plain": "#8a929c"}
_GRID = "rgba(138,146,156,0.22)"
_HOVER_WIDTH = 40  # Fits a phone.
_MOST_POINTS = 1000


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


GAIN_AXIS = axis("linked bytes saved", ticksuffix="%", hoverformat=".2f", rangemode="tozero")
COMPILES_AXIS = axis("compiles", hoverformat=",", rangemode="tozero", zeroline=False)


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


def gain_curve(metrics: Metrics, key: str) -> dict[str, list[float]]:
    """The x and y of a trace: compiles, and the percentage saved by the size under `key`."""
    lines = _lines_with(metrics, key)
    return {
        "x": [line["compiles"] for line in lines],
        "y": [round(100 * gain(line["baseline_bytes"], line[key]), 4) for line in lines],
    }


def learning_curve(report: Report) -> Iterator[Block]:
    metrics = report.metrics
    best = gain_curve(metrics, "best_bytes")
    rewarded = _lines_with(metrics, "mean_reward")
    if best["x"]:
        last = metrics[-1]
        yield Text(f"{counted(last['compiles'], 'compile')}, up to step {last['step']:,}.")
        yield _gain_chart(report, best)
    if len(rewarded) > 1:
        yield _reward_chart(rewarded, metrics)
        yield Text(
            "The reward is an estimate from each step's sample of modules, so it is noisy.",
            aside=True,
        )


def _lines_with(metrics: Metrics, key: str) -> Metrics:
    """Evenly thinned, keeping the last."""
    lines = [line for line in metrics if line.get(key) is not None and math.isfinite(line[key])]
    return lines[:: -(len(lines) // _MOST_POINTS + 1)][::-1]


def _frame(metrics: Metrics) -> dict[str, Any]:
    """The same for both charts, so that they line up."""
    return {
        "xaxis": COMPILES_AXIS | {"range": [0, 1.02 * metrics[-1]["compiles"]]},
        "margin": {"l": 68, "r": 12, "t": 0, "b": 0},
    }


def _line(points: dict[str, list[float]], tone: Tone, **look: Any) -> dict[str, Any]:
    return {**points, "mode": "lines", "line": {"color": COLOURS[tone], **look}}


def _gain_chart(report: Report, best: dict[str, list[float]]) -> Chart:
    traces: list[dict[str, Any]] = [
        _line(best, "good", shape="hv", width=2.5) | {"name": "best so far"},
        {
            **gain_curve(report.metrics, "validation_bytes"),
            "name": "each link",
            "mode": "markers",
            "marker": {"color": COLOURS["good"], "opacity": 0.5, "size": 7},
        },
    ]
    if (rival := _threshold_gain(report)) is not None:
        level = {"x": [0, report.metrics[-1]["compiles"]], "y": [100 * rival] * 2}
        traces.append(_line(level, "plain", dash="dash") | {"name": "best threshold"})
    return chart(
        "Linked bytes saved, by the number of compiles",
        traces,
        **_frame(report.metrics),
        yaxis=GAIN_AXIS,
        showlegend=True,
        **_warm_start_band(report.metrics),
    )


def _threshold_gain(report: Report) -> float | None:
    """None unless the comparison and the curve stand on the same link."""
    comparison = report.comparison
    if comparison is None or comparison.threshold_bytes is None:
        return None
    baseline = _lines_with(report.metrics, "best_bytes")[-1]["baseline_bytes"]
    same_link = baseline == comparison.baseline_bytes
    return gain(baseline, comparison.threshold_bytes) if same_link else None


def _warm_start_band(metrics: Metrics) -> dict[str, Any]:
    first_rounds = takewhile(lambda line: line.get("phase") == "warm_start", metrics)
    ends = [line["compiles"] for line in first_rounds]
    if not ends:
        return {}
    band = {"type": "rect", "x0": 0, "x1": ends[-1], "y0": 0, "y1": 1, "yref": "paper"}
    look = {"fillcolor": COLOURS["plain"], "opacity": 0.12, "line": {"width": 0}, "layer": "below"}
    place = {"x": 0, "y": 1, "yref": "paper", "xanchor": "left", "yanchor": "top"}
    return {
        "shapes": [band | look],
        "annotations": [{"text": "warm start", "showarrow": False, "opacity": 0.7, **place}],
    }


def _reward_chart(lines: Metrics, metrics: Metrics) -> Chart:
    points = {"x": [m["compiles"] for m in lines], "y": [m["mean_reward"] for m in lines]}
    return chart(
        "Mean reward, by the number of compiles",
        [_line(points, "plain", width=1.5)],
        **_frame(metrics),
        yaxis=axis("mean reward", hoverformat=".4f"),
        height=170,
    )
