"""What every phase of a training run has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from es.training.state import Metrics, RunState
from es.training.workload import Workload


@dataclass(frozen=True)
class Phase(ABC):
    """One way to improve the policy. A step takes a state to the next one."""

    workload: Workload
    name: ClassVar[str]
    always_validates: ClassVar[bool] = False  # Or else only every `validate_every` steps.

    @abstractmethod
    def most_compiles(self, state: RunState) -> int: ...

    @abstractmethod
    def step(self, state: RunState) -> tuple[RunState, Metrics]: ...

    def catch_up(self, state: RunState) -> None:  # noqa: B027
        """Makes the compiles that an unbroken run would have in memory. They are not counted."""

    def validation_compiles(self, state: RunState) -> int:
        """The compiles of the validation that ends the next step, or 0 if none is due."""
        is_due = (state.steps_of(self.name) + 1) % self.workload.settings.validate_every == 0
        return is_due * self.workload.validation_cost

    def validated_if_due(self, state: RunState, metrics: Metrics) -> tuple[RunState, Metrics]:
        if not self.validation_compiles(state):
            return replace(state, validated=False), metrics
        validated, _ = self.workload.validate(state.network)
        return state.after_validating(validated), metrics | validated.metrics
