"""PPO's update (Schulman et al. 2017): steps up a clipped surrogate of the reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from es.optimizers import Adam
from es.optimizers.ascent import AscentState
from es.optimizers.blas import one_thread
from es.policy.allocation import PRIORITY_SPREAD
from es.policy.arithmetic import Floats, Rows, split_layers
from es.policy.policy import Network
from es.training.backpropagation import Inputs, quick_scores, weight_gradient
from es.training.fitting import Examples, Watch, shortened
from es.training.histories import Histories, Indices
from es.training.settings import Ppo

# A score past _SURE is drawn back. Scores would grow without end, and leave nothing to draw.
_SURE, _RESTRAINT = 4.0, 0.02


@dataclass(frozen=True)
class SampledAnswers:
    """Questions whose answers were drawn from the softmax of their candidates' scores.

    `rows`, `chosen` and `scored` have an entry for each candidate, and the others for each
    question. A candidate that is not `scored` has the score 0: that is the answer "do not inline".
    A question that was only seen has no advantage, but a `hold`: the weight of a KL penalty,
    and of one on very large scores.
    """

    feature_names: Sequence[str]
    rows: Rows
    chosen: NDArray[np.bool_]
    scored: NDArray[np.bool_]
    candidates: Indices
    advantages: NDArray[np.floating]
    holds: NDArray[np.floating]
    histories: Histories | None = None  # For a network with memory.
    # Whether the next question is of the same episode. Without this, each question stands alone.
    goes_on: NDArray[np.bool_] | None = None
    # Where the answer is a number, as a priority is: how far it was drawn above its one score.
    deviations: NDArray[np.floating] | None = None

    @staticmethod
    def of_calls(
        names: Sequence[str], rows: Rows, inlined: NDArray[np.bool_], advantages: np.ndarray
    ) -> "SampledAnswers":
        chosen, count = np.column_stack([~inlined, inlined]).ravel(), len(rows)
        scored, pairs = np.tile([False, True], count), np.full(count, 2)
        return SampledAnswers(
            names, rows.repeat(2, axis=0), chosen, scored, pairs, advantages, np.zeros(count)
        )

    @staticmethod
    def of_examples(examples: Examples, inlined: NDArray[np.bool_]) -> "SampledAnswers":
        """These answers, each with the advantage that its example's worth gives it."""
        advantages = np.where(inlined, examples.worth, -examples.worth)
        names, rows = examples.feature_names, examples.rows
        answers = SampledAnswers.of_calls(names, rows, inlined, advantages)
        return replace(answers, histories=examples.histories)

    @staticmethod
    def joined(parts: Sequence["SampledAnswers"]) -> "SampledAnswers":
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, column in vars(parts[0]).items()
            if isinstance(column, np.ndarray)
        }
        histories = Histories.joined([part.histories for part in parts])
        return SampledAnswers(parts[0].feature_names, histories=histories, **columns)

    def discounted(self, factor: float) -> "SampledAnswers":
        """Each answer also earns `factor` times all that the next one of its episode earns."""
        if not factor or self.goes_on is None:
            return self
        advantages = self.advantages.tolist()
        for index in np.flatnonzero(self.goes_on)[::-1].tolist():
            advantages[index] += factor * advantages[index + 1]
        return replace(self, advantages=np.array(advantages))


def improved(
    settings: Ppo,
    network: Network,
    ascent: AscentState | None,
    answers: SampledAnswers,
    rng: np.random.Generator,
    objective: "type[Surrogate] | None" = None,
    watch: Watch = lambda weights: None,
) -> tuple[AscentState, dict[str, float]]:
    """Adam's state after the updates, which holds the new weights, and figures about them."""
    weights = np.array(network.weights, np.float64)
    state = replace(ascent, weights=weights) if ascent else AscentState.at(weights)
    if not answers.advantages.any():
        return state, {}
    objective = objective or (Surrogate if answers.deviations is None else NumberSurrogate)
    surrogate = objective(settings, network, answers)
    adam = Adam(settings.learning_rate, epsilon=settings.epsilon)
    totals = np.cumsum(np.abs(answers.advantages) + answers.holds, dtype=np.float64)
    batch = settings.batch_size * (1 if network.memory else settings.sequence_length)
    with one_thread():
        for _ in range(settings.updates):
            # Drawing by the advantage's size, not multiplying by it, keeps large ones from jolting.
            drawn = totals.searchsorted(rng.random(batch) * totals[-1])
            gradient = surrogate.gradient(state.weights, drawn) - settings.l2 * state.weights
            state = adam.step(state, shortened(gradient, settings.longest_gradient))
            watch(state.weights)
        return state, {**state.diagnostics(), **surrogate.diagnostics(state.weights)}


