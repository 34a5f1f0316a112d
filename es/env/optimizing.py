"""Agents made from searches: any agent within a time, and any of the optimizers."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from es.env.agents import Agent, agent_name, compiler_env
from es.env.base import CompilerEnv
from es.env.budget import OutOfTime, TimeBudget
from es.env.questions import SCALED_FEATURES
from es.errors import MachineError
from es.learner.blackbox import BlackboxLearner, groups_of
from es.optimizers import Optimizer, checks
from es.optimizers.base import is_optimizer
from es.optimizers.sampling import Vector

# A point that is drawn around zero chooses about one action in 15.
_THRESHOLD_IN_SPREADS = 1.5
Play = Callable[[Vector, float], tuple[list[int], float | None]]


def timed(agent: Agent, seconds: float) -> Agent:
    """The agent that plays `agent` again and again for this long, and ends on the best result.

    The time is by the wall clock. It is checked at each step and each lookahead, and every result
    that those have measured counts.
    """
    checks.positive("seconds", seconds)

    def play(env: gymnasium.Env[Any, Any]) -> None:
        inner = compiler_env(env)
        module, start, outer = inner.module.name, list(inner.actions), inner.budget
        inner.budget = budget = TimeBudget(module, seconds)
        try:
            while True:
                agent(env)
                _finish(inner)
                budget.require_time()
                _go_to(env, module, start)
        except OutOfTime:
            if inner.must_finish and inner.module.name == module:
                _finish(inner)
        finally:
            budget.end()
            inner.budget = outer
        _go_to(env, module, start if budget.best_actions is None else budget.best_actions)

    play.__name__ = f"{agent_name(agent)} in {seconds:g} s"
    return play


def optimize(optimizer: Optimizer[Any], steps: int = 10) -> Agent:
    """The agent that runs `steps` steps of an optimizer on the module, and plays the best point.

    Where a compiler asks questions, a point is a linear policy over their features. Elsewhere it
    has a weight for each action, and those with a high weight are taken, the highest first.
    """
    expected = "an optimizer, such as es.MonteCarlo(), or an object with init, ask and tell"
    checks.require(is_optimizer(optimizer), "optimizer", optimizer, expected)
    checks.count("steps", steps, minimum=1)

    def play(env: gymnasium.Env[Any, Any]) -> None:
        inner = compiler_env(env)
        if inner.done:
            return
        start, best = len(inner.actions), (-np.inf, list(inner.actions))
        with inner.fork(**{"observation": SCALED_FEATURES} if inner.must_finish else {}) as own:
            size, episode = _linear_policies(own) if own.must_finish else _ranked_actions(own)
            threshold = _THRESHOLD_IN_SPREADS * _spread(optimizer, size)

            def percent_saved(point: Vector) -> float | None:
                nonlocal best
                actions, total = episode(point, threshold)
                if total is not None and total > best[0]:
                    best = total, actions
                return None if total is None else 100 * total / (abs(own.baseline.cost) or 1)

            percent_saved(np.zeros(size))  # It chooses nothing, so the result is never worse.
            seed = int(inner.np_random.integers(1 << 31))
            for _ in BlackboxLearner(optimizer, percent_saved, np.zeros(size), seed).steps(steps):
                pass
        for action in best[1][start:]:
            env.step(action)

    play.__name__ = agent_name(optimizer)
    return play


def _ranked_actions(env: CompilerEnv) -> tuple[int, Play]:
    def episode(point: Vector, threshold: float) -> tuple[list[int], float | None]:
        order = np.argsort(-point, kind="stable")[: env.settings["max_steps"] - len(env.actions)]
        chosen = [int(action) for action in order if point[action] > threshold]
        return [*env.actions, *chosen], env.lookahead(chosen)

    return len(env.action_names), episode


def _linear_policies(env: CompilerEnv) -> tuple[int, Play]:
    """A policy scores each action, and leaves the default only for a clearly better one."""
    start, seen = env.state, []
    while (action := env.default_action()) is not None:
        seen.append(np.atleast_2d(env.observe()))
        env.step(action)
    rows = np.concatenate(seen)
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    varying = deviation > 1e-6
    scale = np.sqrt(varying.sum() + 1)  # So that a score spreads as much as one weight does.

    def episode(point: Vector, threshold: float) -> tuple[list[int], float | None]:
        env.replay(start)
        while (default := env.default_action()) is not None:
            table = (np.atleast_2d(env.observe()) - mean)[:, varying] / deviation[varying]
            scores = (table @ point[1:] + point[0]) / scale
            if len(scores) == 1:  # The features describe the second of two actions.
                scores = np.append(0.0, scores)
            scores[default] += threshold
            env.step(int(np.where(env.action_masks(), scores, -np.inf).argmax()))
        _finish(env)
        return list(env.actions), None if env.failure else env.total_reward

    return int(varying.sum()) + 1, episode


def _spread(optimizer: Optimizer[Any], size: int) -> float:
    """How far from zero the optimizer's first points lie, in each weight."""
    origin = np.zeros(size)
    groups = groups_of(optimizer.ask(optimizer.init(origin), np.random.default_rng(0)), origin)
    points = [point for group in groups for point in group if point.any()]
    return float(np.sqrt(np.mean(np.square(points)))) if points else 1.0


def _finish(env: CompilerEnv) -> None:
    env.finish()
    if isinstance(env.failure, MachineError):
        raise env.failure


def _go_to(env: gymnasium.Env[Any, Any], module: str, actions: Sequence[int]) -> None:
    """Starts again and takes the actions through any wrappers, so that they see the episode."""
    env.reset(options={"module": module})
    for action in actions:
        if not compiler_env(env).done:
            env.step(action)
