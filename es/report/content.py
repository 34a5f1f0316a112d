"""What a report is made from. Sections without data are left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from es.compiler.job import Observations
from es.policy.policy import Policy
from es.project.comparison import Comparison

# Lines of metrics.jsonl: `step` and `compiles`, and where the step was validated,
# `validation_bytes`, `best_bytes` and `baseline_bytes`. Training adds `phase` and `mean_reward`.
Metrics = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Trial:
    """One point of a sweep."""

    name: str
    settings: Mapping[str, object]
    gains: Sequence[float]  # For each finished seed, the share of linked bytes saved.
    curves: Sequence[Metrics] = ()  # For each seed.
    note: str = ""  # Why it has no result or a partial one, as in "stopped early".


@dataclass(frozen=True)
class Report:
    kind: Literal["training", "tuning", "sweep", "evaluation"]
    comparison: Comparison | None = None  # The treemap needs `Project(by_function=True)`.
    metrics: Metrics = ()
    trials: Sequence[Trial] = ()  # The best first.
    policy: Policy | None = None
    policy_path: Path | None = None
    observations: Sequence[Observations] = ()  # A sample, to rank the network's features on.
    run_directory: Path | None = None  # Where `save_reproducer` wrote.
    finished: bool = True
    all_levels: bool = False  # Measured with --all_levels, so es_cc needs it too.
