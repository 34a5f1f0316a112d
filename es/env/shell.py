"""The commands of es_shell."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cmd2
from cmd2 import Choices, Cmd2ArgumentParser, with_argparser
from gymnasium.error import ResetNeeded

from es.corpus.datasets import PREFIX, RUNNABLE, SPLITS, dataset_names
from es.env import agents
from es.env.base import CompilerEnv
from es.env.leaderboard import validate
from es.env.rewards import MODEL, RUNTIME, reward_name
from es.env.state import append_state, read_states
from es.errors import EsError, InputError

_UNWANTED = ("do_edit", "do_ipy", "do_macro", "do_py", "do_run_pyscript", "do_shortcuts")


def _command(description: str, name: str = "", **argument: Any) -> Callable[[Any], Any]:
    """Decorates a command that takes no argument, or the one that is described."""
    parser = Cmd2ArgumentParser(description=description)
    if name:
        parser.add_argument(name, **argument)
    return with_argparser(parser)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _agent(description: str, default: int | None) -> Callable[[Any], Any]:
    meaning = f"by default {default or 'until the episode ends'}"
    return _command(description, "steps", nargs="?", type=_count, default=default, help=meaning)


def _of(words: Callable[[CompilerEnv], Any]) -> Callable[[Any], Choices]:
    return lambda shell: Choices.from_values(words(shell.env))


_MODULES = _of(lambda env: [module.name for module in env.modules])
_ACTIONS = _of(lambda env: [env.action_names[i] for i in env.legal_actions()])
_DATASETS = _of(lambda _: [PREFIX + name for name in (*dataset_names(), *SPLITS)])


def _rewards(env: CompilerEnv) -> list[str]:
    return [name for name in env.rewards if name != RUNTIME or env.is_runnable]


class EnvShell(cmd2.Cmd):
    """A shell over one environment, which it closes at the end."""

    DEFAULT_CATEGORY = "Commands"

    def __init__(self, env: CompilerEnv, history_file: Path | None = None) -> None:
        history = str(history_file or "")
        super().__init__(allow_cli_args=False, persistent_history_file=history, shortcuts={})
        self.hidden_commands += [name.removeprefix("do_") for name in _UNWANTED]
        self.default_error = "There is no command {}. `help` lists them."
        self.env, self.failed = env, False
        self._set_prompt()

    def postcmd(self, stop: bool, statement: Any) -> bool:
        self._set_prompt()
        return stop

    def onecmd(self, statement: Any, *, add_to_history: bool = True) -> bool:
        try:
            return super().onecmd(statement, add_to_history=add_to_history)
        except cmd2.Cmd2ArgparseError:
            self.failed = True
            raise
        except ResetNeeded:
            self.perror("The episode has ended. Go on with `back` or `reset`.")
        except EsError as error:
            self.perror(str(error))
        return False

    def do__eof(self, arguments: Any) -> bool | None:
        # Only a terminal needs the new line. In a pipe, the last line must be the last answer.
        return super().do__eof(arguments) if self.stdin.isatty() else True

    def perror(self, *objects: Any, **options: Any) -> None:
        self.failed = True
        super().perror(*objects, **options)

    @_command("List the named data sets, and the splits that join them.")
    def do_list_datasets(self, _: argparse.Namespace) -> None:
        for name in dataset_names():
            self.poutput(f"{PREFIX}{name}{', runnable' * (name in RUNNABLE)}")
        for split, members in SPLITS.items():
            self.poutput(f"{PREFIX}{split}, a split: {' '.join(members)}")

    @_command("Change to another corpus, or dataset:NAME.", "corpus", choices_provider=_DATASETS)
    def do_set_benchmark(self, arguments: argparse.Namespace) -> None:
        old = self.env
        compiler = old.modules[0].compiler
        changes: dict[str, Any] = {"corpus": arguments.corpus, "modules": None}
        changes[f"{compiler.name}_path"] = str(compiler.path)
        new = type(old)(**old.settings | changes)
        new.np_random = old.np_random
        try:
            new.reset()
        except BaseException:
            new.close()
            raise
        old.close()
        self.env = new
        self._show_status()

    @_command("List the corpus's modules.")
    def do_modules(self, _: argparse.Namespace) -> None:
        self.poutput("\n".join(module.name for module in self.env.modules))

    @_command("Start on a module.", "name", choices_provider=_MODULES)
    def do_module(self, arguments: argparse.Namespace) -> None:
        self._replace(lambda env: env.reset(options={"module": arguments.name}))
        self._show_status()

    @_command("Start again on the same module.")
    def do_reset(self, _: argparse.Namespace) -> None:
        self.env.reset(options={"module": self.env.module.name})
        self._show_status()

    @_command("List the actions that are legal now.")
    def do_actions(self, _: argparse.Namespace) -> None:
        self.poutput(" ".join(each.text for each in _ACTIONS(self)))

    @_command("Take actions, by name or number.", "names", nargs="+", choices_provider=_ACTIONS)
    def do_action(self, arguments: argparse.Namespace) -> None:
        names = [int(name) if name.isdecimal() else name for name in arguments.names]
        for action in self.env.action_numbers(names):
            _, reward, _, _, info = self.env.step(action)
            remark = ", no effect" if info.get("no_effect") else ""
            remark += ", in place of an illegal action" if info.get("replaced") else ""
            self.poutput(f"{self.env.state.actions[-1]}: reward {reward:+g}{remark}")
        self._show_status()

    @_command("Undo the last actions.", "count", nargs="?", type=_count, default=1)
    def do_back(self, arguments: argparse.Namespace) -> None:
        self.env.undo(arguments.count)
        self._show_status()

    @_command("Show each action so far with its reward, the last one first.")
    def do_stack(self, _: argparse.Namespace) -> None:
        lines, names = [], self.env.state.actions
        width = max(map(len, ["Action", *names]))
        with self.env.fork() as other:
            other.undo(len(other.actions))
            for step, name in enumerate(names, 1):
                if other.done:
                    break
                _seen, reward, *_ends, info = other.step(name)
                figures = f"{reward:>+10g} {other.total_reward:>+10g}"
                remark = "  no effect" if info.get("no_effect") else ""
                lines.append(f"{step:>5} {name:{width}} {figures}{remark}")
        header = f"{'Step':>5} {'Action':{width}} {'Reward':>10} {'Total':>10}"
        self.poutput("\n".join([header, *reversed(lines)]))

    @_command("Drop each action without which the total is no lower.")
    def do_simplify_stack(self, _: argparse.Namespace) -> None:
        agents.simplify(self.env)
        self.poutput(" ".join(self.env.state.actions) or "No action is left.")
        self._show_status()

    @_command("Replay the episode. In a runnable data set, also run the program's own check.")
    def do_validate(self, _: argparse.Namespace) -> None:
        with self.env.fork() as other:
            other.finish()
            problem = validate(other, other.state)
        if problem:
            raise EsError(problem)
        ran = "the program passes its check" if self.env.program else "there is no program to run"
        self.poutput(f"The replay agrees, and {ran}.")

    @_command("List the kinds of observation.")
    def do_list_observations(self, _: argparse.Namespace) -> None:
        self.poutput(" ".join(self.env.observations))

    @_command("List the kinds of reward.")
    def do_list_rewards(self, _: argparse.Namespace) -> None:
        self.poutput(" ".join([*_rewards(self.env), "FILE.py:FUNCTION", "'COMMAND {output}'"]))

    @_command("Take the default action until the episode ends.")
    def do_finish(self, _: argparse.Namespace) -> None:
        with self._showing_actions():
            self.env.finish()

    @_command(
        "Show the observation. With names, first change to those kinds.",
        "names",
        nargs="*",
        choices_provider=_of(lambda env: env.observations),
    )
    def do_observation(self, arguments: argparse.Namespace) -> None:
        if names := arguments.names:
            self._change(observation=names if len(names) > 1 else names[0])
        env, seen = self.env, self.env.observe()
        if isinstance(env.observation, str):
            self.poutput(_shown(env, env.observation, seen))
        else:
            self.poutput("\n\n".join(f"{k}:\n{_shown(env, k, each)}" for k, each in seen.items()))

    @_command(
        "Show the total reward. With a name or a quoted command, first change to that reward.",
        "name",
        nargs="?",
        choices_provider=_of(lambda env: [name for name in _rewards(env) if name != MODEL]),
    )
    def do_reward(self, arguments: argparse.Namespace) -> None:
        if arguments.name:
            self._change(reward=arguments.name)
        env = self.env
        baseline = f"against a baseline of {env.baseline.cost:g}"
        self.poutput(f"{reward_name(env.settings['reward'])}: {env.total_reward:+g} {baseline}")

    @_command("Show what each legal action would gain, best first.")
    def do_try_all_actions(self, _: argparse.Namespace) -> None:
        gains = agents.try_all_actions(self.env)
        width = max(len("Action"), *(len(each.action) for each in gains))
        self.poutput(f"{'Action':{width}} {'Gain':>10}")
        for action, gain in gains:
            self.poutput(f"{action:{width}} {'fails' if gain is None else f'{gain:+g}':>10}")

    @_agent("Try every action, and take the best, again and again.", None)
    def do_greedy(self, arguments: argparse.Namespace) -> None:
        with self._showing_actions():
            agents.greedy(self.env, arguments.steps)

    @_agent("Try random actions, and take each one that gains.", 50)
    def do_hill_climb(self, arguments: argparse.Namespace) -> None:
        with self._showing_actions():
            agents.hill_climb(self.env, arguments.steps)

    @_agent("Take random legal actions.", None)
    def do_random_walk(self, arguments: argparse.Namespace) -> None:
        with self._showing_actions():
            agents.random_walk(self.env, arguments.steps)

    @_command("Print a command that makes this episode's object, as module.o.")
    def do_commandline(self, _: argparse.Namespace) -> None:
        self.poutput(self.env.commandline())

    @_command("Add this state to a CSV file.", "file", completer=cmd2.Cmd.path_complete)
    def do_save(self, arguments: argparse.Namespace) -> None:
        append_state(Path(arguments.file).expanduser(), self.env.state)

    @_command("Replay the last state of a CSV file.", "file", completer=cmd2.Cmd.path_complete)
    def do_load(self, arguments: argparse.Namespace) -> None:
        states = read_states(Path(arguments.file).expanduser())
        if not states:
            raise InputError(f"{arguments.file} holds no state.", "Write one with `save`.")
        self._replace(lambda env: env.replay(states[-1]))
        self._show_status()

    def _change(self, **settings: Any) -> None:
        changed = self.env.fork(**settings)
        self.env.close()
        self.env = changed

    def _replace(self, start: Callable[[CompilerEnv], object]) -> None:
        """Starts another episode. If that fails, the present one is not lost."""
        state = self.env.state
        try:
            start(self.env)
        except InputError:
            self.env.replay(state)
            raise

    @contextmanager
    def _showing_actions(self) -> Iterator[None]:
        if self.env.done:
            raise ResetNeeded
        before = len(self.env.actions)
        yield
        self.poutput(" ".join(self.env.state.actions[before:]) or "No action was taken.")
        self._show_status()

    def _show_status(self) -> None:
        env = self.env
        parts = [env.module.name, f"step {len(env.actions)}", f"total reward {env.total_reward:+g}"]
        if env.done or not env.must_finish:
            parts.append(f"{env.size()} bytes against {env.baseline.size}")
        self.poutput(", ".join(parts) + ("; the episode has ended" if env.done else ""))
        if env.failure:
            self.perror(str(env.failure))

    def _set_prompt(self) -> None:
        self.prompt = f"{self.env.name} {self.env.module.name} [{len(self.env.actions)}]> "


def _shown(env: CompilerEnv, kind: str, observation: Any) -> str:
    """The IR, or a line for each value that is not zero. Eviction's has its legal slots."""
    if isinstance(observation, str):
        return observation
    lines, legal = [], env.legal_actions()
    if observation.ndim == 2:
        lines.append(("", [env.action_names[slot] for slot in legal]))
    table = observation[legal].T if observation.ndim == 2 else observation[:, None]
    for name, values in zip(env.observed[kind].names, table, strict=True):
        if values.any():
            cells = [f"{value:.4g}" if value % 1 else f"{value:.0f}" for value in values]
            lines.append((name, cells))
    width = max((len(name) for name, _ in lines), default=0)
    text = (f"{name:{width}}" + "".join(f" {cell:>7}" for cell in cells) for name, cells in lines)
    return "\n".join(text) or "Every value is zero."
