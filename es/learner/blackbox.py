"""Drives an optimizer against an objective, one reproducible step at a time."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from es.errors import InputError
from es.optimizers import Group, Moments, Optimizer, Vector, checks
from es.optimizers.ascent import AscentState, norm
from es.optimizers.base import OptimizerState
from es.optimizers.rewards import Rewards, reward_table, too_few_succeeded
from es.optimizers.trust_region import TrustRegionState

STATE_FORMAT_VERSION = 1
_STATE_KINDS: dict[str, type] = {"ascent": AscentState, "trust_region": TrustRegionState}
# Keeps the noise independent of samples that an objective draws from the same (seed, step).
_NOISE_STREAM = int.from_bytes(b"perturbations")


@dataclass(frozen=True, eq=False)
class Context:
    """What an objective is told about the step that it evaluates.

    An objective derives its samples from `seed` and `step` alone.

    `input_mean` and `input_std` cover the inputs of all earlier steps. They are None until an
    evaluation has reported moments.
    """

    seed: int
    step: int
    input_mean: Vector | None = None
    input_std: Vector | None = None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A reward, or None for a failure, per point of each group.

    Reporting the `moments` of the inputs seen in this step turns state normalisation on.
    """

    rewards: Rewards
    moments: Moments | None = None


@runtime_checkable
class Objective(Protocol):
    """The function to maximise, for rewards that are noisy or come in batches."""

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        """Evaluates all points of one group on the same random sample."""


@dataclass(frozen=True)
class FunctionObjective:
    """A plain function of a vector. It is called once for a point that a step repeats."""

    function: Callable[[Vector], float | None]

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        known: dict[bytes, float | None] = {}

        def reward(point: Vector) -> float | None:
            digest = hashlib.sha256(point.data).digest()
            if digest not in known:
                known[digest] = self.function(point.copy())
            return known[digest]

        return Evaluation([[reward(point) for point in group] for group in groups])


@dataclass(frozen=True, eq=False)
class LearnerState:
    """All that an exact resume needs, given the same optimizer, objective and seed."""

    step: int  # The number of steps taken, which is the index of the next.
    optimizer: OptimizerState
    moments: Moments | None = None

    @property
    def weights(self) -> Vector:
        return self.optimizer.weights


@dataclass(frozen=True, eq=False)
class Step:
    """The record of one step. The rewards cover the points that succeeded; None if none did."""

    index: int
    weights: Vector
    mean_reward: float | None
    best_reward: float | None
    evaluations: int
    failures: int
    skipped: bool
    diagnostics: dict[str, float]


