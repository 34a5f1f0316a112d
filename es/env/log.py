"""Logging an environment's transitions to SQLite."""

import os
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from es.env.agents import compiler_env
from es.env.base import CompilerEnv, Info
from es.trajectories.transitions import LoggedEpisode, Transition, TransitionLog


class LogTransitions(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """A wrapper that adds each episode to a SQLite file, when it ends or is left.

    It logs the environment's own observations and rewards, and the actions that were really taken.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], path: str | os.PathLike[str]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, path=path)
        super().__init__(env)
        self._inner = inner = compiler_env(env)
        self._log = TransitionLog(path, _columns(inner))
        self._episode: LoggedEpisode | None = None
        self._next_step = 0

    def reset(self, **arguments: Any) -> tuple[Any, Info]:
        self._write()
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        if isinstance(action, str) or not np.ndim(action) or not len(action):
            return self._logged_step(action)
        total, effects = 0.0, []
        for each in self._inner.action_numbers(action):
            observation, reward, terminated, truncated, info = self._logged_step(each)
            total += float(reward)
            effects.append(info)
            if terminated or truncated:
                break
        for key, combine in (("no_effect", all), ("replaced", any)):
            if key in info:
                info[key] = combine(each[key] for each in effects)
        return observation, total, terminated, truncated, info

    def close(self) -> None:
        try:
            self._write()
        finally:
            super().close()

    def _logged_step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        inner = self._inner
        if inner.done:
            return self.env.step(action)  # It raises the error.
        module, taken = inner.module.name, len(inner.actions)
        if self._episode and (self._episode.module, self._next_step) != (module, taken):
            self._write()  # After `undo` or `replay`, the rest is an episode of its own.
        seen, before = inner.observe(), inner.total_reward
        outcome = self.env.step(action)
        if len(inner.actions) > taken:
            episode = self._episode or LoggedEpisode(inner.name, module, inner.baseline.size)
            reward = inner.total_reward - before
            episode.transitions.append(
                Transition(_row(seen), inner.actions[-1], reward, inner.done)
            )
            episode.bytes, episode.error = outcome[4].get("bytes"), outcome[4].get("error")
            self._episode, self._next_step = episode, taken + 1
        if inner.done:
            self._write()
        return outcome

    def _write(self) -> None:
        episode, self._episode = self._episode, None
        if episode:
            self._log.add([episode])


def _columns(env: CompilerEnv) -> list[str]:
    """With several kinds of observation, a column's name starts with that of its kind."""
    columns = []
    for kind, (space, names) in env.observed.items():
        if len(shape := space.shape or ()) == 2:
            names = [f"{name}_{slot}" for slot in range(shape[0]) for name in names]
        start = "" if isinstance(env.observation, str) else f"{kind}_"
        columns += [f"{start}{name}" for name in names] or [kind]
    return columns


def _row(observation: Any) -> list[Any]:
    if isinstance(observation, dict):
        return [value for each in observation.values() for value in _row(each)]
    return [observation] if isinstance(observation, str) else observation.ravel().tolist()
