"""What came before each question, which a network with memory needs in order to learn from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from es.policy.arithmetic import BoundNetwork, Floats, Rows
from es.policy.policy import Network

Indices = NDArray[np.intp]
NO_QUESTION = -1  # In a window that reaches back past the start of its module.


@dataclass(frozen=True)
class Histories:
    """For each question, a window of those just before it, and the state before that window.

    Training runs the memory through the window again. All that is earlier reaches it only through
    the stored state, which the weights of that time gave.
    """

    rows: Rows
    windows: Indices  # For each question, places in `rows`, with the earliest first.
    states: Floats

    @staticmethod
    def of(
        network: Network, names: Sequence[str], rows: Rows, lengths: Sequence[int], steps: int
    ) -> "Histories | None":
        """For modules that asked these questions, or None if the network has no memory.

        A window and its own question make `steps` questions.
        """
        if not network.memory:
            return None
        return Histories.in_states(
            rows, lengths, steps, BoundNetwork(network, names).states(rows, lengths)
        )

    @staticmethod
    def in_states(rows: Rows, lengths: Sequence[int], steps: int, states: Floats) -> "Histories":
        """The same, given the state before each question."""
        firsts = np.repeat(np.cumsum(lengths) - lengths, lengths)
        places = np.arange(len(rows))[:, None] + np.arange(1 - steps, 1)
        windows = np.where(places < firsts[:, None], NO_QUESTION, places)[:, :-1]
        return Histories(rows, windows, states[np.maximum(places[:, 0], firsts)])

    @staticmethod
    def joined(parts: Sequence["Histories | None"]) -> "Histories | None":
        if not (held := [part for part in parts if part]):
            return None
        offsets = np.cumsum([0, *(len(part.rows) for part in held)])
        windows = [
            np.where(part.windows == NO_QUESTION, NO_QUESTION, part.windows + offset)
            for part, offset in zip(held, offsets, strict=False)
        ]
        rows, states = [part.rows for part in held], [part.states for part in held]
        return Histories(np.concatenate(rows), np.concatenate(windows), np.concatenate(states))

    def taken(self, which: slice | np.ndarray) -> "Histories":
        """Those of some questions, without the rows that only the others need."""
        windows = self.windows[which]
        needed = np.unique(windows[windows != NO_QUESTION])
        windows = np.where(windows == NO_QUESTION, NO_QUESTION, needed.searchsorted(windows))
        return Histories(self.rows[needed], windows, self.states[which])
