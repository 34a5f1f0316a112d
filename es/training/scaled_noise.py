"""Perturbations in proportion to each weight, as ml-compiler-opt makes for a pretrained policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import Optimizer, Vector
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
        return self.optimizer.batch_size(state)

    def ask(self, state: Any, rng: np.random.Generator) -> Batch:
        batch = self.optimizer.ask(state, rng)
        return replace(batch, perturbations=batch.perturbations * self.scales)

    def tell(self, state: Any, batch: Batch, rewards: Rewards) -> Any:
        return self.optimizer.tell(state, batch, rewards)
