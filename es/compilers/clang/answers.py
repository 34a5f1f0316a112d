"""The ways to answer a compiler's questions: by a network, or from a stored trajectory."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from es.compilers.clang.attributes import MARKED_COSTS
from es.compilers.clang.channel import Answerer
from es.policy.arithmetic import BoundNetwork, Rows
from es.policy.policy import Network

if TYPE_CHECKING:  # es_cc runs no jobs, and starts faster without them.
    from es.jobs import Observations


def network_answerer(network: Network) -> Answerer:
    """An answerer that follows a network, except for callees with a `MARKING_ATTRIBUTE`.

    A memory never sees those. The mark changes their features, so the plugin could not match it.
    """
    return _unless_marked(lambda names: BoundNetwork(network, names).decider())


def sampling_answerer(network: Network, seed: int) -> Answerer:
    """The same, but it inlines with a chance that is the logistic function of the score."""

    def decider(names: Sequence[str]) -> Callable[[Rows], bool]:
        score, rng = BoundNetwork(network, names).scorer(), np.random.default_rng(seed)
        return lambda row: score(row) + rng.logistic() > 0

    return _unless_marked(decider)


def _unless_marked(decider: Callable[[Sequence[str]], Callable[[Rows], bool]]) -> Answerer:
    def bind(names: Sequence[str]) -> Callable[[bytes], bool]:
        decide = decider(names)
        cost_at = names.index("cost_estimate") if "cost_estimate" in names else 0

        def answer(record: bytes) -> bool:
            row = np.frombuffer(record, np.int64)
            marked = MARKED_COSTS.get(row.item(cost_at))
            return decide(row) if marked is None else marked

        return answer

    return bind


def replay_answerer(trajectory: bytes) -> Answerer:
    """An answerer that repeats a trajectory, and says no to any question past its end."""
    answers = iter(trajectory)
    return lambda names: lambda record: bool(next(answers, 0))


class AnswerLog:
    """An answerer that keeps the questions and answers of another."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._names: tuple[str, ...] = ()
        self._records: list[bytes] = []
        self.trajectory = bytearray()

    def __call__(self, names: Sequence[str]) -> Callable[[bytes], bool]:
        self._names = tuple(names)
        answer = self._answerer(names)

        def recorded(record: bytes) -> bool:
            decision = answer(record)
            self._records.append(record)
            self.trajectory.append(decision)
            return decision

        return recorded

    @property
    def observations(self) -> "Observations":
        from es.jobs import Observations

        return Observations(self._names, b"".join(self._records))


def feature_rows(observations: "Observations") -> Rows:
    """The observations as a matrix, with one row for each question."""
    width = max(len(observations.feature_names), 1)
    return np.frombuffer(observations.data, "<i8").reshape(-1, width)
