"""Evaluating agents over a corpus, with every result checked by a replay."""

import contextlib
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import gymnasium

from es.corpus.running import WrongProgramError, project_of
from es.env.agents import Agent, agent_name, compiler_env
from es.env.base import OBJECT, CompilerEnv
from es.env.optimizing import timed
from es.env.rewards import COMMAND_SECONDS, RUNTIME, reward_name
from es.env.standings import Standing, report, standings
from es.env.state import STATE_COLUMNS, EpisodeState, read_rows, write_rows
from es.env.workbench import StepError
from es.errors import InputError, MachineError
from es.files import locked, make_output_folder, write_atomically
from es.optimizers import checks
from es.project.user_commands import UserCommand, run_to_end

EPISODES_FILE, LEADERBOARD_FILE, REPORT_FILE = "episodes.csv", "leaderboard.csv", "report.md"
_REQUIRED = ("agent", *STATE_COLUMNS, "baseline", "baseline_bytes", "bytes", "problem", "task")
# A file from an earlier release lacks these columns, and is read as if it had these values.
_OPTIONAL = {
    "repeat": "0",
    "project": "",
    **dict.fromkeys(("baseline_instructions", "instructions"), ""),
    **dict.fromkeys(("baseline_run_seconds", "run_seconds"), ""),
}


def validate(
    env: gymnasium.Env[Any, Any],
    state: EpisodeState,
    check_command: str | None = None,
    tolerance: float = 0.0,
) -> str | None:
    """Replays a state in a new environment like `env`, and returns what is wrong with it.

    A runnable data set also runs its own check. `tolerance` is the share of the baseline's cost by
    which a noisy reward may differ.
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
    repeats: int = 1,
    seconds: float | None = None,
    check_command: str | None = None,
    tolerance: float = 0.0,
) -> Standing:
    """Has the agent play each module `repeats` times, and adds it to the leaderboard in a folder.

    Each repeat takes the next seed. With `seconds`, the agent is `timed` on each play.
    The same call resumes: it plays only what is missing, but validates those rows again too.
    A row that fails gets a warning, and its reason in the column `problem`.
    """
    checks.count("repeats", repeats, minimum=1)
    inner, out, check = compiler_env(env), Path(output_path).expanduser(), _check(check_command)
    agent = agent if seconds is None else timed(agent, seconds)
    name = name or agent_name(agent)
    make_output_folder(out)
    with _lock(out), type(inner)(**inner.settings) as judge:
        path, task = out / EPISODES_FILE, _task(inner)
        rows = {(r["agent"], r["module"], r["repeat"]): r for r in _stored_rows(path, task)}
        modules = inner.usable_modules()
        if not modules:
            inner.reset()  # It raises, with the reason why no module can be used.
        for repeat in range(repeats):
            for module in modules:
                if (key := (name, module, str(repeat))) in rows:
                    state = EpisodeState.from_row(rows[key], path)
                else:
                    state = _played(env, agent, module, seed + repeat)
                replayed = _replayed_columns(judge, state, check, tolerance)
                if replayed["problem"]:
                    warnings.warn(f"{name} on {module}: {replayed['problem']}", stacklevel=2)
                labels = {"agent": name, "repeat": str(repeat), "task": task}
                rows[key] = {**_OPTIONAL, **labels, **state.to_row(), **replayed}
                write_rows(path, [*_REQUIRED, *_OPTIONAL], rows.values())
        ranked = standings(list(rows.values()), path)
        write_rows(out / LEADERBOARD_FILE, [f.name for f in fields(Standing)], map(asdict, ranked))
        write_atomically(out / REPORT_FILE, report(list(rows.values()), path))
    return next(standing for standing in ranked if standing.agent == name)


def _stored_rows(path: Path, task: str) -> list[dict[str, str]]:
    stored = read_rows(path, _REQUIRED) if path.exists() else []
    if other := next((row["task"] for row in stored if row["task"] != task), None):
        cause = f"{path.parent} holds a leaderboard for {other}, not for {task}."
        raise InputError(cause, "Choose another folder.")
    return [_OPTIONAL | row for row in stored]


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
    reward, compiler = reward_name(env.settings["reward"]), env.modules[0].compiler
    pipeline = f", pipeline {env.settings['pipeline']}" if env.settings.get("pipeline") else ""
    allowed = f", allowing {' '.join(env.settings['allow'])}" if env.settings.get("allow") else ""
    corpus = f"corpus {env.corpus.fingerprint[:12]}, {compiler.name} {compiler.version}"
    return f"{env.name}{pipeline}{allowed}, reward {reward}, {corpus}"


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
    judge.reset(options={"module": state.module})
    try:
        judge.step(list(state.actions))
        problem = _problem(judge, state, tolerance)
    except InputError as error:
        problem = error.cause
    baseline = judge.baseline
    values: dict[str, Any] = {"project": project_of(judge.module), "baseline": baseline.cost}
    values |= {"baseline_bytes": baseline.size, "bytes": judge.size()}
    _raise_machine_fault(judge)
    if judge.settings["reward"] == RUNTIME:
        # A search keeps its luckiest time, so only a new measurement is fair.
        values["reward"] = judge.total_reward
    try:
        if counts := judge.instructions():
            values["baseline_instructions"], values["instructions"] = counts
        if not problem and (check or judge.program):
            with _object_of(judge) as made:
                values |= _run_times(judge, made)
                problem = check.failure(made) if check else None
    except (StepError, WrongProgramError) as error:
        problem = problem or error.cause
    return {**{key: str(value) for key, value in values.items()}, "problem": problem or ""}


def _problem(judge: CompilerEnv, state: EpisodeState, tolerance: float) -> str | None:
    if judge.failure:
        return f"The replay failed: {judge.failure}"
    if judge.state.actions != state.actions:
        return "The replay could not take these actions: some are illegal, or come after the end."
    if judge.must_finish and not judge.done:
        return "The list of actions ends early: the compiler has more questions."
    slack = max(tolerance, 1e-9) * abs(judge.baseline.cost)
    if judge.settings["reward"] != RUNTIME and abs(judge.total_reward - state.reward) > slack:
        earned = judge.total_reward
        return f"The reward is given as {state.reward:g}, but a replay earns {earned:g}."
    return None


@contextlib.contextmanager
def _object_of(judge: CompilerEnv) -> Iterator[Path]:
    """The object that the episode's command line makes. Raises StepError if that fails."""
    with tempfile.TemporaryDirectory(prefix="es-check-") as folder:
        script = Path(folder, "compile.sh")  # A long episode would not fit in one argument.
        script.write_bytes(os.fsencode(judge.commandline()))
        made = run_to_end(["/bin/sh", str(script)], Path(folder), COMMAND_SECONDS)
        made.raise_machine_fault("the command line", Path(folder))
        if made.exit_code != 0:
            raise StepError(f"The command line failed: {made.printed}")
        yield Path(folder, OBJECT)


def _run_times(judge: CompilerEnv, made: Path) -> dict[str, float]:
    """Both programs run now, so that they meet the same load. Each run is also a check."""
    if not (program := judge.program):
        return {}
    own = program.seconds(judge.module, made)
    return {"baseline_run_seconds": program.seconds(judge.module), "run_seconds": own}