class Surrogate:
    """The clipped objective, with its bonus for entropy, on answers that `network` drew."""

    def __init__(self, settings: Ppo, network: Network, answers: SampledAnswers) -> None:
        self._settings, self._network, self._answers = settings, network, answers
        rows = answers.rows[answers.scored]
        self._inputs = Inputs.of(network, answers.feature_names, rows, answers.histories)
        self._places = np.cumsum(answers.scored) - 1  # Of each scored candidate in the inputs.
        self._starts = np.cumsum(answers.candidates) - answers.candidates
        with one_thread():
            self._old_scores = self._all_scores(np.array(network.weights))
        self._old = _log_softmax(self._old_scores, answers.candidates)

    def gradient(self, weights: np.ndarray, questions: Indices) -> NDArray[np.float64]:
        """The gradient of the mean over these questions, each with the sign of its advantage."""
        counts = self._answers.candidates[questions]
        shifts = self._starts[questions] - (np.cumsum(counts) - counts)
        rows = np.arange(counts.sum()) + shifts.repeat(counts)
        layers = split_layers(self._network, weights.astype(np.float32))
        slopes = partial(self._slopes, questions, rows)
        inputs = self._inputs[self._places[rows[self._answers.scored[rows]]]]
        return weight_gradient(layers, inputs, slopes) * (len(inputs) / len(questions))

    def diagnostics(self, weights: np.ndarray) -> dict[str, float]:
        new = _log_softmax(self._all_scores(weights), self._answers.candidates)
        count = len(self._starts)
        ratios = np.exp(new - self._old)[self._answers.chosen]
        return {
            "entropy": float(-(np.exp(new) * new).sum() / count),
            "kl_divergence": float((np.exp(self._old) * (self._old - new)).sum() / count),
            "clipped_share": float(np.mean(np.abs(ratios - 1) > self._settings.clip)),
        }

    def _slopes(self, questions: Indices, rows: Indices, outputs: Floats) -> Floats:
        """The objective's derivative by the score of each candidate that has one."""
        answers, settings = self._answers, self._settings
        counts, chosen = answers.candidates[questions], answers.chosen[rows]
        scores = np.zeros(len(rows), np.float32)
        scores[answers.scored[rows]] = outputs
        logs = _log_softmax(scores, counts)
        chances, ratios = np.exp(logs), np.exp((logs - self._old[rows])[chosen].clip(max=20))
        pulls = self._pulls(ratios, np.sign(answers.advantages[questions]))
        entropies = -np.add.reduceat(chances * logs, np.cumsum(counts) - counts)
        slopes = pulls.repeat(counts) * (chosen - chances)
        is_held = (answers.holds[questions] > 0).repeat(counts)
        slopes += is_held * (np.exp(self._old[rows]) - chances)
        slopes -= is_held * _RESTRAINT * (scores - scores.clip(-_SURE, _SURE))
        slopes -= settings.entropy * chances * (logs + entropies.repeat(counts))
        return slopes[answers.scored[rows]].astype(np.float32)

    def _pulls(self, ratios: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """The objective's derivative by the logarithm of each answer's chance."""
        clip, upper = self._settings.clip, self._settings.upper_clip
        limits = np.where(signs > 0, clip if upper is None else upper, clip)
        return np.where(signs * (ratios - 1) < limits, signs * ratios, 0)

    def _all_scores(self, weights: np.ndarray) -> Floats:
        layers = split_layers(self._network, weights.astype(np.float32))
        scores = np.zeros(len(self._answers.rows), np.float32)
        scores[self._answers.scored] = quick_scores(layers, self._inputs)
        return scores


class NumberSurrogate(Surrogate):
    """The clipped objective for answers that were drawn from a normal curve around their score.

    The curve's spread is fixed, and so is its entropy.
    """

    def diagnostics(self, weights: np.ndarray) -> dict[str, float]:
        scores = self._all_scores(weights)
        ratios, _ = self._ratios(np.arange(len(scores)), scores)
        shifts = (scores - self._old_scores) / PRIORITY_SPREAD
        return {
            "kl_divergence": float(np.mean(shifts**2) / 2),
            "clipped_share": float(np.mean(np.abs(ratios - 1) > self._settings.clip)),
        }

    def _slopes(self, questions: Indices, rows: Indices, outputs: Floats) -> Floats:
        ratios, distances = self._ratios(questions, outputs)
        pulls = self._pulls(ratios, np.sign(self._answers.advantages[questions]))
        return (pulls * distances / PRIORITY_SPREAD).astype(np.float32)

    def _ratios(self, questions: Indices, scores: Floats) -> tuple[np.ndarray, np.ndarray]:
        """How much likelier each answer has become, and its distance from its score in spreads."""
        assert self._answers.deviations is not None
        old = self._answers.deviations[questions] / PRIORITY_SPREAD
        new = old + (self._old_scores[questions] - scores) / PRIORITY_SPREAD
        return np.exp(((old**2 - new**2) / 2).clip(max=20)), new


class Likelihood(Surrogate):
    """The log-likelihood of the answers. Cloning climbs this in place of the surrogate."""

    def _pulls(self, ratios: np.ndarray, signs: np.ndarray) -> np.ndarray:
        return signs


def _log_softmax(scores: np.ndarray, counts: Indices) -> np.ndarray:
    starts = np.cumsum(counts) - counts
    shifted = (scores - np.maximum.reduceat(scores, starts).repeat(counts)).astype(np.float64)
    return shifted - np.log(np.add.reduceat(np.exp(shifted), starts)).repeat(counts)
