"""Simple agents. An agent is a function that plays an episode, from wherever it stands."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from es.env.base import CompilerEnv
from es.errors import InputError

Agent = Callable[[gymnasium.Env[Any, Any]], object]


class ActionGain(NamedTuple):
    """What an action would add to the episode's total reward. It is None if the action fails."""

    action: str
    gain: float | None


def compiler_env(env: gymnasium.Env[Any, Any]) -> CompilerEnv:
    """The environment inside any wrappers."""
    if not isinstance(inner := getattr(env, "unwrapped", None), CompilerEnv):
        fix = 'Make one with gymnasium.make("es.env:es/Passes-v0", corpus=PATH).'
        raise InputError(f"{env!r:.80} is not one of es-inliner's environments.", fix)
    return inner


def try_all_actions(env: gymnasium.Env[Any, Any]) -> list[ActionGain]:
    """Each legal action's gain over not choosing, best first. The environment does not change."""
    inner = compiler_env(env)
    if inner.done:
        raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
    now, default = inner.lookahead(), inner.default_action()
    gains = []
    for action in inner.legal_actions():
        total = now if action == default else inner.lookahead(action)
        gain = None if total is None else total - (now or 0.0)
        gains.append(ActionGain(inner.action_names[action], gain))
    return sorted(gains, key=lambda each: np.inf if each.gain is None else -each.gain)


def random_walk(env: gymnasium.Env[Any, Any], steps: int | None = None) -> None:
    """Takes random legal actions, until the episode ends or `steps` are taken."""
    inner = compiler_env(env)
    for _ in _while_running(inner, steps):
        env.step(int(inner.np_random.choice(inner.legal_actions())))


def greedy(env: gymnasium.Env[Any, Any], steps: int | None = None) -> None:
    """Takes the best action at each step. Where none gains, it takes the default, or stops."""
    inner = compiler_env(env)
    for _ in _while_running(inner, steps):
        name, gain = try_all_actions(env)[0]
        action = inner.action_names.index(name) if gain and gain > 0 else inner.default_action()
        if action is None:
            return
        env.step(action)


def hill_climb(env: gymnasium.Env[Any, Any], steps: int = 200) -> None:
    """Tries `steps` random actions, and takes each that gains. Otherwise it takes any default."""
    inner = compiler_env(env)
    best = inner.lookahead()
    for _ in _while_running(inner, steps):
        default = inner.default_action()
        others = [action for action in inner.legal_actions() if action != default]
        action = int(inner.np_random.choice(others)) if others else None
        total = None if action is None else inner.lookahead(action)
        if total is not None and (best is None or total > best):
            env.step(action)
            best = total
        elif default is not None:
            env.step(default)


def follow(choose: Callable[[Any], Any]) -> Agent:
    """The agent that takes the action `choose(observation)` until the episode ends.

    The observation is the environment's own, without any wrapper's changes.
    """

    def play(env: gymnasium.Env[Any, Any]) -> None:
        inner = compiler_env(env)
        while not inner.done:
            env.step(choose(inner.observe()))

    return play


def _while_running(env: CompilerEnv, steps: int | None) -> Iterator[None]:
    taken = 0
    while not env.done and (steps is None or taken < steps):
        yield
        taken += 1
