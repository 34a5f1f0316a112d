"""Drives an optimizer against an objective, one reproducible step at a time."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from es.errors import InputError
from es.optimizers import Batch, Group, Moments, Optimizer, Vector, checks
from es.optimizers.ascent import AscentState, norm
from es.optimizers.base import OptimizerState, batch_size, is_optimizer
from es.optimizers.rewards import Rewards, reward_table, too_few_succeeded
from es.optimizers.trust_region import TrustRegionState

STATE_FORMAT_VERSION = 1
_STATE_KINDS: dict[str, type] = {"ascent": AscentState, "trust_region": TrustRegionState}
_OWN_KIND = "own"  # The state of a user's optimizer.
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
class _SavedState:
    """The state of a user's optimizer as it was saved. Only that optimizer knows its class."""

    weights: Vector
    values: Mapping[str, Any]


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
        expected = "an optimizer, such as MonteCarlo(), or an object with init, ask and tell"
        checks.require(is_optimizer(optimizer), "optimizer", optimizer, expected)
        if not isinstance(objective, Objective):
            expected = "a function of a vector, or an object with an `evaluate` method"
            checks.require(callable(objective), "objective", objective, expected)
            objective = FunctionObjective(objective)
        start = LearnerState(
            0, _checked("init", optimizer.init(checks.weight_vector(initial_weights)))
        )
        if state is not None:
            state = _restored(state, type(start.optimizer))
            _check_resumable(state, start)
        self._optimizer, self._objective, self._seed = optimizer, objective, seed
        self._state = start if state is None else state

    @property
    def state(self) -> LearnerState:
        return self._state

    def next_batch_size(self) -> int:
        """The number of points that the next step hands to the objective, repeats included."""
        return batch_size(self._optimizer, self._state.optimizer)

    def steps(self, n: int | None = None) -> Iterator[Step]:
        """Takes `n` more steps, or has no end. A step that raises leaves `state` as it was."""
        if n is not None:
            checks.count("The number of steps", n, minimum=0)
        return (self._step() for _ in (itertools.count() if n is None else range(n)))

    def _step(self) -> Step:
        before = self._state
        noise = np.random.SeedSequence(self._seed, spawn_key=(_NOISE_STREAM, before.step))
        batch = self._optimizer.ask(before.optimizer, np.random.default_rng(noise))
        evaluation = self._objective.evaluate(groups_of(batch, before.weights), self._context())
        checks.instance("The result of `evaluate`", evaluation, Evaluation)
        table = reward_table(batch, evaluation.rewards)
        # An optimizer need know only one spelling of a failure.
        rewards = [[None if math.isnan(each) else each for each in row] for row in table.tolist()]
        after = _checked("tell", self._optimizer.tell(before.optimizer, batch, rewards))
        figures = after.diagnostics() if hasattr(after, "diagnostics") else {}
        succeeded = table[~np.isnan(table)]
        record = Step(
            index=before.step,
            weights=after.weights.copy(),
            mean_reward=math.fsum(succeeded) / succeeded.size if succeeded.size else None,
            best_reward=float(succeeded.max()) if succeeded.size else None,
            evaluations=table.size,
            failures=table.size - succeeded.size,
            skipped=too_few_succeeded(table),
            diagnostics={**figures, "step_norm": norm(after.weights - before.weights)},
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


def _checked(method: str, state: Any) -> Any:
    weights = getattr(state, "weights", None)
    if not isinstance(weights, np.ndarray) or weights.ndim != 1:
        raise InputError(
            f"The optimizer's {method} returned {state!r:.80}.",
            "It must return a state whose `weights` are a flat NumPy array.",
        )
    return state


def groups_of(batch: Any, weights: Vector) -> Sequence[Group]:
    """What an optimizer's `ask` returned, checked and as groups of vectors."""
    if isinstance(batch, Batch):
        return batch
    try:
        points = np.array(batch, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 3 or not points.size or points.shape[2] != weights.size:
        raise InputError(
            f"The optimizer's ask must return groups of points, each of {weights.size} numbers.",
            "Return lists of equal length, as in [[x + noise, x - noise], ...] or [[x], [y]].",
        )
    return [tuple(group) for group in points]


def _restored(state: LearnerState, kind: type) -> LearnerState:
    saved = state.optimizer
    if isinstance(saved, _SavedState) and set(saved.values) == set(_field_names(kind)):
        return LearnerState(state.step, kind(**saved.values), state.moments)
    return state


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
    kind = kinds[0] if kinds else _OWN_KIND
    values = {"format_version": STATE_FORMAT_VERSION, "step": state.step, "kind": kind}
    values |= _flatten("optimizer", state.optimizer) if kinds else _flatten_own(state.optimizer)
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
        if (kind := arrays["kind"].item()) == _OWN_KIND:
            optimizer = _rebuild_own(arrays)
        else:
            optimizer = _rebuild("optimizer", _STATE_KINDS[kind], arrays)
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


def _field_names(kind: type) -> Sequence[str]:
    if is_dataclass(kind):
        return [field.name for field in fields(kind) if field.init]
    return getattr(kind, "_fields", ())


def _flatten_own(state: Any) -> dict[str, Any]:
    values = {name: getattr(state, name) for name in _field_names(type(state))}
    values = dict(state.values) if isinstance(state, _SavedState) else values
    plain = (np.ndarray, np.generic, int, float, str)
    odd = [n for n, v in values.items() if not isinstance(v, plain) or np.array(v).dtype == object]
    if odd or not values:
        cause = f"Its field {odd[0]} is a {type(values[odd[0]]).__name__}." if odd else ""
        raise InputError(
            f"The optimizer's state, a {type(state).__name__}, cannot be saved. {cause}".strip(),
            "Make it a dataclass or a named tuple of NumPy arrays, numbers and strings.",
        )
    return {"weights": state.weights, **{f"optimizer.{n}": v for n, v in values.items()}}


def _rebuild_own(arrays: Mapping[str, np.ndarray]) -> Any:
    names = [name for name in arrays if name.startswith("optimizer.")]
    found = {name.removeprefix("optimizer."): np.array(arrays[name]) for name in names}
    values = {name: value if value.ndim else value.item() for name, value in found.items()}
    return _SavedState(np.array(arrays["weights"]), values)
