"""What the optimizers that follow a gradient estimate have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from es.optimizers import checks
from es.optimizers.ascent import Adam, AscentState, Momentum
from es.optimizers.rewards import Normalisation, Outcomes, Rewards
from es.optimizers.sampling import Batch, Role, Sampling, Vector


@dataclass(frozen=True, kw_only=True)
class FirstOrder(ABC):
    """The base of optimizers that estimate a gradient from samples and then ascend it."""

    sampling: Sampling = field(default_factory=Sampling)
    normalisation: Normalisation = "standardise"
    ascent: Momentum | Adam = field(default_factory=Adam)

    def __post_init__(self) -> None:
        checks.instance("sampling", self.sampling, Sampling)
        checks.choice("normalisation", self.normalisation, get_args(Normalisation))
        checks.instance("ascent", self.ascent, Momentum, Adam)

    @abstractmethod
    def gradient(self, outcomes: Outcomes) -> Vector: ...

    def roles(self) -> tuple[Role, ...]:
        return self.sampling.roles()

    def init(self, weights: ArrayLike) -> AscentState:
        return AscentState.at(weights)

    def batch_size(self, state: AscentState) -> int:
        return self.sampling.directions * len(self.roles())

    def ask(self, state: AscentState, rng: np.random.Generator) -> Batch:
        return self.sampling.batch(state.weights, rng, self.roles())

    def tell(self, state: AscentState, batch: Batch, rewards: Rewards) -> AscentState:
        outcomes = Outcomes.of(batch, rewards)
        return state if outcomes is None else self.ascent.step(state, self.gradient(outcomes))
