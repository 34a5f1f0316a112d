"""Measuring what single actions save, and logging that for a cost model."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium

from es.compilers.costs import ObjectFile
from es.corpus.running import project_of
from es.env.agents import Agent, compiler_env
from es.env.base import CompilerEnv
from es.env.passes import PassesEnv
from es.env.questions import InliningEnv
from es.env.rewards import BYTES, INSTRUCTIONS, object_size
from es.env.workbench import StepError
from es.errors import InputError, MachineError
from es.optimizers import checks
from es.trajectories.effects import EffectLog, LoggedEffect


def log_effects(
    env: gymnasium.Env[Any, Any],
    path: str | os.PathLike[str],
    *,
    steps: int = 10,
    agent: Agent | None = None,
    seed: int = 0,
) -> int:
    """Measures up to `steps` steps of one episode on each module, and returns the rows it logged.

    Without an agent, the episode takes default actions, or else random ones. Where it takes the
    default, another action is measured in its place. Each effect costs about one compile.
    """
    checks.count("steps", steps, minimum=1)
    inner, log, count = compiler_env(env), EffectLog(path), 0
    # `snapshot` makes the objects of Passes, so its steps need not make them too.
    reward = INSTRUCTIONS if isinstance(inner, PassesEnv) else BYTES
    settings: dict[str, Any] = inner.settings | {"reward": reward, "observation": None}
    with type(inner)(**settings) as own:
        own.reset(seed=seed)
        for module in own.modules:
            try:
                own.reset(options={"module": module.name})
            except InputError:
                continue  # It has nothing to decide.
            actions = _played(env, agent, module.name, seed) if agent else _drawn(own, steps)
            chosen = sorted(own.np_random.permutation(len(actions))[:steps].tolist())
            measure = _of_passes if isinstance(own, PassesEnv) else _of_choices
            effects = list(measure(own, actions, chosen))  # type: ignore[arg-type]
            if isinstance(own.failure, MachineError):
                raise own.failure
            log.add(effects)
            count += len(effects)
    return count


def _played(env: gymnasium.Env[Any, Any], agent: Agent, module: str, seed: int) -> list[int]:
    env.reset(seed=seed, options={"module": module})
    agent(env)
    compiler_env(env).finish()
    return list(compiler_env(env).actions)


def _drawn(env: CompilerEnv, steps: int) -> list[int]:
    if not env.must_finish:
        return env.np_random.choice(env.legal_actions(), steps).tolist()
    env.finish()
    actions = list(env.actions)
    env.undo(len(actions))
    return actions


def _row_maker(env: CompilerEnv) -> "partial[LoggedEffect]":
    return partial(
        LoggedEffect, project_of(env.module), env.module.name, env.module.target, env.name
    )


def _of_choices(
    env: CompilerEnv, actions: Sequence[int], chosen: list[int]
) -> Iterator[LoggedEffect]:
    """Each effect is the gap between two whole compiles that part ways at that step."""
    row, plain = _row_maker(env), env.baseline.cost
    unchosen: float | None = None  # The total with nothing but defaults from here on, once known.
    for step, action in enumerate(actions[: chosen[-1] + 1] if chosen else ()):
        if env.done:
            return
        default = env.default_action()
        others = [each for each in env.legal_actions() if each != default]
        if step in chosen and others:
            tried = int(env.np_random.choice(others)) if action == default else action
            unchosen = env.lookahead() if unchosen is None else unchosen
            if unchosen is not None and (total := env.lookahead(tried)) is not None:
                saved, size = round(total - unchosen), round(plain - total)
                yield row(step, env.action_names[tried], saved, size, _features(env))
        env.step(action)
        unchosen = unchosen if action == default else None


def _features(env: CompilerEnv) -> dict[str, int] | None:
    return env.call_site() if isinstance(env, InliningEnv) else None


def _of_passes(env: PassesEnv, actions: Sequence[int], chosen: list[int]) -> Iterator[LoggedEffect]:
    """A pass that changes the module is logged with the IR and its functions' sizes after it."""
    row, size = _row_maker(env), None

    def snapshot() -> tuple[int, None, dict[str, int], bytes]:
        ir, path = env.snapshot()
        total = object_size(env.module, path)
        return total, None, dict(ObjectFile(env.module.name, path, total).functions), ir

    try:
        for step, action in enumerate(actions[: chosen[-1] + 1] if chosen else ()):
            if env.done:
                return
            if step in chosen and size is None:
                size = (before := snapshot())[0]
                yield row(step, None, 0, *before)
            is_idle = env.step(action)[4]["no_effect"]
            if env.failure:
                return
            if step not in chosen or size is None:
                size = size if is_idle else None
            elif is_idle:
                yield row(step, env.action_names[action], 0, size)
            else:
                after = snapshot()
                yield row(step, env.action_names[action], size - after[0], *after)
                size = after[0]
    except StepError:
        return  # The pass gave IR that does not compile, so no later step has a size.
