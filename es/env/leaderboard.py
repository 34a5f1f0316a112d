"""Evaluating agents over a corpus, with every result checked by a replay."""

import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import gymnasium

from es.env.agents import Agent, compiler_env
from es.env.base import OBJECT, CompilerEnv
from es.env.rewards import COMMAND_SECONDS
from es.env.state import STATE_COLUMNS, EpisodeState, number_in, read_rows, write_rows
from es.errors import InputError, MachineError
from es.files import locked, make_output_folder
from es.project.user_commands import UserCommand, run_to_end

EPISODES_FILE, LEADERBOARD_FILE = "episodes.csv", "leaderboard.csv"
_COLUMNS = ("agent", *STATE_COLUMNS, "baseline", "baseline_bytes", "bytes", "problem", "task")


@dataclass(frozen=True)
class Standing:
    """One agent's line of a leaderboard. A module with a problem earns no gain."""

    agent: str
    modules: int
    geometric_mean: float  # Of the baseline's cost over the agent's. Above 1 is better.
    baseline_bytes: int
    bytes: int
    seconds: float
    problems: int


def validate(
    env: gymnasium.Env[Any, Any],
    state: EpisodeState,
    check_command: str | None = None,
    tolerance: float = 0.0,
) -> str | None:
    """Replays a state in a new environment like `env`, and returns what is wrong with it.

    `tolerance` is the share of the baseline's cost by which a noisy reward may differ.
    """
    inner = compiler_env(env)
    with type(inner)(**inner.settings) as judge:
        replayed = _replayed_columns(judge, state, _check(check_command), tolerance)
    return replayed["problem"] or None


def evaluate_agent(
    env: gymnasium.Env[Any, Any],
    agent: Agent,
    output_path: str | os.PathLike[str],
    *,
    name: str | None = None,
    seed: int = 0,
    check_command: str | None = None,
    tolerance: float = 0.0,
) -> Standing:
    """Has the agent play each module once, and adds it to the leaderboard in a folder.

    The same call resumes: it plays only the missing modules, but validates every row again.
    A row that fails gets a warning, and its reason in the column `problem`.
    """
    inner, out, check = compiler_env(env), Path(output_path).expanduser(), _check(check_command)
    name = name or getattr(agent, "__name__", type(agent).__name__)
    make_output_folder(out)
    with _lock(out), type(inner)(**inner.settings) as judge:
        path, task = out / EPISODES_FILE, _task(inner)
        stored = read_rows(path, _COLUMNS) if path.exists() else []
        if other := next((row["task"] for row in stored if row["task"] != task), None):
            cause = f"{out} holds a leaderboard for {other}, not for {task}."
            raise InputError(cause, "Choose another folder.")
        rows = {(row["agent"], row["module"]): row for row in stored}
        for module in inner.usable_modules():
            if (name, module) in rows:
                state = EpisodeState.from_row(rows[name, module], path)
            else:
                state = _played(env, agent, module, seed)
            replayed = _replayed_columns(judge, state, check, tolerance)
            if replayed["problem"]:
                warnings.warn(f"{name} on {module}: {replayed['problem']}", stacklevel=2)
            rows[name, module] = {"agent": name, **state.to_row(), **replayed, "task": task}
            write_rows(path, _COLUMNS, rows.values())
        if not any(agent_name == name for agent_name, _ in rows):
            inner.reset()  # It raises, with the reason why no module can be used.
        standings = _standings(list(rows.values()), path)
        columns = [each.name for each in fields(Standing)]
        write_rows(out / LEADERBOARD_FILE, columns, map(asdict, standings))
    return next(standing for standing in standings if standing.agent == name)


def _lock(out: Path) -> Any:
    try:
        return locked(out / ".lock", wait=False)
    except BlockingIOError:
        fix = "Wait for it, or choose another folder."
        raise InputError(f"Another evaluation is using {out}.", fix) from None


def _check(command: str | None) -> UserCommand | None:
    return None if command is None else UserCommand("check_command", command, COMMAND_SECONDS)


