"""PPO's update (Schulman et al. 2017): steps up a clipped surrogate of the reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from es.optimizers import Adam
from es.optimizers.ascent import AscentState, norm
from es.optimizers.blas import one_thread
from es.policy.arithmetic import BoundNetwork, Floats, Rows, split_layers
from es.policy.policy import Network
from es.training.fitting import quick_scores, weight_gradient
from es.training.settings import Ppo

Indices = NDArray[np.intp]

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
    def joined(parts: Sequence["SampledAnswers"]) -> "SampledAnswers":
        names = ("rows", "chosen", "scored", "candidates", "advantages", "holds")
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return SampledAnswers(parts[0].feature_names, *columns)


def improved(
    settings: Ppo,
    network: Network,
    ascent: AscentState | None,
    answers: SampledAnswers,
    rng: np.random.Generator,
    objective: "type[Surrogate] | None" = None,
) -> tuple[AscentState, dict[str, float]]:
    """Adam's state after the updates, which holds the new weights, and figures about them."""
    weights = np.array(network.weights, np.float64)
    state = replace(ascent, weights=weights) if ascent else AscentState.at(weights)
    if not answers.advantages.any():
        return state, {}
    surrogate = (objective or Surrogate)(settings, network, answers)
    adam = Adam(settings.learning_rate, epsilon=settings.epsilon)
    totals = np.cumsum(np.abs(answers.advantages) + answers.holds, dtype=np.float64)
    batch = settings.batch_size * settings.sequence_length
    with one_thread():
        for _ in range(settings.updates):
            # Drawing by the advantage's size, not multiplying by it, keeps large ones from jolting.
            drawn = totals.searchsorted(rng.random(batch) * totals[-1])
            gradient = surrogate.gradient(state.weights, drawn) - settings.l2 * state.weights
            if settings.longest_gradient and norm(gradient) > settings.longest_gradient:
                gradient *= settings.longest_gradient / norm(gradient)
            state = adam.step(state, gradient)
        return state, {**state.diagnostics(), **surrogate.diagnostics(state.weights)}


class Surrogate:
    """The clipped objective, with its bonus for entropy, on answers that `network` drew."""

    def __init__(self, settings: Ppo, network: Network, answers: SampledAnswers) -> None:
        self._settings, self._network, self._answers = settings, network, answers
        bound = BoundNetwork(network, answers.feature_names)
        self._inputs, self._priors = bound.inputs(answers.rows), bound.prior(answers.rows)
        self._starts = np.cumsum(answers.candidates) - answers.candidates
        with one_thread():
            self._old = self._all_log_chances(np.array(network.weights))

    def gradient(self, weights: np.ndarray, questions: Indices) -> NDArray[np.float64]:
        """The gradient of the mean over these questions, each with the sign of its advantage."""
        counts = self._answers.candidates[questions]
        shifts = self._starts[questions] - (np.cumsum(counts) - counts)
        rows = np.arange(counts.sum()) + shifts.repeat(counts)
        layers = split_layers(self._network, weights.astype(np.float32))
        slopes = partial(self._slopes, questions, rows)
        return weight_gradient(layers, self._inputs[rows], slopes) * (len(rows) / len(questions))

    def diagnostics(self, weights: np.ndarray) -> dict[str, float]:
        new, count = self._all_log_chances(weights), len(self._starts)
        ratios = np.exp(new - self._old)[self._answers.chosen]
        return {
            "entropy": float(-(np.exp(new) * new).sum() / count),
            "kl_divergence": float((np.exp(self._old) * (self._old - new)).sum() / count),
            "clipped_share": float(np.mean(np.abs(ratios - 1) > self._settings.clip)),
        }

    def _slopes(self, questions: Indices, rows: Indices, outputs: Floats) -> Floats:
        """The objective's derivative by each candidate's score."""
        answers, settings = self._answers, self._settings
        counts, chosen = answers.candidates[questions], answers.chosen[rows]
        scores = (outputs + self._priors[rows]) * answers.scored[rows]
        logs = _log_softmax(scores, counts)
        chances, ratios = np.exp(logs), np.exp((logs - self._old[rows])[chosen].clip(max=20))
        pulls = self._pulls(ratios, np.sign(answers.advantages[questions]))
        entropies = -np.add.reduceat(chances * logs, np.cumsum(counts) - counts)
        slopes = pulls.repeat(counts) * (chosen - chances)
        is_held = (answers.holds[questions] > 0).repeat(counts)
        slopes += is_held * (np.exp(self._old[rows]) - chances)
        slopes -= is_held * _RESTRAINT * (scores - scores.clip(-_SURE, _SURE))
        slopes -= settings.entropy * chances * (logs + entropies.repeat(counts))
        return (slopes * answers.scored[rows]).astype(np.float32)

    def _pulls(self, ratios: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """The objective's derivative by the logarithm of each answer's chance."""
        clip, upper = self._settings.clip, self._settings.upper_clip
        limits = np.where(signs > 0, clip if upper is None else upper, clip)
        return np.where(signs * (ratios - 1) < limits, signs * ratios, 0)

    def _all_log_chances(self, weights: np.ndarray) -> np.ndarray:
        layers = split_layers(self._network, weights.astype(np.float32))
        scores = (quick_scores(layers, self._inputs) + self._priors) * self._answers.scored
        return _log_softmax(scores, self._answers.candidates)


class Likelihood(Surrogate):
    """The log-likelihood of the answers. Cloning climbs this in place of the surrogate."""

    def _pulls(self, ratios: np.ndarray, signs: np.ndarray) -> np.ndarray:
        return signs


def _log_softmax(scores: np.ndarray, counts: Indices) -> np.ndarray:
    starts = np.cumsum(counts) - counts
    shifted = (scores - np.maximum.reduceat(scores, starts).repeat(counts)).astype(np.float64)
    return shifted - np.log(np.add.reduceat(np.exp(shifted), starts)).repeat(counts)
