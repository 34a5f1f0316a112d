"""A sweep's runs as ordinary training runs, all on one pool."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from es.compiler.toolchain import Toolchain
from es.runs.runner import JobRunner
from es.sweep.run import Plan, Run, Score
from es.sweep.search import Search
from es.sweep.space import Space
from es.training.run import Budget, Training, TrainingRequest


@dataclass(frozen=True)
class RunTrainer:
    """`common` holds what all runs share. Each has its own runner, to count its compiles."""

    common: TrainingRequest
    toolchain: Toolchain
    runner_for: Callable[[Run], JobRunner]
    full_budget: int

    def __call__(self, run: Run, must_stop: Callable[[], bool]) -> Score | None:
        request = replace(
            self.common,
            settings=run.configuration.settings,
            config_text=run.configuration.text,
            seed=run.seed,
            output_path=run.path,
        )
        with Training(request, self.toolchain, self.runner_for(run)) as training:
            # A run sizes its samples by the first budget it sees, so show it the whole one.
            if training.state is None:
                list(training.run(Budget(self.full_budget, max_seconds=0)))
            for _ in training.run(Budget(run.max_compiles)):
                if must_stop():
                    return None
            return Score(training.best_bytes, training.baseline_bytes, training.compiles)


def sweep_identity(
    common: TrainingRequest, toolchain: Toolchain, space: Space, search: Search, plan: Plan
) -> dict[str, Any]:
    """What a resume may not change."""
    first = common.identity(toolchain)
    del first["kind of run"], first["seed"]
    every = [replace(common, settings=c.settings).identity(toolchain) for c in space.probes()]
    return {
        "kind of run": "sweep",
        "--vary": [f"{name} = {options!r}" for name, options in space.varied.items()],
        "--search": search.name,
        "--seeds": sorted(plan.seeds),
        "--early_stopping": plan.early_stopping,
        **first,
        "set of gin files": hashlib.sha256(repr(every).encode()).hexdigest()[:12],
    }
