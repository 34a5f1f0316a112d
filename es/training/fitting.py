"""Fitting a network to weighted examples of good decisions, by logistic regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from es.optimizers import Adam, Vector
from es.optimizers.ascent import AscentState, norm
from es.optimizers.blas import one_thread
from es.policy.arithmetic import Floats, Rows, split_layers
from es.policy.policy import Network
from es.training.backpropagation import Inputs, weight_gradient
from es.training.histories import Histories

Watch = Callable[[Vector], None]  # It is shown the weights after each update.


@dataclass(frozen=True)
class Examples:
    """Call sites' features, with what inlining is worth at each. Positive means inline."""

    feature_names: Sequence[str]
    rows: Rows
    worth: NDArray[np.floating]
    histories: Histories | None = None  # For a network with memory.

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        rows = np.concatenate([part.rows for part in parts])
        worth = np.concatenate([part.worth for part in parts])
        histories = Histories.joined([part.histories for part in parts])
        return Examples(parts[0].feature_names, rows, worth, histories)

    def taken(self, which: slice | np.ndarray) -> "Examples":
        histories = self.histories and self.histories.taken(which)
        return Examples(self.feature_names, self.rows[which], self.worth[which], histories)

    def inputs(self, network: Network) -> Inputs:
        return Inputs.of(network, self.feature_names, self.rows, self.histories)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A logistic regression of a network's output on examples, by Adam on random batches."""

    updates: int = 1200
    batch_size: int = 256
    step_size: float = 0.004
    epsilon: float = Adam.epsilon
    longest_gradient: float | None = None
    weight_decay: float = 0.25
    input_noise: float = 0.1  # Keeps the network from recognising single call sites.

    def __call__(
        self,
        network: Network,
        examples: Examples,
        rng: np.random.Generator,
        watch: Watch = lambda weights: None,
    ) -> Network:
        """Goes on from the network's weights, and returns the mean of the later iterates."""
        totals = np.cumsum(np.abs(examples.worth), dtype=np.float64)
        if not totals.size or not totals[-1]:
            return network
        inputs, targets = examples.inputs(network), (examples.worth > 0).astype(np.float32)
        adam, state = Adam(self.step_size, epsilon=self.epsilon), AscentState.at(network.weights)
        total, kept = np.zeros_like(state.weights), 0
        with one_thread():
            for update in range(self.updates):
                # Drawing by weight, not multiplying by it, keeps rare large ones from jolting.
                drawn = totals.searchsorted(rng.random(self.batch_size) * totals[-1])
                noise = rng.standard_normal((self.batch_size, inputs.values.shape[1]), np.float32)
                batch = inputs[drawn].with_noise(self.input_noise * noise)
                layers = split_layers(network, state.weights.astype(np.float32))
                slopes = partial(_log_likelihood_slopes, targets[drawn])
                gradient = weight_gradient(layers, batch, slopes)
                state = adam.step(state, shortened(gradient, self.longest_gradient))
                state.weights[:] *= 1 - self.step_size * self.weight_decay
                watch(state.weights)
                if 2 * update >= self.updates - 1 and (self.updates - 1 - update) % 10 == 0:
                    total, kept = total + state.weights, kept + 1
        return network.with_weights(total / kept)


def shortened(gradient: Vector, longest: float | None) -> Vector:
    if longest and norm(gradient) > longest:
        return gradient * (longest / norm(gradient))
    return gradient


def _log_likelihood_slopes(targets: Floats, scores: Floats) -> Floats:
    return targets - (1 + np.tanh(scores / 2)) / 2
