"""A leaderboard's summaries: each agent's standing, and a report that people can read."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.env.state import number_in

Row = Mapping[str, str]
_HEADER = (
    "| Modules | Repeats | Score | Instructions | Bytes | Speed | Seconds | Problems |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
)
_LEGEND = (
    "The score is the geometric mean of the baseline's cost over the agent's, with its deviation "
    "over the repeats. The speed is the baseline's run time over the agent's. Above 1 is better in "
    "both. Instructions and bytes are the baseline's and then the agent's."
)


@dataclass(frozen=True)
class Standing:
    """One agent's line of a leaderboard. A module with a problem earns no gain.

    Sizes and seconds are sums over the modules, of each module's mean over its repeats.
    """

    agent: str
    modules: int
    geometric_mean: float  # Of the baseline's cost over the agent's. Above 1 is better.
    baseline_bytes: int
    bytes: int
    seconds: float
    problems: int
    repeats: int = 1
    deviation: float = 0.0  # Of `geometric_mean`, from one repeat to the next.
    baseline_instructions: int | None = None  # These two are None where there is no IR.
    instructions: int | None = None
    speedup: float | None = None  # A geometric mean too. It is None unless the programs can run.


def standings(rows: Sequence[Row], path: Path) -> list[Standing]:
    """Each agent's standing, best first. `path` is the rows' file, which an error names."""
    found = [_standing(agent, own, path) for agent, own in _grouped(rows, "agent").items()]
    return sorted(found, key=lambda standing: -standing.geometric_mean)


def report(rows: Sequence[Row], path: Path) -> str:
    """Markdown with a table of all agents, and then one of each agent's projects."""
    ranked, by_agent = standings(rows, path), _grouped(rows, "agent")
    parts = ["# Leaderboard", f"{rows[0]['task']}.", _LEGEND, _table("Agent", ranked)]
    for agent in (standing.agent for standing in ranked):
        projects = _grouped(by_agent[agent], "project").items()
        lines = [_standing(project, own, path) for project, own in projects]
        parts += [f"## {agent}", _table("Project", lines)]
    return "\n\n".join(parts) + "\n"


def _standing(name: str, rows: Sequence[Row], path: Path) -> Standing:
    def baseline(row: Row, column: str) -> float:
        return number_in(row, f"baseline_{column}", path)

    def counted(row: Row, column: str) -> float:
        value = number_in(row, column, path)
        return max(value, baseline(row, column)) if row["problem"] else value

    def total(value_of: Callable[[Row, str], float], column: str) -> float:
        modules = _grouped(rows, "module").values()
        return sum(statistics.fmean(value_of(row, column) for row in own) for own in modules)

    def score(own: Sequence[Row]) -> float:
        return statistics.geometric_mean(_ratio(row, path) for row in own)

    by_repeat = list(map(score, _grouped(rows, "repeat").values()))
    has_ir, timed = all(row["instructions"] for row in rows), [r for r in rows if r["run_seconds"]]
    speedups = [baseline(row, "run_seconds") / counted(row, "run_seconds") for row in timed]
    return Standing(
        agent=name,
        modules=len(_grouped(rows, "module")),
        geometric_mean=score(rows),
        baseline_bytes=round(total(baseline, "bytes")),
        bytes=round(total(counted, "bytes")),
        seconds=round(total(lambda row, column: number_in(row, column, path), "seconds"), 3),
        problems=sum(bool(row["problem"]) for row in rows),
        repeats=len(by_repeat),
        deviation=statistics.stdev(by_repeat) if len(by_repeat) > 1 else 0.0,
        baseline_instructions=round(total(baseline, "instructions")) if has_ir else None,
        instructions=round(total(counted, "instructions")) if has_ir else None,
        speedup=statistics.geometric_mean(speedups) if speedups else None,
    )


def _ratio(row: Row, path: Path) -> float:
    baseline, reward = (number_in(row, key, path) for key in ("baseline", "reward"))
    cost = baseline - (min(reward, 0.0) if row["problem"] else reward)
    # A cost of zero or less has no ratio, and counts as a tie.
    return baseline / cost if baseline > 0 and cost > 0 else 1.0


def _grouped(rows: Sequence[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _table(first_column: str, lines: Sequence[Standing]) -> str:
    body = (f"| {' | '.join(_cells(standing))} |" for standing in lines)
    return "\n".join([f"| {first_column} {_HEADER}", *body])


def _cells(line: Standing) -> Iterator[str]:
    yield from (line.agent.replace("|", "\\|"), str(line.modules), str(line.repeats))
    yield f"{line.geometric_mean:.4f}" + (f" ± {line.deviation:.4f}" if line.repeats > 1 else "")
    has_ir = line.instructions is not None
    yield f"{line.baseline_instructions:,} → {line.instructions:,}" if has_ir else ""
    yield f"{line.baseline_bytes:,} → {line.bytes:,}"
    yield "" if line.speedup is None else f"{line.speedup:.2f}"
    yield from (f"{line.seconds:.1f}", str(line.problems))
