"""Which moves to try first: a model of what has paid so far in this project."""

import math
import zlib
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from es.policy.names import FunctionKey
from es.project.call_graph import CallGraph
from es.search.inlining.moves import Flips, Move, identity
from es.search.inlining.proposals import Callee

_LEAST_SAMPLES, _MOST_SAMPLES = 60, 6000
_LARGEST_GAIN = 200  # So that one windfall does not speak for its whole kind.
_ANY_CONTEXT = -1


class Attempt(NamedTuple):
    """A move's last result."""

    growth: float
    guess: float  # NaN if there was none.
    context: float  # A digest of the sizes of the functions that it touched.
    tries: float


class RankedMove(NamedTuple):
    """A move with its promise, and the features that the promise was judged by."""

    move: Move
    value: float  # The bytes that a try is expected to save.
    features: np.ndarray


class Experience:
    """The result of each move tried so far, and a model that predicts those of other moves."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self._attempts: dict[int, Attempt] = {}
        self._samples: list[np.ndarray] = []  # Features, then the growth that was measured.
        self._fitted_to = 0
        if arrays:
            rows = map(Attempt._make, arrays["attempts"].tolist())
            self._attempts = dict(zip(arrays["moves"].tolist(), rows, strict=True))
            self._samples = list(arrays["samples"])

    def copy(self) -> "Experience":
        other = Experience()
        other._attempts, other._samples = dict(self._attempts), list(self._samples)
        return other

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "moves": np.array(list(self._attempts), np.int64),
            "attempts": np.array(list(self._attempts.values()), np.float64),
            "samples": np.array(self._samples[-_MOST_SAMPLES:], np.float32),
        }

    def has_tried(self, move: Move) -> bool:
        return move.identity in self._attempts

    def last_growth(self, move: Move) -> float:
        return self._attempts[move.identity].growth if self.has_tried(move) else math.inf

    def record(self, graph: CallGraph, move: Move, growth: float) -> None:
        tries = self._attempts[move.identity].tries if self.has_tried(move) else 0
        self._attempts[move.identity] = Attempt(
            growth, move.guess, _context(graph, move), tries + 1
        )

    def learn(self, graph: CallGraph, tried: RankedMove, growth: float) -> None:
        self.record(graph, tried.move, growth)
        self._samples.append(np.append(tried.features, np.float32(growth)))

    def expect(self, flips: Flips, growth: float) -> None:
        """Notes what a move would do without trying it, as for the undoing of a kept one."""
        self._attempts[identity(flips)] = Attempt(growth, math.nan, _ANY_CONTEXT, 1)

    def rank(
        self,
        graph: CallGraph,
        callees: Mapping[FunctionKey, Callee],
        moves: Sequence[Move],
        advice: Mapping[FunctionKey, float],
        random: np.random.Generator,
    ) -> list[RankedMove]:
        """Leaves out moves that lost, and whose functions have not changed since."""
        fresh = [
            move
            for move in moves
            if not (last := self._attempts.get(move.identity))
            or last.growth < 0
            or last.context != _context(graph, move)
        ]
        if not fresh:
            return []
        rows = np.array(
            [self._features(graph, callees, move, advice) for move in fresh], np.float32
        )
        mean, spread = rows[:, 1], rows[:, 2]
        z = -mean / spread
        normal = NormalDist()
        expected = spread * [normal.pdf(each) + each * normal.cdf(each) for each in z.tolist()]
        rows[:, 0] = np.clip(expected, 0, _LARGEST_GAIN)
        return self._valued(fresh, rows, random)

    def rerank(
        self, waiting: list[RankedMove], random: np.random.Generator
    ) -> list[RankedMove] | None:
        """None unless enough was learned since the last fit to be worth another."""
        if not waiting or len(self._samples) < max(1.3 * self._fitted_to, _LEAST_SAMPLES):
            return None
        rows = np.array([each.features for each in waiting])
        return self._valued([each.move for each in waiting], rows, random)

    def _valued(
        self, moves: Sequence[Move], rows: np.ndarray, random: np.random.Generator
    ) -> list[RankedMove]:
        del self._samples[:-_MOST_SAMPLES]
        values, self._fitted_to = rows[:, 0], len(self._samples)
        if len(self._samples) >= _LEAST_SAMPLES:
            from sklearn.ensemble import ExtraTreesRegressor  # Slow to import.

            samples = np.array(self._samples)
            model = ExtraTreesRegressor(
                30, min_samples_leaf=5, max_features=0.5, random_state=random.integers(1 << 31)
            )
            model.fit(samples[:, :-1], np.clip(-samples[:, -1], 0, _LARGEST_GAIN))
            values = 0.95 * model.predict(rows) + 0.05 * values
        values = (values + 0.01) * random.lognormal(0, 0.25, len(values))
        return list(map(RankedMove, moves, values.tolist(), rows))

    def _features(
        self,
        graph: CallGraph,
        callees: Mapping[FunctionKey, Callee],
        move: Move,
        advice: Mapping[FunctionKey, float],
    ) -> list[float]:
        (_, function), inline = next(iter(move.flips.items()))
        callee = callees.get(function) or Callee((), 0, 0, 0, 0)
        sizes = [graph.live.get(each, 0) for each in move.touched] or [0]
        advised = advice.get(function, 0) * (1 if inline else -1)
        mean, spread = move.guess, 10 + 0.2 * (abs(move.added) + abs(move.removed))
        mean -= 0.3 * spread * advised
        shift = tries = 0.0
        if last := self._attempts.get(move.identity):
            shift = 0 if math.isnan(last.guess) else move.guess - last.guess
            mean, spread, tries = (
                last.growth + shift,
                3 + 0.15 * spread + abs(shift) / 2,
                last.tries,
            )
        return [
            0,  # Room for the gain that is expected of `mean` and `spread`.
            _bounded(mean),
            spread,
            _signed_log(mean),
            _signed_log(move.guess),
            _signed_log(shift),
            (move.added + 10) / (abs(move.removed) + abs(move.added) + 20),
            tries,
            move.kind,
            bool(inline),
            len(move.flips),
            math.log1p(len(move.touched)),
            math.log1p(max(max(sizes), 0)),
            math.log1p(len(callee.remaining)),
            math.log1p(callee.inlined),
            _signed_log(callee.cost),
            _signed_log(callee.freed),
            _signed_log(graph.live.get(function, 0)),
            math.log1p(sum(not site.inlined for site in graph.calls.get(function, ()))),
            advised,
        ]


def _bounded(value: float) -> float:
    return min(max(value, -1000), 1000)


def _signed_log(value: float) -> float:
    return math.asinh(value / 8)


def _context(graph: CallGraph, move: Move) -> int:
    return zlib.crc32(str(sorted(graph.live.get(f, 0) for f in move.touched)).encode())
