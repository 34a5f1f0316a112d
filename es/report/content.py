"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from es.comparison import Comparison
from es.jobs import Observations
from es.report.sweep_verdict import SweepVerdict
from es.report.verdict import Verdict

# Lines of metrics.jsonl: `step` and `compiles`, and where the step was validated,
# `validation_bytes`, `best_bytes` and `baseline_bytes`. Training adds `phase` and `mean_reward`.
Metrics = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Report:
    """The content of one page: a verdict, and the detail behind it. Empty sections are left out."""

    kind: Literal["training", "tuning", "sweep", "evaluation"]
    verdict: Verdict | None = None
    metrics: Metrics = ()
    observations: Sequence[Observations] = ()  # A sample, to rank the network's features on.
    run_directory: Path | None = None  # Where `save_reproducer` wrote.
    sweep: SweepVerdict | None = None  # A sweep has this in place of `verdict`.

    @property
    def comparison(self) -> Comparison | None:
        return self.verdict.comparison if self.verdict else None

    @property
    def finished(self) -> bool:
        return all(each.finished for each in (self.verdict, self.sweep) if each)
