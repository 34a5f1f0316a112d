"""How an optimizer's vector maps to a network's weights, and how its noise is scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import Optimizer, Vector
from es.optimizers.base import batch_size
from es.optimizers.rewards import Rewards
from es.optimizers.sampling import Batch
from es.policy.arithmetic import Floats, split_by_shapes, split_layers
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

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        return self.network.shapes

    def point(self, network: Network) -> Vector:
        return np.array(network.weights) / self.units

    def layers_at(self, groups: Sequence[Sequence[Vector]]) -> list[tuple[Floats, Floats]]:
        """The layers of all points, stacked by group and then by point."""
        weights = np.empty((len(groups), len(groups[0]), len(self.units)), np.float32)
        for rows, group in zip(weights, groups, strict=True):
            for row, point in zip(rows, group, strict=True):
                row[:] = point * self.units
        return split_by_shapes(self._shapes, weights)

    def network_at(self, point: Vector, drift: tuple[Vector, Vector] | None = None) -> Network:
        """`drift`, a pair (scale, shift), is applied to the inputs by way of their layers."""
        weights = (point * self.units).astype(np.float32)
        if drift is not None:
            scale, shift = drift
            memory = self.network.memory
            readers = 2 if memory and not memory.depth else 1
            for kernel, bias in split_layers(self.network, weights)[:readers]:
                bias += np.einsum("i,ij->j", shift, kernel[: len(scale)])
                kernel[: len(scale)] *= scale[:, None]
        return self.network.with_weights(weights)


@dataclass(frozen=True)
class ScaledNoise:
    """An optimizer whose perturbations are multiplied by `scales`, weight by weight.

    ml-compiler-opt perturbs a pretrained policy in this way.
    The optimizer inside learns from the scaled perturbations, and its steps are not scaled.
    """

    optimizer: Optimizer[Any]
    scales: Vector

    def init(self, weights: ArrayLike) -> Any:
        return self.optimizer.init(weights)

    def batch_size(self, state: Any) -> int:
        return batch_size(self.optimizer, state)

    def ask(self, state: Any, rng: np.random.Generator) -> Any:
        batch = self.optimizer.ask(state, rng)
        if not isinstance(batch, Batch):
            return state.weights + (np.array(batch) - state.weights) * self.scales
        return batch.scaled(self.scales)

    def tell(self, state: Any, batch: Any, rewards: Rewards) -> Any:
        return self.optimizer.tell(state, batch, rewards)
