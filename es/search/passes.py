"""What a lever must offer. A new way to search is one class with these methods."""

from typing import Protocol, TypeVar

from es.policy.policy import Policy
from es.runs.directory import Checkpoint
from es.search.trials import Trials

State = TypeVar("State")


class Pass(Protocol[State]):
    """A search over one lever, made of rounds that improve `trials.best`.

    A pass holds only settings. All that it learns is in its state, which no method changes.
    """

    @property
    def name(self) -> str:
        """What the verdict and the checkpoint call it."""

    @property
    def promise(self) -> float:
        """The share of the size that each of its first builds is expected to save."""

    def start(self, trials: Trials, earlier: Policy) -> State:
        """The first state. The pass takes what it can from the policy that the user gave."""

    def can_go_on(self, state: State, trials: Trials) -> bool: ...

    def is_midway(self, state: State) -> bool:
        """Whether the state holds a build that another pass's round would make stale."""

    def round(self, state: State, trials: Trials) -> State: ...

    def reserve(self, trials: Trials) -> int:
        """The builds to set aside for `finish`."""

    def finish(self, state: State, trials: Trials) -> None:
        """Ends the run, by taking out of `trials.best` what does not earn its place."""

    def encode(self, state: State) -> Checkpoint: ...

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> State: ...
