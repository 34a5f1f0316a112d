"""A sweep's trials, in its own order of merit."""

from collections.abc import Iterator, Sequence

from es.report.blocks import Block, Ranking, Row, Text, clipped, counted, smaller_by, tone_of
from es.report.charts import COMPILES_AXIS, GAIN_AXIS, chart, gain_curve, hover, label
from es.report.content import Report
from es.report.sweep_verdict import TrialResult

_CURVE_COLOURS = ("#2676c9", "#d2620f", "#1b9e77", "#b5589f", "#b59a12", "#8a929c")


def _settings(trial: TrialResult) -> str:
    return ", ".join(f"{name} = {value}" for name, value in trial.settings.items())


def trial_ranking(report: Report) -> Iterator[Block]:
    ranked = report.sweep.trials if report.sweep else ()
    if ranked:
        yield Ranking("", [_row(_rank(trial, ranked), trial) for trial in ranked], shown=12)
    traces = [
        {
            **gain_curve(metrics, "best_bytes"),
            "name": label(clipped(f"{_rank(trial, ranked)}. {trial.name}", 28)),
            "hovertext": hover(trial.name, _settings(trial)),
            "hoverinfo": "x+y+text",
            "legendgroup": str(rank),
            "showlegend": seed == 0,
            "mode": "lines+markers",
            "marker": {"size": 4},
            "line": {"color": colour, "shape": "hv", "width": 2.5 if rank == 1 else 1.25},
        }
        for rank, (trial, colour) in enumerate(zip(ranked, _CURVE_COLOURS, strict=False), 1)
        for seed, metrics in enumerate(curve for curve in trial.curves if curve)
    ]
    if any(trace["x"] for trace in traces):
        yield chart(
            "Linked bytes saved by the leading trials",
            traces,
            xaxis=COMPILES_AXIS,
            yaxis=GAIN_AXIS,
            showlegend=True,
            height=420,
        )
        yield Text("The leading trials' best so far, with one line for each seed.", aside=True)


def _rank(trial: TrialResult, ranked: Sequence[TrialResult]) -> int:
    """Trials that tie share a rank."""
    return next(n for n, other in enumerate(ranked, 1) if other is trial or trial.ties_with(other))


def _row(rank: int, trial: TrialResult) -> Row:
    gains = trial.gains
    seeds = counted(len(gains), "seed") if gains else ""
    if len(gains) > 1:
        seeds += f" saved {min(gains):.2%} to {max(gains):.2%}"
    detail = " · ".join(filter(None, [_settings(trial), seeds, trial.note]))
    if not gains:
        return Row(trial.name, "no result", 0, detail=detail)
    mean = trial.gain
    return Row(f"{rank}. {trial.name}", smaller_by(mean), mean, tone_of(mean), detail)
