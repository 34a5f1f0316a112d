"""The interface of every optimizer. Rewards are maximised."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers.rewards import Rewards
from es.optimizers.sampling import Vector


class OptimizerState(Protocol):
    """What an optimizer carries between steps: a dataclass or named tuple of arrays and numbers.

    It may have a method `diagnostics`, which returns a dict of figures about the last update.
    """

    @property
    def weights(self) -> Vector:
        """The current solution."""


State = TypeVar("State", bound=OptimizerState)


class Optimizer(Protocol[State]):
    """A method that proposes points and learns from their rewards.

    Holds parameters only. No method changes a state; `tell` returns the next one.
    """

    def init(self, weights: ArrayLike) -> State: ...

    def ask(self, state: State, rng: np.random.Generator) -> Sequence[Sequence[Vector]]:
        """Groups of points, all of one size. A group's points are evaluated on one sample."""

    def tell(self, state: State, batch: Any, rewards: Rewards) -> State:
        """Takes what `ask` returned, and a reward for each point. A failure is None."""


def batch_size(optimizer: Optimizer[Any], state: OptimizerState) -> int:
    """The number of points that `ask` will return. An optimizer may have a quicker method."""
    if callable(quicker := getattr(optimizer, "batch_size", None)):
        return int(quicker(state))
    return sum(map(len, optimizer.ask(state, np.random.default_rng(0))))


def is_optimizer(value: object) -> bool:
    methods = (getattr(value, name, None) for name in ("init", "ask", "tell"))
    return all(map(callable, methods)) and not isinstance(value, type)
