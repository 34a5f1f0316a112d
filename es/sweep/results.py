"""A sweep's ranking, as JSON and as the winner's gin file."""

import json
import statistics
from typing import Any

from es.config.syntax import Macro
from es.files import write_atomically
from es.sweep.run import Sweep, Trial
from es.sweep.space import Range, Space

RESULTS_FILE = "sweep.json"
WINNER_FILE = "best.gin"
FORMAT_VERSION = 1


def write_results(sweep: Sweep, space: Space) -> dict[str, Any]:
    trials = [_row(sweep, space, trial) for trial in sweep.ranking()]
    winner = trials[0]["name"] if trials and trials[0]["runs"] else None
    summary = {
        "format_version": FORMAT_VERSION,
        "finished": sweep.finished,
        "winner": winner,
        "trials": trials,
    }
    if winner:
        text = sweep.configuration(sweep.ranking()[0]).text
        write_atomically(sweep.output_path / WINNER_FILE, text)
    write_atomically(sweep.output_path / RESULTS_FILE, json.dumps(summary, indent=1) + "\n")
    return summary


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
