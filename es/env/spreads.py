"""How much the reward and the time of a step vary, by action and by module."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from es.env.agents import compiler_env, random_walk
from es.env.base import CompilerEnv
from es.env.state import write_rows
from es.errors import MachineError
from es.optimizers import checks


class Sample(NamedTuple):
    """One trial: an action after a random start. The reward is None if the action failed."""

    module: str
    action: str
    reward: float | None
    seconds: float


@dataclass(frozen=True)
class Spread:
    """The trials of one action or of one module. The rewards leave out the failures."""

    name: str
    trials: int
    failures: int
    reward_mean: float
    reward_std: float
    reward_min: float
    reward_max: float
    seconds_mean: float
    seconds_std: float


@dataclass(frozen=True)
class Sensitivity:
    """The trials of a sensitivity analysis. Its tables have the highest mean reward first."""

    samples: Sequence[Sample]

    @property
    def by_action(self) -> list[Spread]:
        return self._spreads(lambda sample: sample.action)

    @property
    def by_module(self) -> list[Spread]:
        return self._spreads(lambda sample: sample.module)

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes both tables. The column `by` says to which a row belongs."""
        tables = {"action": self.by_action, "module": self.by_module}
        rows = [{"by": by, **asdict(each)} for by, table in tables.items() for each in table]
        write_rows(Path(path), ["by", *(each.name for each in fields(Spread))], rows)

    def _spreads(self, key: Callable[[Sample], str]) -> list[Spread]:
        groups = defaultdict(list)
        for sample in self.samples:
            groups[key(sample)].append(sample)
        spreads = [_spread(name, samples) for name, samples in groups.items()]
        return sorted(spreads, key=lambda each: (each.failures == each.trials, -each.reward_mean))


def sensitivity(
    env: gymnasium.Env[Any, Any], trials: int = 10, warm_up: int = 10, seed: int = 0
) -> Sensitivity:
    """Tries each legal action from `trials` starts, each after up to `warm_up` random steps.

    The starts take the modules in turn. A trial's reward is the action's gain over not choosing.
    """
    checks.count("trials", trials, minimum=1)
    checks.count("warm_up", warm_up, minimum=0)
    inner, samples = compiler_env(env), []
    with type(inner)(**inner.settings) as own:
        own.reset(seed=seed)
        modules = own.np_random.permutation(own.usable_modules()).tolist()
        for trial in range(trials):
            own.reset(options={"module": modules[trial % len(modules)]})
            random_walk(own, int(own.np_random.integers(warm_up + 1)))
            if isinstance(own.failure, MachineError):
                raise own.failure
            if own.done:
                own.undo()
            samples += _samples(own)
    return Sensitivity(samples)


def _samples(env: CompilerEnv) -> list[Sample]:
    now, samples = env.lookahead(), []
    for action in env.legal_actions():
        env.forget()  # A remembered step would take no time.
        began = time.perf_counter()
        total = env.lookahead(action)
        gain = None if total is None or now is None else total - now
        seconds = time.perf_counter() - began
        samples.append(Sample(env.module.name, env.action_names[action], gain, seconds))
    return samples


def _spread(name: str, samples: Sequence[Sample]) -> Spread:
    rewards = np.array([sample.reward for sample in samples if sample.reward is not None])
    seconds = [sample.seconds for sample in samples]
    measures = (np.mean, np.std, np.min, np.max)
    of_rewards = [float(measure(rewards)) if rewards.size else np.nan for measure in measures]
    mean, std, least, most = of_rewards
    timing = statistics.fmean(seconds), statistics.pstdev(seconds)
    return Spread(name, len(samples), len(samples) - rewards.size, mean, std, least, most, *timing)
