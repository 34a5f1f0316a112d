"""Reading what the plugin noted of its decisions, as trace.h writes it."""

import json
from dataclasses import dataclass
from pathlib import Path

from es.jobs import CallSite, Observations


@dataclass(frozen=True)
class PluginTrace:
    """What the plugin was asked in one compile or link, and what it answered."""

    answers: bytes
    observations: Observations
    sites: tuple[CallSite, ...]


EMPTY_TRACE = PluginTrace(b"", Observations((), b""), ())


def read_trace(path: Path) -> PluginTrace | None:
    """None if no inliner consulted the plugin."""
    if not path.exists():
        return None
    # ThinLTO's threads finish in any order.
    runs = sorted(map(json.loads, path.read_bytes().splitlines()), key=lambda run: run["module"])
    names: list[str] = next((run["features"] for run in runs if run["features"]), [])
    return PluginTrace(
        b"".join(bytes.fromhex(run["answers"]) for run in runs),
        Observations(tuple(names), b"".join(bytes.fromhex(run["rows"]) for run in runs)),
        tuple(CallSite(*row) for run in runs for row in run["sites"]),
    )
