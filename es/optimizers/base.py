"""The interface of every optimizer. Rewards are maximised."""

from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers.rewards import Rewards
from es.optimizers.sampling import Batch, Vector


class OptimizerState(Protocol):
    """What an optimizer carries between steps, as a frozen dataclass of arrays and numbers."""

    @property
    def weights(self) -> Vector:
        """The current solution."""

    def diagnostics(self) -> dict[str, float]:
        """Figures about the last update."""


State = TypeVar("State", bound=OptimizerState)


class Optimizer(Protocol[State]):
    """A method that proposes points and learns from their rewards.

    Holds parameters only. No method changes a state; `tell` returns the next one.
    """

    def init(self, weights: ArrayLike) -> State: ...

    def batch_size(self, state: State) -> int:
        """The number of points that `ask` will return, over all groups."""

    def ask(self, state: State, rng: np.random.Generator) -> Batch: ...

    def tell(self, state: State, batch: Batch, rewards: Rewards) -> State:
        """Takes one reward per point of each group. A failure, None, drops its whole group.

        The weights stay as they are when under 40% of the points succeeded.
        """
