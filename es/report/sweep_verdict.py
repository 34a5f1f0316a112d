"""The verdict on a sweep: which trial wins, and how sure that is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Self

from es.comparison import gain
from es.report.blocks import Advice, Headline, plain_table, smaller_by, tone_of


@dataclass(frozen=True)
class TrialResult:
    """What one combination of settings saved, at the largest budget that it reached."""

    name: str
    settings: Mapping[str, object]
    gains: Sequence[float]  # For each finished seed, the share of linked bytes saved.
    curves: Sequence[Sequence[Mapping[str, Any]]] = ()  # For each seed, its metrics.
    note: str = ""  # Why it has no result or a partial one, as in "stopped early".
    mean_bytes: float = 0
    budget: int = 0

    @classmethod
    def from_row(cls, row: Mapping[str, Any], curves: Sequence[Any] = ()) -> Self:
        """`row` is an entry of `trials` in sweep.json."""
        return cls(
            row["name"],
            row["settings"],
            gains=[gain(run["baseline_bytes"], run["best_bytes"]) for run in row["runs"]],
            curves=curves,
            note="" if row["status"] == "finished" else row["status"],
            mean_bytes=row["mean_bytes"] or 0,
            budget=row["budget"],
        )

    @property
    def gain(self) -> float:
        return fmean(self.gains)

    @property
    def spread(self) -> float | None:
        return stdev(self.gains) if len(self.gains) > 1 else None

    def ties_with(self, other: "TrialResult") -> bool:
        is_equal = (self.mean_bytes, self.budget) == (other.mean_bytes, other.budget)
        return is_equal and bool(other.gains)


@dataclass(frozen=True)
class SweepVerdict:
    """The outcome of a sweep, from which the text and the page are both made."""

    trials: Sequence[TrialResult]  # The best first.
    finished: bool = True
    next_steps: Sequence[Advice] = ()
    results: Mapping[str, Any] = field(default_factory=dict)  # As in sweep.json.

    @property
    def headline(self) -> Headline:
        measured = [trial for trial in self.trials if trial.gains]
        if not measured:
            again = "No trial has a result yet. The same command again goes on."
            return Headline("no result yet", again, "plain")
        best = measured[0]
        figure = smaller_by(best.gain)
        if best.gain > 0 and len(measured) > 1 and best.ties_with(measured[1]):
            figure = f"a tie at {figure}"
        return Headline(figure, self._conclusion(*measured[:2]), tone_of(best.gain))

    def table(self) -> list[str]:
        measured = [trial for trial in self.trials if trial.gains]
        if not measured:
            return []
        names = [name.split(".")[-1] for name in measured[0].settings]
        table = [["trial", "linked bytes", "gain", "spread", "budget", *names, ""]]
        for trial in measured:
            spread = "-" if trial.spread is None else f"{trial.spread:.2%}"
            figures = [f"{trial.mean_bytes:,.0f}", f"{trial.gain:.2%}", spread, f"{trial.budget:,}"]
            table.append([trial.name, *figures, *map(str, trial.settings.values()), trial.note])
        return plain_table(table, figures=range(1, 5))

    def _conclusion(self, best: TrialResult, second: TrialResult | None = None) -> str:
        name = best.name
        tied = second and best.ties_with(second)
        if not self.finished:
            standing = f"ties with {second.name}" if second and tied else "leads"
            return f"The sweep is unfinished, and {name} {standing}. The same command resumes."
        if best.gain <= 0:
            return "No trial beat the compiler, so there is no real winner. Raise --max_compiles."
        if second is None:
            return f"{name} is the only trial."
        if tied:
            return (
                f"{name} ties with {second.name}. What they differ in may not have come into "
                "play: raise --max_compiles, or lower WarmStart.rounds if there is a warm start."
            )
        if best.spread is None:
            return f"{name} wins, on one seed. Several --seeds would show how much of that is luck."
        if best.gain - second.gain <= max(best.spread, second.spread or 0):
            return f"{name} wins, but its lead over {second.name} is within the spread over seeds."
        return f"{name} wins, by more than the spread over seeds."
