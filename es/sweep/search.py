"""Which points a sweep tries next.

Trials run in cohorts, whose members take each stage of the budget together. A search proposes up
to `count` new points, which depend on nothing but the history.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from es.errors import InputError
from es.sweep.space import Point, Range, Space

# A tried point, and its rank among those tried: lower is better.
History = Sequence[tuple[Point, float]]


class GridSearch:
    """A search that tries every combination, all in one cohort."""

    name = "grid"

    def __init__(self, space: Space) -> None:
        self._points = space.grid()
        self.trials = self.cohort_size = len(self._points)

    def propose(self, history: History, count: int) -> list[Point]:
        return self._points[len(history) : len(history) + count]


class OptunaSearch:
    """Optuna's tree-structured Parzen estimator, rebuilt from the history for each cohort."""

    name = "optuna"
    cohort_size = 4
    _RANDOM_TRIALS = 8
    _ATTEMPTS = 50

    def __init__(self, space: Space, trials: int) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError(
                "--search optuna needs Optuna. Install it with: pip install 'es-inliner[sweep]'"
            ) from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._space, self.trials = optuna, space, trials
        self._distributions = {n: self._distribution(o) for n, o in space.varied.items()}

    def propose(self, history: History, count: int) -> list[Point]:
        optuna = self._optuna
        sampler = optuna.samplers.TPESampler(
            seed=len(history), n_startup_trials=self._RANDOM_TRIALS
        )
        study = optuna.create_study(sampler=sampler)
        completed = partial(optuna.trial.create_trial, distributions=self._distributions)
        study.add_trials(completed(params=dict(point), value=rank) for point, rank in history)
        # A run is a function of its seed, so a repeated point would tell nothing new.
        tried = {self._space.configuration(point).text for point, _ in history}
        points: list[Point] = []
        for attempt in range(self._ATTEMPTS * count):
            if attempt == 2 * count:
                study.sampler = optuna.samplers.RandomSampler(seed=len(history))
            point = study.ask(self._distributions).params
            try:
                text = self._space.configuration(point).text
            except InputError:  # Values that are each allowed, but not together.
                continue
            if text not in tried:
                tried.add(text)
                points.append(point)
            if len(points) == count:
                break
        return points

    def _distribution(self, options: Sequence[Any] | Range) -> Any:
        kinds = self._optuna.distributions
        if not isinstance(options, Range):
            return kinds.CategoricalDistribution(range(len(options)))
        kind = kinds.IntDistribution if options.is_whole else kinds.FloatDistribution
        return kind(options.low, options.high, log=options.log)


TrialSearch = GridSearch | OptunaSearch