def _task(env: CompilerEnv) -> str:
    """What all rows of a leaderboard must have in common."""
    reward, corpus = env.settings["reward"], env.corpus
    if not isinstance(reward, str):
        reward = getattr(reward, "__name__", type(reward).__name__)
    pipeline = f", pipeline {env.settings['pipeline']}" if env.settings.get("pipeline") else ""
    compiler = f"clang {corpus.toolchain.version}"
    return f"{env.name}{pipeline}, reward {reward}, corpus {corpus.fingerprint[:12]}, {compiler}"


def _played(env: gymnasium.Env[Any, Any], agent: Agent, module: str, seed: int) -> EpisodeState:
    inner = compiler_env(env)
    env.reset(seed=seed, options={"module": module})
    began = time.monotonic()
    agent(env)
    while (action := inner.default_action()) is not None:
        env.step(action)
    _raise_machine_fault(inner)
    if inner.module.name != module:
        cause = f"The agent was given {module}, and ended on {inner.module.name}."
        raise InputError(cause, "To start again, it must name the module in reset's options.")
    return replace(inner.state, seconds=time.monotonic() - began)


def _raise_machine_fault(env: CompilerEnv) -> None:
    if isinstance(env.failure, MachineError):
        raise env.failure


def _replayed_columns(
    judge: CompilerEnv, state: EpisodeState, check: UserCommand | None, tolerance: float
) -> dict[str, str]:
    """The columns that come from a replay, and not from the agent."""
    _, info = judge.reset(options={"module": state.module})
    baseline = judge.baseline
    try:
        judge.step(list(state.actions))
        problem = _problem(judge, state, tolerance)
    except InputError as error:
        problem = error.cause
    size = judge.size()
    _raise_machine_fault(judge)
    if check and not problem:
        problem = _check_failure(judge, check)
    values = {"baseline": baseline.cost, "baseline_bytes": info["baseline_bytes"], "bytes": size}
    return {**{key: str(value) for key, value in values.items()}, "problem": problem or ""}


def _problem(judge: CompilerEnv, state: EpisodeState, tolerance: float) -> str | None:
    if judge.failure:
        return f"The replay failed: {judge.failure}"
    if judge.state.actions != state.actions:
        return "The replay could not take these actions: some are illegal, or come after the end."
    if judge.must_finish and not judge.done:
        return "The list of actions ends early: the compiler has more questions."
    slack = max(tolerance, 1e-9) * abs(judge.baseline.cost)
    if abs(judge.total_reward - state.reward) > slack:
        earned = judge.total_reward
        return f"The reward is given as {state.reward:g}, but a replay earns {earned:g}."
    return None


def _check_failure(judge: CompilerEnv, check: UserCommand) -> str | None:
    """Runs the user's check on the object that the episode's command line makes."""
    with tempfile.TemporaryDirectory(prefix="es-check-") as folder:
        script = Path(folder, "compile.sh")  # A long episode would not fit in one argument.
        script.write_bytes(os.fsencode(judge.commandline()))
        made = run_to_end(["/bin/sh", str(script)], Path(folder), COMMAND_SECONDS)
        made.raise_machine_fault("the command line", Path(folder))
        if made.exit_code != 0:
            return f"The command line failed: {made.printed}"
        return check.failure(Path(folder, OBJECT))


def _standings(rows: Sequence[Mapping[str, str]], path: Path) -> list[Standing]:
    standings = []
    for agent in dict.fromkeys(row["agent"] for row in rows):
        own = [row for row in rows if row["agent"] == agent]
        ratios, baseline_bytes, total_bytes = [], 0, 0
        for row in own:
            baseline, reward = (number_in(row, key, path) for key in ("baseline", "reward"))
            plain, size = (int(number_in(row, key, path)) for key in ("baseline_bytes", "bytes"))
            if row["problem"]:
                reward, size = min(reward, 0.0), max(size, plain)
            cost = baseline - reward  # One of zero or less has no ratio, and counts as a tie.
            ratios.append(baseline / cost if baseline > 0 and cost > 0 else 1.0)
            baseline_bytes, total_bytes = baseline_bytes + plain, total_bytes + size
        mean = statistics.geometric_mean(ratios)
        seconds = round(sum(number_in(row, "seconds", path) for row in own), 3)
        problems = sum(bool(row["problem"]) for row in own)
        standings.append(
            Standing(agent, len(own), mean, baseline_bytes, total_bytes, seconds, problems)
        )
    return sorted(standings, key=lambda standing: -standing.geometric_mean)
