"""Behavioural cloning: a general policy, fitted to decisions that were made some other way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from es.compilers.base import Module
from es.errors import InputError
from es.jobs import Result
from es.optimizers import Vector
from es.policy.allocation import EVICTS_NOTHING, MASK, SLOTS, USUAL_LAYERS, first_network, in_steps
from es.policy.arithmetic import BoundNetwork, Rows, split_layers
from es.policy.initial import initial_network, with_memory
from es.policy.policy import EVICTION, Network
from es.training.backpropagation import quick_scores
from es.training.draws import random_stream
from es.training.first_state import observed_rows
from es.training.fitting import Examples, Fit
from es.training.histories import Histories
from es.training.policy_gradient import Likelihood, SampledAnswers, improved
from es.training.settings import Cloning, Ppo, TrainingSettings, require_state_can_be_carried

_FIT = Fit(updates=3000)
_IMITATE = Ppo(updates=2000, batch_size=128, learning_rate=0.01, entropy=0.0)
_MEMORY_STAGES = 4  # A memory's stored states go stale, so each stage works them out again.
_CURVE_POINTS, _CURVE_QUESTIONS = 50, 2000


@dataclass(frozen=True)
class Demonstrations:
    """The questions of some modules, one module after another, with the answers to be learned."""

    feature_names: Sequence[str]
    rows: Rows
    inlined: np.ndarray
    lengths: Sequence[int]  # How many questions each module asked.
    weights: Sequence[float] | None = None  # How much each module's answers count.

    @staticmethod
    def of(results: Mapping[Module, Result]) -> "Demonstrations":
        """From compiles that returned their observations and their trajectories."""
        names, rows = observed_rows(results)
        trajectories = [result.trajectory for result in results.values()]
        inlined = np.frombuffer(b"".join(trajectories), np.bool_)
        return Demonstrations(names, rows, inlined, [*map(len, trajectories)])

    def agreement(self, network: Network) -> float:
        bound = BoundNetwork(network, self.feature_names)
        scores = bound.scores(self.rows, bound.states(self.rows, self.lengths))
        return float(np.mean((scores > 0) == self.inlined))

    def examples(self, network: Network, unrolled_steps: int) -> Examples:
        weights = 1.0 if self.weights is None else np.repeat(self.weights, self.lengths)
        names, worth = self.feature_names, np.where(self.inlined, weights, -weights)
        histories = Histories.of(network, names, self.rows, self.lengths, unrolled_steps)
        return Examples(names, self.rows, worth, histories)


@dataclass(frozen=True)
class Clone:
    """A network that was fitted to recorded decisions, and how well it repeats them."""

    network: Network
    decisions: int
    agreement: float  # The share of those decisions that the network repeats.
    rule_agreement: float  # The same for the rule that the network starts from.


@dataclass
class Curve:
    """The figures of one fit or of several in a row, by the number of updates so far."""

    on_point: Callable[[Mapping[str, Any]], None] = lambda point: None
    updates: int = 0

    def add(self, figures: Mapping[str, float]) -> None:
        self.on_point({"step": self.updates, **figures})

    def watcher(
        self, interval: int, measure: Callable[[Vector], Mapping[str, float]]
    ) -> Callable[[Vector], None]:
        def watch(weights: Vector) -> None:
            self.updates += 1
            if self.updates % interval == 0:
                self.add(measure(weights))

        return watch


def clone_inlining(shown: Demonstrations, settings: Cloning, seed: int, curve: Curve) -> Clone:
    rule = untrained_network(shown, settings, seed)
    fitted = imitating(rule, shown, settings, random_stream(seed, "clone"), curve)
    before, after = shown.agreement(rule), shown.agreement(fitted)
    return Clone(fitted if after > before else rule, len(shown.rows), max(before, after), before)


def untrained_network(shown: Demonstrations, settings: Cloning, seed: int) -> Network:
    """A network of the shape that the settings ask for, which decides as `-Oz` does."""
    layers, names = settings.hidden_layers, shown.feature_names
    layers = TrainingSettings.hidden_layers if layers is None else layers
    if settings.network == "dense":
        return initial_network(names, shown.rows, layers, seed)
    dense = initial_network(names, shown.rows, settings.recurrence.input_layers + layers, seed)
    return with_memory(dense, settings.recurrence.memory, random_stream(seed, "memory"))


def imitating(
    network: Network,
    shown: Demonstrations,
    settings: Cloning,
    rng: np.random.Generator,
    curve: Curve,
) -> Network:
    """The network after further updates toward these answers."""
    updates = settings.updates or _FIT.updates
    answers_per_draw = 1 if network.memory else settings.sequence_length
    fit = replace(
        _FIT,
        batch_size=(settings.batch_size or _FIT.batch_size) * answers_per_draw,
        step_size=settings.learning_rate or _FIT.step_size,
        epsilon=settings.epsilon,
        longest_gradient=settings.longest_gradient,
    )
    stages = min(_MEMORY_STAGES, updates) if network.memory else 1
    for stage in range(stages):
        examples = shown.examples(network, settings.unrolled_steps)
        watch = curve.watcher(_interval(settings, updates), _measure(network, examples))
        network = replace(fit, updates=(updates + stage) // stages)(network, examples, rng, watch)
    return network


def _interval(settings: Cloning, updates: int) -> int:
    return settings.evaluation_interval or max(updates // _CURVE_POINTS, 1)


def _measure(network: Network, examples: Examples) -> Callable[[Vector], dict[str, float]]:
    sample = examples.taken(slice(None, None, len(examples.rows) // _CURVE_QUESTIONS + 1))
    inputs, inlined = sample.inputs(network), sample.worth > 0

    def measure(weights: Vector) -> dict[str, float]:
        scores = quick_scores(split_layers(network, weights.astype(np.float32)), inputs)
        losses = np.logaddexp(0, np.where(inlined, -scores, scores))
        return {"loss": float(losses.mean()), "agreement": float(np.mean((scores > 0) == inlined))}

    return measure


def clone_eviction(
    features: Mapping[str, np.ndarray],
    evicted: np.ndarray,
    settings: Cloning,
    seed: int,
    curve: Curve,
) -> Clone:
    """Fits an eviction network. A feature has one value for each slot, or one for all slots."""
    require_state_can_be_carried(settings.network, EVICTION)
    layers = USUAL_LAYERS if settings.hidden_layers is None else settings.hidden_layers
    rule = first_network(EVICTION, layers, seed)
    columns = {**features, EVICTS_NOTHING: np.eye(SLOTS, dtype=np.int64)[-1]}
    if missing := [name for name in (MASK, *rule.feature_names) if name not in columns]:
        raise InputError(f"The traces lack {', '.join(missing)}.", "Record them with a later LLVM.")
    allowed, names = features[MASK] != 0, rule.feature_names
    chosen = (np.arange(SLOTS) == evicted[:, None])[allowed]
    if chosen.sum() != len(evicted):
        raise InputError("The traces evict a masked candidate.", "Record them again.")
    values = (np.broadcast_to(columns[name], allowed.shape)[allowed] for name in names)
    rows = np.column_stack([in_steps(v) if v.dtype.kind == "f" else v for v in values])
    scored, ones = np.ones(len(rows), bool), np.ones(len(evicted))
    answers = SampledAnswers(names, rows, chosen, scored, allowed.sum(axis=1), ones, 0 * ones)

    def figures(network: Network, questions: int = len(evicted)) -> dict[str, float]:
        legal, wanted = allowed[:questions], evicted[:questions]
        scores = np.full(legal.shape, -np.inf)
        scores[legal] = BoundNetwork(network, names).scores(rows[: legal.sum()])
        losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(wanted)), wanted]
        are_right = scores.argmax(axis=1) == wanted
        return {"loss": float(losses.mean()), "agreement": float(are_right.mean())}

    imitate = replace(
        _IMITATE,
        updates=settings.updates or _IMITATE.updates,
        batch_size=settings.batch_size or _IMITATE.batch_size,
        sequence_length=settings.sequence_length,
        learning_rate=settings.learning_rate or _IMITATE.learning_rate,
        epsilon=settings.epsilon,
        longest_gradient=settings.longest_gradient,
    )
    watch = curve.watcher(
        _interval(settings, imitate.updates),
        lambda weights: figures(rule.with_weights(weights), _CURVE_QUESTIONS),
    )
    rng = random_stream(seed, "clone")
    fitted = rule.with_weights(
        improved(imitate, rule, None, answers, rng, Likelihood, watch)[0].weights
    )
    before, after = figures(rule)["agreement"], figures(fitted)["agreement"]
    return Clone(fitted if after > before else rule, len(evicted), max(before, after), before)
