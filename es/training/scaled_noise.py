"""Perturbations in proportion to each weight, as ml-compiler-opt makes for a pretrained policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import Optimizer, Vector
from es.optimizers.base import batch_size
from es.optimizers.rewards import Rewards
from es.optimizers.sampling import Batch


@dataclass(frozen=True)
class ScaledNoise:
    """An optimizer whose perturbations are multiplied by `scales`, weight by weight.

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
        return replace(batch, perturbations=batch.perturbations * self.scales)

    def tell(self, state: Any, batch: Any, rewards: Rewards) -> Any:
        return self.optimizer.tell(state, batch, rewards)
