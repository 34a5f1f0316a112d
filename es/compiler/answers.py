"""The ways to answer a compiler's questions: by a network, or from a stored trajectory."""

import math
from collections.abc import Callable, Sequence
from hashlib import blake2b

import numpy as np

from es.compiler.channel import Answerer
from es.compiler.job import Exploration, Observations
from es.policy.arithmetic import BoundNetwork, Rows
from es.policy.policy import Network

# What the callee looks like from any caller. Calls of one callee then explore together,
# which is the only way to learn that inlining them all lets the callee vanish.
_CALLEE_TRAITS = (
    "callee_basic_block_count",
    "callee_conditionally_executed_blocks",
    "call_penalty",
    "call_argument_setup",
    "callsite_cost",
    "unsimplified_common_instructions",
)


def network_answerer(network: Network, exploration: Exploration | None = None) -> Answerer:
    def bind(names: Sequence[str]) -> Callable[[bytes], bool]:
        decide = BoundNetwork(network, names).decider()
        if exploration is None:
            return lambda record: decide(np.frombuffer(record, np.int64), 0.0)
        noise = _noise(exploration, names)

        def explore(record: bytes) -> bool:
            row = np.frombuffer(record, np.int64)
            return decide(row, noise(row))

        return explore

    return bind


def _noise(exploration: Exploration, names: Sequence[str]) -> Callable[[Rows], float]:
    traits = np.array([names.index(name) for name in _CALLEE_TRAITS if name in names], np.intp)
    key = exploration.seed.to_bytes(8, "little")

    def logistic(row: Rows) -> float:
        digest = blake2b(row.take(traits).tobytes(), digest_size=4, key=key).digest()
        uniform = (int.from_bytes(digest, "little") + 0.5) / 2**32
        return exploration.temperature * math.log(uniform / (1 - uniform))

    return logistic


def replay_answerer(trajectory: bytes) -> Answerer:
    """Questions past the end get a no; the result's count shows that there were such."""
    answers = iter(trajectory)
    return lambda names: lambda record: bool(next(answers, 0))


class Recorder:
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
    def observations(self) -> Observations:
        return Observations(self._names, b"".join(self._records))


def feature_rows(observations: Observations) -> Rows:
    width = max(len(observations.feature_names), 1)
    return np.frombuffer(observations.data, "<i8").reshape(-1, width)
