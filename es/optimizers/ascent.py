"""Rules that turn a gradient into a step uphill."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import checks
from es.optimizers.sampling import Vector


@dataclass(frozen=True, eq=False)
class AscentState:
    """The weights, and the moving averages that gradient ascent keeps between steps."""

    weights: Vector
    mean_gradient: Vector
    mean_squared_gradient: Vector  # Stays zero under Momentum.
    updates: int = 0
    gradient_norm: float = 0.0

    @staticmethod
    def at(weights: ArrayLike) -> "AscentState":
        vector = checks.weight_vector(weights)
        return AscentState(vector, np.zeros_like(vector), np.zeros_like(vector))

    def diagnostics(self) -> dict[str, float]:
        return {"gradient_norm": self.gradient_norm}


@dataclass(frozen=True)
class Momentum:
    """An update rule that steps along a moving average of the gradient, with no bias correction."""

    step_size: float = 0.01
    momentum: float = 0.9

    def __post_init__(self) -> None:
        checks.positive("step_size", self.step_size)
        checks.decay("momentum", self.momentum)

    def step(self, state: AscentState, gradient: Vector) -> AscentState:
        mean = _blend(state.mean_gradient, gradient, self.momentum)
        weights = state.weights + self.step_size * mean
        square = state.mean_squared_gradient
        return AscentState(weights, mean, square, state.updates + 1, norm(gradient))


@dataclass(frozen=True)
class Adam:
    """The update rule of Kingma and Ba (2015), in the form that ends their section 2.

    In that form `epsilon` has no bias correction.
    """

    step_size: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        checks.positive("step_size", self.step_size)
        checks.decay("beta1", self.beta1)
        checks.decay("beta2", self.beta2)
        checks.positive("epsilon", self.epsilon)

    def step(self, state: AscentState, gradient: Vector) -> AscentState:
        updates = state.updates + 1
        mean = _blend(state.mean_gradient, gradient, self.beta1)
        square = _blend(state.mean_squared_gradient, gradient**2, self.beta2)
        rate = self.step_size * math.sqrt(1 - self.beta2**updates) / (1 - self.beta1**updates)
        weights = state.weights + rate * mean / (np.sqrt(square) + self.epsilon)
        return AscentState(weights, mean, square, updates, norm(gradient))


def norm(vector: Vector) -> float:
    """The Euclidean length, without BLAS, whose threads would change the rounding."""
    return math.sqrt(np.square(vector).sum())


def _blend(average: Vector, latest: Vector, decay: float) -> Vector:
    return decay * average + (1 - decay) * latest
