"""Simple agents. An agent is a function that plays an episode, from wherever it stands."""

from collections.abc import Callable, Iterator, Mapping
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


def agent_name(agent: object) -> str:
    return getattr(agent, "__name__", type(agent).__name__)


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


def simplify(env: gymnasium.Env[Any, Any]) -> None:
    """Drops each action of the episode without which its total is no lower, the last one first.

    Where a compiler asks questions, the default takes the place of a dropped action.
    """
    inner = compiler_env(env)
    taken, has_ended = list(inner.actions), inner.done and inner.must_finish
    with inner.fork() as own:
        own.undo(len(taken))
        choices = dict(enumerate(taken))
        if own.must_finish:
            choices = {}
            for step, action in enumerate(taken):
                choices |= {} if action == own.default_action() else {step: action}
                own.step(action)
            own.undo(len(own.actions))
        best = _total_of(own, choices, len(taken))
        for step in sorted(choices, reverse=True):
            fewer = {other: action for other, action in choices.items() if other != step}
            total = _total_of(own, fewer, len(taken))
            if total is not None and (best is None or total >= best):
                choices, best = fewer, total
    env.reset(options={"module": inner.module.name})
    _take_choices(env, choices, None if has_ended else len(taken))


def _total_of(start: CompilerEnv, choices: Mapping[int, int], length: int) -> float | None:
    if not start.must_finish:
        return start.lookahead(list(choices.values()))
    with start.fork() as other:
        _take_choices(other, choices, length)
        total, failure = other.finish(), other.failure
    return None if failure else total


def _take_choices(
    env: gymnasium.Env[Any, Any], choices: Mapping[int, int], length: int | None
) -> None:
    """Takes the chosen action at each step that has one, and elsewhere any default."""
    inner = compiler_env(env)
    for step, _ in enumerate(_while_running(inner, length)):
        if (action := choices.get(step, inner.default_action())) is not None:
            env.step(action)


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