class BlackboxLearner:
    """The loop that maximises an objective with an optimizer.

    The objective may be a plain function, which returns None or NaN when it fails.
    """

    def __init__(
        self,
        optimizer: Optimizer[Any],
        objective: Objective | Callable[[Vector], float | None],
        initial_weights: ArrayLike,
        seed: int = 0,
        *,
        state: LearnerState | None = None,
    ) -> None:
        checks.count("seed", seed, minimum=0)
        is_optimizer = hasattr(optimizer, "tell") and not isinstance(optimizer, type)
        checks.require(is_optimizer, "optimizer", optimizer, "an optimizer, such as MonteCarlo()")
        if not isinstance(objective, Objective):
            expected = "a function of a vector, or an object with an `evaluate` method"
            checks.require(callable(objective), "objective", objective, expected)
            objective = FunctionObjective(objective)
        start = LearnerState(0, optimizer.init(initial_weights))
        if state is not None:
            _check_resumable(state, start)
        self._optimizer, self._objective, self._seed = optimizer, objective, seed
        self._state = start if state is None else state

    @property
    def state(self) -> LearnerState:
        return self._state

    def next_batch_size(self) -> int:
        """The number of points that the next step hands to the objective, repeats included."""
        return self._optimizer.batch_size(self._state.optimizer)

    def steps(self, n: int | None = None) -> Iterator[Step]:
        """Takes `n` more steps, or has no end. A step that raises leaves `state` as it was."""
        if n is not None:
            checks.count("The number of steps", n, minimum=0)
        return (self._step() for _ in (itertools.count() if n is None else range(n)))

    def _step(self) -> Step:
        before = self._state
        noise = np.random.SeedSequence(self._seed, spawn_key=(_NOISE_STREAM, before.step))
        batch = self._optimizer.ask(before.optimizer, np.random.default_rng(noise))
        evaluation = self._objective.evaluate(batch, self._context())
        checks.instance("The result of `evaluate`", evaluation, Evaluation)
        table = reward_table(batch, evaluation.rewards)
        after = self._optimizer.tell(before.optimizer, batch, evaluation.rewards)
        succeeded = table[~np.isnan(table)]
        record = Step(
            index=before.step,
            weights=after.weights.copy(),
            mean_reward=math.fsum(succeeded) / succeeded.size if succeeded.size else None,
            best_reward=float(succeeded.max()) if succeeded.size else None,
            evaluations=table.size,
            failures=table.size - succeeded.size,
            skipped=too_few_succeeded(table),
            diagnostics={**after.diagnostics(), "step_norm": norm(after.weights - before.weights)},
        )
        moments, seen = before.moments, evaluation.moments
        if seen is not None and seen.count and not record.skipped:
            moments = seen if moments is None else moments.merged(seen)
        self._state = LearnerState(before.step + 1, after, moments)
        return record

    def _context(self) -> Context:
        step, moments = self._state.step, self._state.moments
        if moments is None:
            return Context(self._seed, step)
        return Context(self._seed, step, moments.mean.copy(), moments.std)


def _check_resumable(state: LearnerState, start: LearnerState) -> None:
    if type(state.optimizer) is not type(start.optimizer):
        raise InputError(
            "The saved state comes from another kind of optimizer. "
            "Resume with the optimizer that saved it, or start afresh from its weights."
        )
    if state.weights.shape != start.weights.shape:
        raise InputError(
            f"The saved state has {state.weights.size} weights, not {start.weights.size}. "
            "Resume with the problem that saved it, or start afresh."
        )


def state_to_arrays(state: LearnerState) -> dict[str, np.ndarray]:
    """A flat form for `np.savez`, which loads without pickle."""
    kinds = [name for name, kind in _STATE_KINDS.items() if type(state.optimizer) is kind]
    if not kinds:
        raise InputError("Only the states of MonteCarlo, Regression and TrustRegion can be saved.")
    values = {"format_version": STATE_FORMAT_VERSION, "step": state.step, "kind": kinds[0]}
    values |= _flatten("optimizer", state.optimizer)
    if state.moments is not None:
        values |= _flatten("moments", state.moments)
    return {name: np.array(value) for name, value in values.items()}


def state_from_arrays(arrays: Mapping[str, np.ndarray]) -> LearnerState:
    """The inverse of `state_to_arrays`. Other entries in `arrays` are ignored."""
    try:
        version = arrays["format_version"].item()
        if version != STATE_FORMAT_VERSION:
            raise InputError(
                f"The saved state has format {version}, and this version of es-inliner reads "
                f"format {STATE_FORMAT_VERSION}. Upgrade es-inliner."
            )
        optimizer = _rebuild("optimizer", _STATE_KINDS[arrays["kind"].item()], arrays)
        moments = _rebuild("moments", Moments, arrays) if "moments.count" in arrays else None
        return LearnerState(int(arrays["step"].item()), optimizer, moments)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The saved state is damaged or incomplete ({error}). Use an earlier one."
        ) from None


def _flatten(prefix: str, record: Any) -> dict[str, Any]:
    return {f"{prefix}.{field.name}": getattr(record, field.name) for field in fields(record)}


def _rebuild(prefix: str, kind: type, arrays: Mapping[str, np.ndarray]) -> Any:
    values = {field.name: np.array(arrays[f"{prefix}.{field.name}"]) for field in fields(kind)}
    if len({value.shape for value in values.values() if value.ndim}) != 1:
        raise ValueError(f"the {prefix} arrays differ in length")
    return kind(**{name: value if value.ndim else value.item() for name, value in values.items()})
