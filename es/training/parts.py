"""The optimizer's rounds, in which each part of a module earns a reward of its own.

A *part* is the calls of one callee, with the functions that hold them. One compile measures
hundreds of parts, each decided as one of the perturbations decides it. Any other point that decides
a part in the same way earns the same reward there, so that reward needs no further compile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from es.learner.blackbox import BlackboxLearner, Context, Evaluation, groups_of
from es.optimizers import Group, Optimizer, Vector
from es.optimizers.blas import one_thread
from es.policy.arithmetic import Floats
from es.policy.policy import Network
from es.training.backpropagation import Inputs, quick_scores, unstacked
from es.training.coordinates import Coordinates
from es.training.draws import random_stream
from es.training.fitting import Examples
from es.training.probing import Probe
from es.training.rounds import ProbeRound, RoundPhase
from es.training.state import OPTIMIZER, Metrics, RunState

_LEAST_DOUBT = 0.1  # Other calls fill the room that the perturbations leave in a compile.
_CALLS_PER_GROUP = 192
_REFRESH_STEPS = 25  # The calls that noise can reach are found again after this many.
_REACH = 2.5  # In deviations of a call's score under the noise.


class PartsPhase(RoundPhase):
    """Rounds that measure what the perturbations change, and then take many optimizer steps."""

    name = OPTIMIZER

    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        settings, rng = self.workload.settings, round_.rng
        metrics: Metrics = {}
        stride = settings.first_stride ** (1 - round_.maturity)
        coordinates = Coordinates(round_.state.network, settings.hidden_scale, stride)
        optimizer = self.workload.optimizer(coordinates)
        count = -(-settings.steps_per_round // self.probes_per_module)

        def confidence(network: Network, probe: Probe) -> np.ndarray:
            points = _sampled_points(optimizer, coordinates.point(network), rng)
            return -3 * np.log(2 * _doubts(probe, coordinates, points) + _LEAST_DOUBT)

        def fit(network: Network, known: Examples) -> Network:
            start, seed = coordinates.point(network), int(rng.integers(1 << 62))
            learner = BlackboxLearner(optimizer, PartRewards(coordinates, known), start, seed)
            total = np.zeros_like(start)
            with one_thread():
                for step in learner.steps(count):
                    # The mean of the later points has less of the noise than the last one.
                    total += step.weights * (step.index >= count // 2)
            metrics.update(step.diagnostics, skipped=step.skipped)
            metrics.update(mean_reward=step.mean_reward, best_reward=step.best_reward)
            return coordinates.network_at(total / (count - count // 2))

        return round_.learn(confidence, fit), metrics


@dataclass
class PartRewards:
    """The objective that gives each group of points its own sample of the measured calls.

    A call is drawn in proportion to its bytes. A point's reward is the share of its sample that it
    decides in the way that was measured to be smaller.
    """

    coordinates: Coordinates
    known: Examples

    def __post_init__(self) -> None:
        self._inputs = self.known.inputs(self.coordinates.network)
        self._pays = self.known.worth > 0

    def evaluate(self, groups: Sequence[Group], context: Context) -> Evaluation:
        rng = random_stream(context.seed, "parts", context.step)
        if context.step % _REFRESH_STEPS == 0:
            self._totals = np.cumsum(np.abs(self.known.worth) * self._are_within_reach(groups))
        places = np.sort(rng.random((len(groups), _CALLS_PER_GROUP)) * self._totals[-1])
        drawn = self._totals.searchsorted(places)
        # A few calls hold most of the bytes, and are drawn many times. Each is scored once.
        is_first = np.diff(drawn, prepend=-1) > 0
        inputs, ends = self._inputs[drawn[is_first]], is_first.sum(axis=1).cumsum().tolist()
        by_group = zip(
            unstacked(self.coordinates.layers_at(groups)), [0, *ends], ends, strict=False
        )
        scores = np.hstack([quick_scores(own, inputs[start:end]) for own, start, end in by_group])
        inlines = (scores > 0)[:, is_first.cumsum() - 1].reshape(-1, *drawn.shape)
        return Evaluation((inlines == self._pays[drawn]).mean(axis=2).T.tolist())

    def _are_within_reach(self, groups: Sequence[Group]) -> np.ndarray:
        """Which calls the noise can reverse. The others give every point the same reward."""
        scores = _scores(self.coordinates, self._inputs, [group[0] for group in groups[:6]])
        reach = _REACH * np.std(scores, axis=0, ddof=1).mean() if len(scores) > 1 else 0.0
        within = np.abs(np.mean(scores, axis=0)) <= reach
        return within if within.any() else ~within


def _scores(coordinates: Coordinates, inputs: Inputs, points: Sequence[Vector]) -> list[Floats]:
    """One point at a time, since there may be very many inputs."""
    (layers,) = unstacked(coordinates.layers_at([points]))
    return [quick_scores(each, inputs) for each in unstacked(layers)]


def _sampled_points(
    optimizer: Optimizer[Any], start: Vector, rng: np.random.Generator
) -> list[Vector]:
    groups = groups_of(optimizer.ask(optimizer.init(start), rng), start)
    return [point for group in groups[:16] for point in group]


def _doubts(probe: Probe, coordinates: Coordinates, points: Sequence[Vector]) -> np.ndarray:
    """For each call, the share of the points that decide it otherwise than the network does."""
    inputs = Inputs.of(coordinates.network, probe.feature_names, probe.rows, probe.histories)
    with one_thread():
        scores = _scores(coordinates, inputs, points)
    return np.mean((np.array(scores) > 0) != (probe.scores > 0), axis=0)
