"""Where a training run stands after a step, and its form in a checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from es.jobs import Observations
from es.learner.blackbox import LearnerState, state_from_arrays, state_to_arrays
from es.optimizers import Vector
from es.optimizers.ascent import AscentState
from es.policy.arithmetic import Rows
from es.policy.file import allocator_from_json, allocator_to_json, policy_from_json, policy_to_json
from es.policy.names import EVERY_CALLER, Choices, FunctionKey
from es.policy.policy import Allocator, Network, Policy
from es.project.build import BuildSummary
from es.register_choices import ChoiceSearch
from es.runs.directory import Checkpoint
from es.training.distillation import Predictor
from es.training.fitting import Examples
from es.training.histories import Histories
from es.training.migration import migrated_values
from es.training.objective import ModuleDeck
from es.training.workload import Survey, ValidatedNetwork

Metrics = dict[str, Any]  # One line of metrics.jsonl.
WARM_START, OPTIMIZER, PPO, CHOICES = "warm_start", "optimizer", "ppo", "choices"  # The phases.


@dataclass(frozen=True)
class RoundMemory:
    """What rounds of probes measured."""

    examples: Examples
    tried: Sequence[int]  # The tag of each flip made.


@dataclass(frozen=True, kw_only=True)
class RunState:
    """All that a training run needs to take its next step."""

    survey: Survey
    sample_rows: Rows  # Some call sites' features, for the report.
    network: Network
    deck: ModuleDeck
    step: int = 0
    compiles: int = 0
    failures: int = 0
    validated: bool = True  # Whether `network` has had its chance to become `best`.
    best: ValidatedNetwork | None = None  # The best network, even if the compiler does better.
    stale_rounds: int = 0  # Rounds of the warm start since the last new best.
    memory: RoundMemory | None = None
    learner: LearnerState | None = None  # Of an optimizer that compiles each of its points.
    first_moments: Vector | None = None  # The inputs' mean and deviation, as two rows.
    thresholds: Mapping[int, Sequence[BuildSummary]] = field(default_factory=dict)
    phase_steps: Mapping[str, int] = field(default_factory=dict)
    gains: Mapping[str, float] = field(default_factory=dict)  # Each phase's, recently, as a share.
    ascent: AscentState | None = None  # PPO's.
    predictor: Predictor | None = None  # Of random network distillation.
    # PPO's moving averages of cost: by module, and then by function.
    averages: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    search: ChoiceSearch | None = None
    held: Choices = field(default_factory=dict)  # Decisions that keep the networks to the rules.

    def steps_of(self, phase: str) -> int:
        return self.phase_steps.get(phase, 0)

    @property
    def baseline_bytes(self) -> int:
        return sum(build.linked_bytes for build in self.survey.baseline)

    @property
    def best_bytes(self) -> int:
        """The size under the best network, or with none if that is smaller."""
        plain = self.survey.base_bytes or self.baseline_bytes
        return min(plain, self.best.linked_bytes) if self.best else plain

    def module_costs(self, validated: ValidatedNetwork) -> Iterator[tuple[int, int]]:
        """Each validation module's object bytes under plain clang, and under the network."""
        for plain, build in zip(self.survey.baseline, validated.builds, strict=True):
            sizes = build.module_bytes
            yield from ((size, sizes.get(name, size)) for name, size in plain.module_bytes.items())

    def after_validating(self, validated: ValidatedNetwork) -> Self:
        is_best = self.best is None or validated.is_better_than(self.best)
        return replace(
            self, validated=True, held=validated.held, best=validated if is_best else self.best
        )

    @property
    def observations(self) -> Observations:
        data = self.sample_rows.astype("<i8").tobytes()
        return Observations(tuple(self.survey.feature_names), data)


_PLAIN = (
    *("step", "compiles", "failures", "validated", "stale_rounds"),
    *("phase_steps", "gains", "averages"),
)


