"""Fitting a network to weighted examples of good decisions, by logistic regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from es.optimizers import Adam
from es.optimizers.ascent import AscentState
from es.optimizers.blas import one_thread
from es.policy.arithmetic import BoundNetwork, Floats, Rows, split_layers
from es.policy.policy import Network

_BATCH = 256

Layers = Sequence[tuple[Floats, Floats]]  # Each kernel, with its bias.


@dataclass(frozen=True)
class Examples:
    """Call sites' features, with what inlining is worth at each. Positive means inline."""

    feature_names: Sequence[str]
    rows: Rows
    worth: NDArray[np.floating]

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        rows = np.concatenate([part.rows for part in parts])
        return Examples(parts[0].feature_names, rows, np.concatenate([p.worth for p in parts]))

    def taken(self, which: slice | np.ndarray) -> "Examples":
        return Examples(self.feature_names, self.rows[which], self.worth[which])


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A logistic regression of a network's output on examples, by Adam on random batches."""

    updates: int = 1200
    step_size: float = 0.004
    weight_decay: float = 0.25
    input_noise: float = 0.1  # Keeps the network from recognising single call sites.

    def __call__(self, network: Network, examples: Examples, rng: np.random.Generator) -> Network:
        """Goes on from the network's weights, and returns the mean of the later iterates."""
        totals = np.cumsum(np.abs(examples.worth), dtype=np.float64)
        if not totals.size or not totals[-1]:
            return network
        bound = BoundNetwork(network, examples.feature_names)
        inputs, priors = bound.inputs(examples.rows), bound.prior(examples.rows)
        targets = (examples.worth > 0).astype(np.float32)
        adam, state = Adam(self.step_size), AscentState.at(network.weights)
        kept = []
        with one_thread():
            for update in range(self.updates):
                # Drawing by weight, not multiplying by it, keeps rare large ones from jolting.
                drawn = totals.searchsorted(rng.random(_BATCH) * totals[-1])
                noise = rng.standard_normal((_BATCH, inputs.shape[1]), np.float32)
                batch = inputs[drawn] + self.input_noise * noise
                layers = split_layers(network, state.weights.astype(np.float32))
                slopes = partial(_log_likelihood_slopes, priors[drawn], targets[drawn])
                state = adam.step(state, weight_gradient(layers, batch, slopes))
                state.weights[:] *= 1 - self.step_size * self.weight_decay
                if 2 * update >= self.updates - 1 and (self.updates - 1 - update) % 10 == 0:
                    kept.append(state.weights)
        return network.with_weights(np.mean(kept, axis=0))


def _log_likelihood_slopes(priors: Floats, targets: Floats, scores: Floats) -> Floats:
    return targets - (1 + np.tanh((scores + priors) / 2)) / 2


def quick_scores(layers: Layers, inputs: Floats) -> Floats:
    """The scores before the prior, summed in whatever order BLAS likes."""
    return _forward(layers, inputs)[0]


def _forward(layers: Layers, inputs: Floats) -> tuple[Floats, list[Floats], Floats]:
    activations = [inputs]
    for kernel, bias in layers[:-1]:
        activations.append(np.maximum(activations[-1] @ kernel + bias, 0))
    kernel, bias = layers[-1]
    signs = np.array([-1, 1] if len(bias) == 2 else [1], np.float32)
    return (activations[-1] @ kernel + bias) @ signs, activations, signs


def weight_gradient(
    layers: Layers, inputs: Floats, slopes: Callable[[Floats], Floats]
) -> NDArray[np.float64]:
    """The gradient of a mean over rows, in the order of the flat weights.

    `slopes` takes the rows' `quick_scores`, and gives the derivative by each.
    """
    scores, activations, signs = _forward(layers, inputs)
    errors = np.outer(slopes(scores), signs) / len(inputs)
    parts: list[np.ndarray] = []
    for (kernel, _), below in zip(reversed(layers), reversed(activations), strict=True):
        parts = [(below.T @ errors).ravel(), errors.sum(axis=0), *parts]
        if below is not inputs:
            errors = (errors @ kernel.T) * (below > 0)
    return np.concatenate(parts, dtype=np.float64)
