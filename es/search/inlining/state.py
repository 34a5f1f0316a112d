"""What the inlining pass knows between two rounds, and how a checkpoint holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from es.policy.names import Decisions, FunctionKey
from es.project.build import Build
from es.runs.directory import Checkpoint
from es.search.inlining.moves import Flips
from es.search.inlining.ranking import Experience
from es.search.passes import (
    View,
)

_COUNTERS = ("rounds", "stalled", "restart_rounds", "fruitless_restarts")


@dataclass(frozen=True, kw_only=True)
class InliningState:
    """The state of the search over decisions by name.

    When it stalls, the search restarts: it leaves the best build for a slightly worse one,
    `detour`, and descends from there for a few rounds.
    """

    rounds: int = 0
    stalled: bool = False
    detour: Build | None = None
    restart_rounds: int = 0  # Left before the search returns to the best build.
    fruitless_restarts: int = 0
    forced: Sequence[FunctionKey] = ()  # A restart may not undo these at once.
    regions: Sequence[Flips] = ()  # Parts of another solution that wait for a try.
    banned: frozenset[FunctionKey] = frozenset()  # A decision on each broke a build or the check.
    experience: Experience = field(default_factory=Experience)
    tried: int = 0  # Moves of the last round.
    kept: int = 0


def encode(state: InliningState) -> Checkpoint:
    progress = {name: getattr(state, name) for name in _COUNTERS}
    progress |= {"forced": state.forced, "regions": list(map(to_rows, state.regions))}
    values = {
        "current": state.detour and to_rows(state.detour.choices),
        "banned": sorted(state.banned),
        "progress": progress,
    }
    return Checkpoint(values, state.experience.arrays())


def decode(checkpoint: Checkpoint, view: View) -> InliningState:
    """Builds are not stored, so this makes the detour again. The budget does not count it."""
    values, progress, detour = checkpoint.values, checkpoint.values["progress"], None
    if values["current"] is not None:
        policy = replace(view.best.policy, decisions=Decisions.of(from_rows(values["current"])))
        detour = view.project.build(policy, view.best)
    return InliningState(
        **{name: progress[name] for name in _COUNTERS},
        detour=detour,
        forced=[FunctionKey(*key) for key in progress["forced"]],
        regions=list(map(from_rows, progress["regions"])),
        banned=frozenset(FunctionKey(*key) for key in values["banned"]),
        experience=Experience(checkpoint.arrays),
    )


def to_rows(flips: Flips) -> list[list[Any]]:
    return [[*caller, *callee, inline] for (caller, callee), inline in flips.items()]


def from_rows(rows: list[list[Any]]) -> dict[Any, Any]:
    return {(FunctionKey(*row[:2]), FunctionKey(*row[2:4])): row[4] for row in rows}