def to_checkpoint(state: RunState) -> Checkpoint:
    values = {name: getattr(state, name) for name in _PLAIN}
    values |= {"cursor": state.deck.cursor}
    values["survey"] = {**vars(state.survey), "baseline": _to_json(state.survey.baseline)}
    values["network"] = policy_to_json(Policy(state.network))
    values["thresholds"] = {t: _to_json(builds) for t, builds in state.thresholds.items()}
    arrays: dict[str, np.ndarray] = {"sample_rows": state.sample_rows}
    arrays["baselines"] = state.deck.baselines
    values["held"] = [_rows(state.held), _rows(state.best.held if state.best else {})]
    if state.best:
        values["best"] = _to_json(state.best.builds)
        if state.best.own_reward is not None:
            values["own_reward"] = state.best.own_reward
        if state.best.choices is not None:
            chosen = Allocator(state.best.network, state.best.choices)
            values["best_choices"] = allocator_to_json(chosen)
        arrays["best"] = np.array(state.best.network.weights, np.float32)
    if state.memory:
        # LLVM's features are 32-bit counts and costs.
        arrays["example_rows"] = state.memory.examples.rows.astype(np.int32)
        arrays["example_worth"] = state.memory.examples.worth
        arrays["tried"] = np.array(state.memory.tried, np.uint32)
        if histories := state.memory.examples.histories:
            arrays["history_rows"] = histories.rows.astype(np.int32)
            arrays |= {"history_windows": histories.windows, "history_states": histories.states}
    if state.first_moments is not None:
        arrays["first_moments"] = state.first_moments
    if state.learner:
        arrays |= {f"learner.{name}": a for name, a in state_to_arrays(state.learner).items()}
    if state.ascent:
        saved = state_to_arrays(LearnerState(0, state.ascent))
        arrays |= {f"ppo.{name}": each for name, each in saved.items()}
    if state.predictor:
        saved = state_to_arrays(LearnerState(0, state.predictor.ascent, state.predictor.errors))
        arrays |= {f"predictor.{name}": each for name, each in saved.items()}
    if state.search:
        values["search"] = state.search.to_json()
    return Checkpoint(values, arrays)


def from_checkpoint(checkpoint: Checkpoint) -> RunState:
    arrays = checkpoint.arrays
    learner, ppo = (_learner(arrays, prefix) for prefix in ("learner.", "ppo."))
    values = migrated_values(dict(checkpoint.values), learner)
    survey = Survey(**{**values["survey"], "baseline": _builds(values["survey"]["baseline"])})
    network = policy_from_json(values["network"], "The checkpoint's network").network
    assert network
    best, memory = None, None
    held, best_held = map(_choices, values["held"])
    if "best" in values:
        builds, own_reward = _builds(values["best"]), values.get("own_reward")
        chosen = values.get("best_choices")
        choices = allocator_from_json(chosen).choices if chosen else None
        best = ValidatedNetwork(
            network.with_weights(arrays["best"]), builds, own_reward, choices, best_held
        )
    if "example_rows" in arrays:
        rows = arrays["example_rows"].astype(np.int64)
        examples = Examples(survey.feature_names, rows, arrays["example_worth"], _histories(arrays))
        memory = RoundMemory(examples, arrays["tried"].tolist())
    return RunState(
        survey=survey,
        sample_rows=arrays["sample_rows"],
        network=network,
        deck=ModuleDeck(arrays["baselines"], values["cursor"]),
        best=best,
        held=held,
        memory=memory,
        learner=learner,
        ascent=ppo.optimizer if ppo and isinstance(ppo.optimizer, AscentState) else None,
        predictor=_predictor(_learner(arrays, "predictor.")),
        search=ChoiceSearch.from_json(values["search"]) if "search" in values else None,
        first_moments=arrays.get("first_moments"),
        thresholds={int(t): _builds(builds) for t, builds in values["thresholds"].items()},
        **{name: values[name] for name in _PLAIN},
    )


def _histories(arrays: Mapping[str, np.ndarray]) -> Histories | None:
    if "history_rows" not in arrays:
        return None
    rows = arrays["history_rows"].astype(np.int64)
    return Histories(rows, arrays["history_windows"], arrays["history_states"])


def _predictor(saved: LearnerState | None) -> Predictor | None:
    if saved and saved.moments and isinstance(saved.optimizer, AscentState):
        return Predictor(saved.optimizer, saved.moments)
    return None


def _rows(choices: Choices) -> list[list[Any]]:
    return [[*callee, inline] for (_, callee), inline in choices.items()]


def _choices(rows: Sequence[Sequence[Any]]) -> Choices:
    return {(EVERY_CALLER, FunctionKey(name, source)): inline for name, source, inline in rows}


def _learner(arrays: Mapping[str, np.ndarray], prefix: str) -> LearnerState | None:
    own = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
    return state_from_arrays(own) if own else None


def _to_json(builds: Sequence[BuildSummary]) -> list[dict[str, Any]]:
    return [vars(build) for build in builds]


def _builds(rows: Sequence[Mapping[str, Any]]) -> list[BuildSummary]:
    return [BuildSummary(**row) for row in rows]
