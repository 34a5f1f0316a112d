"""A search's state as a checkpoint holds it. Builds are not stored; a resume makes them again."""

from dataclasses import asdict, replace
from typing import Any

from es.policy.names import FunctionKey
from es.runs.directory import Checkpoint
from es.tuning.inlining.moves import Flips
from es.tuning.inlining.ranking import Experience
from es.tuning.inlining.search import Progress, Search


def stored(search: Search) -> Checkpoint:
    progress = search.progress
    values = {
        "compiles": search.builder.runner.compiles,
        "uses_network": search.builder.template.network is not None,
        "best": _rows(search.best.choices),
        "current": None if search.current is search.best else _rows(search.current.choices),
        "banned": sorted(search.limits.banned),
        "advice": [[*function, leaning] for function, leaning in search.advice.items()],
        "progress": {
            **asdict(replace(progress, regions=[])),
            "regions": [_rows(flips) for flips in progress.regions],
        },
    }
    return Checkpoint(values, search.experience.arrays())


def is_tuning(checkpoint: Checkpoint) -> bool:
    return "uses_network" in checkpoint.values


def restore(search: Search, checkpoint: Checkpoint) -> None:
    values, builder = checkpoint.values, search.builder
    if not values["uses_network"]:
        builder.template = replace(builder.template, network=None)
    search.best = search.current = builder.build(_flips(values["best"]), builder.baseline)
    if values["current"] is not None:
        search.current = builder.build(_flips(values["current"]), search.best)
    search.limits.banned = {FunctionKey(*key) for key in values["banned"]}
    search.advice = {
        FunctionKey(name, source): leaning for name, source, leaning in values["advice"]
    }
    progress = Progress(**values["progress"])
    progress.forced = [FunctionKey(*key) for key in progress.forced]
    progress.regions = [_flips(rows) for rows in values["progress"]["regions"]]
    search.progress, search.experience = progress, Experience(checkpoint.arrays)
    search.budget.resume_at(values["compiles"])


def _rows(flips: Flips) -> list[list[Any]]:
    return [[*caller, *callee, inline] for (caller, callee), inline in flips.items()]


def _flips(rows: list[list[Any]]) -> dict[Any, Any]:
    return {(FunctionKey(*row[:2]), FunctionKey(*row[2:4])): row[4] for row in rows}
