"""A sweep's ranking, as a table, as JSON and as the winner's gin file."""

import io
import json
import statistics
from typing import Any

from rich.console import Console
from rich.table import Table

from es.config.syntax import Macro
from es.files import write_atomically
from es.sweep.run import Sweep, Trial
from es.sweep.space import Range, Space

RESULTS_FILE = "sweep.json"
WINNER_FILE = "best.gin"
FORMAT_VERSION = 1


def summarise(sweep: Sweep, space: Space) -> dict[str, Any]:
    trials = [_row(sweep, space, trial) for trial in sweep.ranking()]
    winner = trials[0]["name"] if trials and trials[0]["runs"] else None
    return {
        "format_version": FORMAT_VERSION,
        "finished": sweep.finished,
        "winner": winner,
        "trials": trials,
    }


def write_results(sweep: Sweep, space: Space) -> dict[str, Any]:
    summary = summarise(sweep, space)
    if summary["winner"]:
        text = space.configuration(sweep.ranking()[0].point).text
        write_atomically(sweep.output_path / WINNER_FILE, text)
    write_atomically(sweep.output_path / RESULTS_FILE, json.dumps(summary, indent=1) + "\n")
    return summary


def ranking_text(summary: dict[str, Any]) -> str:
    trials = [row for row in summary["trials"] if row["runs"]]
    if not trials:
        return "No trial has a result yet. The same command again goes on."
    table = Table("trial", box=None, pad_edge=False)
    for heading in ("linked bytes", "gain", "spread", "budget"):
        table.add_column(heading, justify="right")
    for heading in (*(name.split(".")[-1] for name in trials[0]["settings"]), ""):
        table.add_column(heading)
    for row in trials:
        spread = "-" if row["gain_deviation"] is None else f"{row['gain_deviation']:.2%}"
        figures = (f"{row['mean_bytes']:,.0f}", f"{row['mean_gain']:.2%}", spread)
        status = "" if row["status"] == "finished" else row["status"]
        table.add_row(
            row["name"], *figures, f"{row['budget']:,}", *row["settings"].values(), status
        )
    text = io.StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return "\n".join([*lines, "", _verdict(trials, summary["finished"])])


def _verdict(trials: list[dict[str, Any]], finished: bool) -> str:
    best, name = trials[0], trials[0]["name"]
    if not finished:
        return f"The sweep is unfinished, and {name} leads. The same command again goes on."
    if best["mean_gain"] <= 0:
        return "No trial beat the compiler, so there is no real winner. Raise --max_compiles."
    if len(trials) == 1:
        return f"{name} is the only trial."
    second = trials[1]
    if best["mean_bytes"] == second["mean_bytes"]:
        return (
            f"{name} ties with {second['name']}. What they differ in may not have come into play: "
            "raise --max_compiles, or lower WarmStart.rounds."
        )
    if best["gain_deviation"] is None:
        return f"{name} wins, on one seed. Several --seeds would show how much of that is luck."
    spread = max(best["gain_deviation"], second["gain_deviation"])
    if best["mean_gain"] - second["mean_gain"] <= spread:
        return f"{name} wins, but its lead over {second['name']} is within the spread over seeds."
    return f"{name} wins, by more than the spread over seeds."


def _row(sweep: Sweep, space: Space, trial: Trial) -> dict[str, Any]:
    scores, last = trial.latest, trial.stages_done - 1
    gains = [score.gain for score in scores]
    status = "stopped early" if trial.stopped_early else "unfinished"
    return {
        "name": trial.name,
        "settings": {
            name: _shown(value, isinstance(space.varied[name], Range))
            for name, value in space.values(trial.point).items()
        },
        "status": "finished" if trial.stages_done == len(sweep.stages) else status,
        "budget": sweep.stages[last] if scores else 0,
        "mean_bytes": trial.mean_bytes(last) if scores else None,
        "mean_gain": statistics.fmean(gains) if gains else None,
        "gain_deviation": statistics.stdev(gains) if len(gains) > 1 else None,
        "runs": [
            {"seed": seed, **score._asdict()}
            for seed, score in (sorted(trial.scores[last].items()) if scores else ())
        ],
    }


def _shown(value: Any, drawn: bool) -> str:
    if isinstance(value, Macro):
        return value.name.split(".")[-1]
    return f"{value:.3g}" if drawn and isinstance(value, float) else str(value)
