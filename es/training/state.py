"""Where a training run stands after a step, and its form in a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from es.compiler.job import Observations
from es.learner.blackbox import LearnerState, state_from_arrays, state_to_arrays
from es.optimizers import Vector
from es.policy.arithmetic import Rows
from es.policy.file import policy_from_json, policy_to_json
from es.policy.policy import Network, Policy
from es.project.project import Build
from es.runs.directory import Checkpoint
from es.training.fitting import Examples
from es.training.warm_start import Experience


@dataclass(frozen=True)
class Survey:
    """What the first look at the corpora fixed for the whole run."""

    module_cap: int  # For any sample. A small first budget lowers it.
    feature_names: Sequence[str]
    sharing: Sequence[Mapping[str, int]]  # For each training corpus.
    typical_bytes: float
    idle_modules: int  # Of those surveyed, how many have no decision to make.
    baseline: Sequence[Build]  # For each validation project.


@dataclass(frozen=True)
class Candidate:
    """Exactly these weights gave these builds of the validation projects."""

    network: Network
    builds: Sequence[Build]

    @property
    def linked_bytes(self) -> int:
        return sum(build.linked_bytes for build in self.builds)


@dataclass(frozen=True)
class RunState:
    survey: Survey
    sample_rows: Rows  # Some questions, for the report.
    network: Network
    baselines: Vector  # See SizeObjective, for this and `cursor`.
    cursor: int = 0
    step: int = 0
    compiles: int = 0
    failures: int = 0
    validated: bool = True  # Whether `network` has had its chance to become `best`.
    best: Candidate | None = None  # The best network, even if the compiler does better.
    stale_rounds: int = 0
    experience: Experience | None = None
    learner: LearnerState | None = None  # None until the warm start is over.
    first_moments: Vector | None = None  # The inputs' mean and deviation, as two rows.
    thresholds: Mapping[int, Sequence[Build]] = field(default_factory=dict)

    @property
    def observations(self) -> Observations:
        data = self.sample_rows.astype("<i8").tobytes()
        return Observations(tuple(self.survey.feature_names), data)


_PLAIN = ("cursor", "step", "compiles", "failures", "validated", "stale_rounds")


def to_checkpoint(state: RunState) -> Checkpoint:
    values = {name: getattr(state, name) for name in _PLAIN}
    values["survey"] = {**vars(state.survey), "baseline": _to_json(state.survey.baseline)}
    values["network"] = policy_to_json(Policy(state.network))
    values["thresholds"] = {t: _to_json(builds) for t, builds in state.thresholds.items()}
    arrays = {"sample_rows": state.sample_rows, "baselines": state.baselines}
    if state.best:
        values["best"] = _to_json(state.best.builds)
        arrays["best"] = np.array(state.best.network.weights, np.float32)
    if state.experience:
        # LLVM's features are 32-bit counts and costs.
        arrays["example_rows"] = state.experience.examples.rows.astype(np.int32)
        arrays["example_worth"] = state.experience.examples.worth
        arrays["tried"] = np.array(state.experience.tried, np.uint32)
    if state.first_moments is not None:
        arrays["first_moments"] = state.first_moments
    if state.learner:
        arrays |= {f"learner.{name}": a for name, a in state_to_arrays(state.learner).items()}
    return Checkpoint(values, arrays)


def from_checkpoint(checkpoint: Checkpoint) -> RunState:
    values, arrays = checkpoint.values, checkpoint.arrays
    survey = Survey(**{**values["survey"], "baseline": _builds(values["survey"]["baseline"])})
    network = policy_from_json(values["network"], "The checkpoint's network").network
    assert network
    best, experience = None, None
    if "best" in values:
        best = Candidate(network.with_weights(arrays["best"]), _builds(values["best"]))
    if "example_rows" in arrays:
        rows = arrays["example_rows"].astype(np.int64)
        examples = Examples(survey.feature_names, rows, arrays["example_worth"])
        experience = Experience(examples, arrays["tried"].tolist())
    learner = {k.removeprefix("learner."): a for k, a in arrays.items() if k.startswith("learner.")}
    return RunState(
        survey,
        arrays["sample_rows"],
        network,
        arrays["baselines"],
        best=best,
        experience=experience,
        learner=state_from_arrays(learner) if learner else None,
        first_moments=arrays.get("first_moments"),
        thresholds={int(t): _builds(builds) for t, builds in values["thresholds"].items()},
        **{name: values[name] for name in _PLAIN},
    )


def _to_json(builds: Sequence[Build]) -> list[dict[str, Any]]:
    return [vars(build) for build in builds]


def _builds(rows: Sequence[Mapping[str, Any]]) -> list[Build]:
    return [Build(**row) for row in rows]
