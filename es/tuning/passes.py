"""What a lever must offer. A new way to search is one class with these methods."""

from typing import Protocol, TypeVar

from es.policy.policy import Policy
from es.runs.directory import Checkpoint
from es.tuning.trials import Trials

State = TypeVar("State")


class Pass(Protocol[State]):
    """A search over one lever, made of rounds that improve `trials.best`.

    A pass holds only settings. All that it learns is in its state, which no method changes.
    """

    def start(self, trials: Trials, earlier: Policy) -> State:
        """The first state. The pass takes what it can from the policy that the user gave."""

    def can_go_on(self, state: State, trials: Trials) -> bool: ...

    def round(self, state: State, trials: Trials) -> State: ...

    def finish(self, state: State, trials: Trials) -> None:
        """Ends the run, by taking out of `trials.best` what does not earn its place."""

    def encode(self, state: State) -> Checkpoint: ...

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> State: ...
