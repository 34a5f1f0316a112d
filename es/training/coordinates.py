"""From the vector that an optimizer moves to a network's weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from es.optimizers import Vector
from es.policy.arithmetic import Floats, split_layers
from es.policy.policy import Network


@dataclass(frozen=True)
class Coordinates:
    """The optimizer's view of the weights, with hidden layers in units of `hidden_scale`.

    Noise that tells something about the last layer would wreck a fitted hidden one.
    """

    network: Network
    hidden_scale: float
    stride: float = 1.0  # Lengthens all noise and steps alike.

    @cached_property
    def units(self) -> Vector:
        inputs, outputs = self.network.shapes[-1]
        units = np.full(self.network.weight_count, self.hidden_scale)
        units[-(inputs + 1) * outputs :] = 1.0
        return units * self.stride

    def point(self, network: Network) -> Vector:
        return np.array(network.weights) / self.units

    def layers_at(self, point: Vector) -> list[tuple[Floats, Floats]]:
        return split_layers(self.network, (point * self.units).astype(np.float32))

    def network_at(self, point: Vector, drift: tuple[Vector, Vector] | None = None) -> Network:
        """`drift`, a pair (scale, shift), is applied to the inputs by way of the first layer."""
        weights = (point * self.units).astype(np.float32)
        if drift is not None:
            scale, shift = drift
            kernel, bias = split_layers(self.network, weights)[0]
            bias += np.einsum("i,ij->j", shift, kernel)
            kernel *= scale[:, None]
        return self.network.with_weights(weights)
