"""What all environments share: modules, observations, rewards, undo, fork, and states."""

import abc
import copy
import difflib
import operator
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from es.compilers.base import Corpus, Module
from es.compilers.costs import Cost, ObjectFile, cost_of
from es.corpus.running import RunnableProgram, WrongProgramError, program_of, project_of
from es.env.budget import TimeBudget
from es.env.cost_model import CostModel
from es.env.rewards import (
    BYTES,
    INSTRUCTIONS,
    MODEL,
    RUNTIME,
    Measurement,
    cost_function,
    object_size,
    reward_kind,
    with_model_fitted,
)
from es.env.state import EpisodeState
from es.env.workbench import StepError, Workbench
from es.errors import EsError, InputError, KilledError
from es.jobs import DEFAULT_CPU_SECONDS
from es.optimizers import checks

Action = int | np.integer[Any] | str
Info = dict[str, Any]
SIZES, OBJECT = "sizes", "module.o"
LEVELS = ("O0", "Oz")  # Those that the observation `sizes` reports.
LARGEST = 2.0**31  # LLVM's features are 32-bit counts and costs.


class Observable(NamedTuple):
    """The space of one kind of observation, and the names of its last axis. Text has no names."""

    space: spaces.Space[Any]
    names: Sequence[str] = ()

    @classmethod
    def counts(cls, names: Sequence[str], most: float = LARGEST) -> "Observable":
        return cls(spaces.Box(0, most, (len(names),), np.float32), names)


class CompilerEnv(gymnasium.Env[Any, Any], abc.ABC):
    """An environment in which an episode compiles one module of a corpus."""

    name: ClassVar[str]
    observations: ClassVar[tuple[str, ...]]  # The first is the default.
    rewards: ClassVar[tuple[str, ...]] = (BYTES, INSTRUCTIONS, RUNTIME, MODEL)
    must_finish: ClassVar[bool]  # Whether an episode has a result only once it has ended.
    action_names: Sequence[str]
    observed: Mapping[str, Observable]  # The kinds that the setting `observation` names.
    _began: float

    def __init__(
        self,
        corpus: Corpus,
        *,
        observation: str | Sequence[str] | None = None,
        reward: str | Cost | CostModel = BYTES,
        modules: Iterable[str] | None = None,
        cpu_seconds: float = DEFAULT_CPU_SECONDS,
        render_mode: None = None,
    ) -> None:
        observation = self.observations[0] if observation is None else observation
        kinds = tuple(observation) if isinstance(observation, list | tuple) else (observation,)
        checks.require(bool(kinds), "observation", observation, "a name or a list of names")
        for kind in kinds:
            checks.choice("observation", kind, self.observations)
        self._kinds = tuple(dict.fromkeys(map(str, kinds)))
        self.observation = observation if isinstance(observation, str) else self._kinds
        checks.positive("cpu_seconds", cpu_seconds)
        self.corpus, self._cpu_seconds = corpus, cpu_seconds
        self._by_name = {module.name: module for module in corpus.modules}
        names = [modules] if isinstance(modules, str) else modules
        self.modules = corpus.modules if names is None else list(map(self._module_named, names))
        checks.require(bool(self.modules), "modules", modules, "a list of at least one name")
        self._reward = self._checked_reward(reward)
        self._cost_function = cost_function(self._reward)
        # What makes another environment like this one.
        self.settings: dict[str, Any] = {
            "corpus": corpus,
            "observation": self.observation,
            "reward": self._reward,
            "modules": [module.name for module in self.modules],
            "cpu_seconds": cpu_seconds,
        }
        self.budget: TimeBudget | None = None
        self._baselines: dict[Module, Measurement] = {}
        self._level_sizes: dict[Module, np.ndarray] = {}
        self._programs: dict[str, RunnableProgram | None] = {}
        self._unusable: dict[Module, str] = {}  # With the reason.
        self._open_bench: Workbench | None = None
        self._module: Module | None = None
        self._clear()

    # What a subclass provides.

    @abc.abstractmethod
    def _begin(self) -> bool:
        """Starts on `module`. Returns False if that gives the agent nothing to decide."""

    @abc.abstractmethod
    def _take(self, action: int, info: Info) -> None:
        """Appends the action to `actions`, and sets `_reached` and `done` as they now stand."""

    @abc.abstractmethod
    def _observable(self, kind: str) -> Observable:
        """Describes one of `observations`."""

    @abc.abstractmethod
    def _observation(self, kind: str) -> Any:
        """The current value of one of `observations`, other than `sizes`."""

    @abc.abstractmethod
    def _sizes_by_level(self) -> Sequence[int]:
        """The values of the observation `sizes`, which depend only on the module."""

    @abc.abstractmethod
    def _measure_baseline(self) -> Measurement:
        """Compiles the module with the corpus's own flags."""

    @abc.abstractmethod
    def commandline(self) -> str:
        """A shell command that writes this episode's object to module.o."""

    def _hints(self) -> Info:
        """The entries of `info` that describe the next action."""
        return {}

    def _last_size(self) -> int:
        assert self._reached
        assert self._reached.size is not None
        return self._reached.size

    def instructions(self) -> tuple[int, int] | None:
        """The IR instructions of the baseline and of the episode's result, if there is any IR."""
        return None

    def default_action(self) -> int | None:
        """The action that `finish` would take next. It is None where an episode can just stop."""
        return None

    def action_masks(self) -> np.ndarray:
        """Whether each action is legal now."""
        return np.ones(len(self.action_names), bool)

    # Gymnasium's interface.

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Starts on `options["module"]`, or else on a random module that has something to ask."""
        super().reset(seed=seed)
        if unknown := set(options or ()) - {"module"}:
            raise InputError(f"reset has no option {unknown.pop()!r}.", "It takes only 'module'.")
        if (name := (options or {}).get("module")) is not None:
            if not self._try(module := self._module_named(name)):
                raise InputError(f"{name} {self._unusable[module]}", "\nChoose another module.")
        else:
            self._begin_any(self.np_random.permutation(len(self.modules)))
        return self.observe(), self._opening_info()

    def step(self, action: Action | Sequence[Action]) -> tuple[Any, float, bool, bool, Info]:
        """Takes an action, by number or by name, or each action of a list."""
        if self.done:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        if self.budget:
            self.budget.require_time()
        is_plain = type(action) is int and 0 <= action < len(self.action_names)
        info: Info = {}
        before = self.total_reward
        self._advance([action] if is_plain else self.action_numbers(action), info)  # type: ignore[list-item]
        info |= self._closing_info() if self.done else self._hints()
        truncated = self.done and not (self.must_finish or self.failure)
        reward = self.total_reward - before
        return self.observe(), reward, self.done and not truncated, truncated, info

    def close(self) -> None:
        bench, self._open_bench, self._module = self._open_bench, None, None
        self._clear()
        if bench:
            bench.close()

    # Beyond Gymnasium.

    def observe(self) -> Any:
        """The current observation. Several kinds come as a dict."""
        if isinstance(self.observation, str):
            return self._observed(self.observation)
        return {kind: self._observed(kind) for kind in self._kinds}

    @property
    def observation_names(self) -> Any:
        """The names of the observation's last axis. For several kinds, a dict of them."""
        names = {kind: observable.names for kind, observable in self.observed.items()}
        return names[self.observation] if isinstance(self.observation, str) else names

    @property
    def is_runnable(self) -> bool:
        """Whether the corpus is a data set with a program that checks and times its modules."""
        return program_of(self.modules[0]) is not None

    @property
    def program(self) -> RunnableProgram | None:
        """The runnable program that the present module is a part of."""
        if (project := project_of(self.module)) not in self._programs:
            self._programs[project] = program_of(self.module)
        return self._programs[project]

    @property
    def module(self) -> Module:
        if self._module is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset first.")
        return self._module

    @property
    def baseline(self) -> Measurement:
        """The module's cost and size under the corpus's own flags."""
        return self._baselines[self.module]

    @property
    def total_reward(self) -> float:
        """The sum of the rewards so far. Until something is measured, they are estimates."""
        return float(self.baseline.cost - self._reached.cost if self._reached else self._estimated)

    @property
    def state(self) -> EpisodeState:
        names = tuple(self.action_names[action] for action in self.actions)
        seconds = time.monotonic() - self._began
        return EpisodeState(self.module.name, names, self.total_reward, seconds)

    def size(self) -> int | None:
        """The bytes of the episode's object. Until there is one, they are the baseline's."""
        try:
            return self._last_size() if self._reached else self.baseline.size
        except (StepError, KilledError) as error:
            self._fail(error)
            return self.baseline.size

    def legal_actions(self) -> list[int]:
        return [int(action) for action in np.flatnonzero(self.action_masks())]

    def forget(self) -> None:
        """Drops any remembered steps, so that they are taken again."""

    def usable_modules(self) -> list[str]:
        """The names of the modules that `reset` would not pass over. It starts each to find out."""
        with self._blank() as scout:
            usable = list(filter(scout._try, self.modules))
        return [module.name for module in usable]

    def replay(self, state: EpisodeState) -> tuple[Any, Info]:
        """Resets to the state's module, and takes its actions."""
        actions = self.action_numbers(state.actions)
        self.reset(options={"module": state.module})
        return self._go_on(actions)

    def undo(self, count: int = 1) -> tuple[Any, Info]:
        """Takes back the last actions, even after the episode has ended."""
        checks.count("The number of actions to undo", count, minimum=0)
        if count > len(self.actions):
            raise InputError(f"Cannot undo {count} of this episode's {len(self.actions)} actions.")
        kept, began = self.actions[: len(self.actions) - count], self._began
        self.reset(options={"module": self.module.name})
        self._began = began
        return self._go_on(kept)

    def fork(self, **changes: Any) -> Self:
        """An independent environment at the same point, with any settings changed. Close it too."""
        other = type(self)(**self.settings | changes) if changes else self._blank()
        other.np_random = copy.deepcopy(self.np_random)
        if self._module:
            other.replay(self.state)
            other._began = self._began
        if set(changes) <= {"observation"}:
            other.budget = self.budget  # It earns the same rewards, so its results count too.
        return other

    def __deepcopy__(self, _: object) -> Self:
        """Tree searches copy an environment, and a running compiler cannot be copied."""
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        """Nor can it be pickled, so the copy is made anew and replays the episode."""
        made = partial(type(self), **self.settings)
        return made, (), (self.np_random, self.state if self._module else None)

    def __setstate__(self, state: tuple[np.random.Generator, EpisodeState | None]) -> None:
        self.np_random, episode = state
        if episode:
            self.replay(episode)

    def finish(self) -> float:
        """Takes the default action for as long as there is one, and returns the total reward."""
        while not self.done and (action := self.default_action()) is not None:
            self._advance([action], {})
        return self.total_reward

    def lookahead(self, actions: Action | Sequence[Action] = ()) -> float | None:
        """The total reward after these actions and `finish`, or None if that fails.

        This environment does not change.
        """
        if self.budget:
            self.budget.require_time()
        return self._lookahead(self.action_numbers(actions))

    def _lookahead(self, actions: Sequence[int]) -> float | None:
        with self.fork() as other:
            other._advance(actions, {})
            total, failure = other.finish(), other.failure
        if isinstance(failure, KilledError):
            raise failure
        return None if failure else total

    def _module_named(self, name: str) -> Module:
        if found := self._by_name.get(name):
            return found
        nearest = difflib.get_close_matches(str(name), self._by_name, 1, 0)[0]
        raise InputError(f"{self.corpus.path} has no module {name!r}.", f"Did you mean {nearest}?")

    def _checked_reward(self, reward: str | Cost | CostModel) -> str | Cost | CostModel:
        if (kind := reward_kind(reward)) and kind not in self.rewards:
            cause = f"{self.name} does not change the IR, which the reward {kind!r} measures."
            fix = f"Use {', '.join(map(repr, self.rewards))}, a command or a function."
            raise InputError(cause, fix)
        if kind == RUNTIME and not self.is_runnable:
            raise InputError(
                f"The reward 'runtime' needs a runnable data set, and {self.corpus.path} is none.",
                "Use one such as dataset:runnable-train, or give a command that prints the time.",
            )
        return with_model_fitted(reward)

    def _set_observation_space(self) -> None:
        """A subclass calls this once it can describe its observations."""
        self.observed = {kind: self._observable(kind) for kind in self._kinds}
        each = {kind: observable.space for kind, observable in self.observed.items()}
        is_one = isinstance(self.observation, str)
        self.observation_space = each[self._kinds[0]] if is_one else spaces.Dict(each)

    def _observed(self, kind: str) -> Any:
        if kind != SIZES:
            return self._observation(kind)
        if self.module not in self._level_sizes:
            self._level_sizes[self.module] = np.array(self._sizes_by_level(), np.float32)
        return self._level_sizes[self.module].copy()

    def _clear(self) -> None:
        self.done, self._began = True, time.monotonic()
        self.failure: EsError | None = None  # What ended the episode early.
        self.actions: list[int] = []
        self._reached: Measurement | None = None
        self._estimated = 0

    def _blank(self) -> Self:
        """A copy that shares what is known about the modules, and has no episode."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._open_bench = other._module = None
        other._clear()
        return other

    @property
    def _bench(self) -> Workbench:
        self._open_bench = self._open_bench or Workbench(self._cpu_seconds)
        return self._open_bench

    def _begin_any(self, order: Iterable[int]) -> None:
        if not any(self._try(self.modules[index]) for index in order):
            first = self.modules[0]
            cause = f"No module of {self.corpus.path} can be used for {self.name}."
            raise InputError(cause, f"For example, {first.name} {self._unusable[first]}")

    def _try(self, module: Module) -> bool:
        if module in self._unusable:
            return False
        self._module = module
        self._clear()
        try:
            if self._begin():
                if module not in self._baselines:
                    self._baselines[module] = self._measure_baseline()
                self.done = False
                return True
            self._unusable[module] = "has nothing to decide."
        except StepError as error:
            self._unusable[module] = f"fails before the first step: {error}"
        self._bench.end_episode()
        self._module = None
        return False

    def _advance(self, actions: Iterable[int], info: Info) -> None:
        try:
            for action in actions:
                if self.done:
                    break
                self._take(action, info)
                if self.budget and self._reached:
                    self.budget.note(self.module.name, self.actions, self.total_reward)
        except (StepError, KilledError) as error:
            self._fail(error)
        except BaseException:
            # After Ctrl-C, say, the compiler may be anywhere. Only `reset` and `undo` are safe.
            self._fail(EsError("The step was interrupted."))
            raise

    def _fail(self, error: EsError) -> None:
        if isinstance(error, KilledError):
            error = KilledError(error.cause)  # Its advice is about a command's flags.
        self.done, self.failure, self._estimated = True, error.with_traceback(None), 0
        self._bench.end_episode()

    def _go_on(self, actions: Sequence[int]) -> tuple[Any, Info]:
        self._advance(actions, {})
        return self.observe(), self._closing_info() if self.done else self._opening_info()

    def _opening_info(self) -> Info:
        return {"module": self.module.name, "baseline_bytes": self.baseline.size, **self._hints()}

    def _closing_info(self) -> Info:
        sizes = {"baseline_bytes": self.baseline.size, "bytes": self.size()}
        info = {**self._hints(), "module": self.module.name, **sizes}
        return {**info, "error": str(self.failure)} if self.failure else info

    def action_numbers(self, actions: Action | Sequence[Action]) -> list[int]:
        """The numbers of one action or of several, which may be given by name."""
        given: Any = actions
        is_one = isinstance(given, str) or not np.ndim(given)
        return [self._number(each) for each in ([given] if is_one else given)]

    def _number(self, action: Any) -> int:
        names = self.action_names
        if isinstance(action, str):
            if action in names:
                return names.index(action)
            near = difflib.get_close_matches(action, names, 1)
            fix = f"Did you mean {near[0]}?" if near else f"Name one such as {names[0]}."
            raise InputError(f"{self.name} has no action {action!r}.", fix)
        try:
            number = operator.index(bool(action) if isinstance(action, np.bool_) else action)
        except TypeError:
            number = -1
        if not 0 <= number < len(names):
            fix = f"Give a name, or a whole number from 0 to {len(names) - 1}."
            raise InputError(f"{self.name} has no action {action!r}.", fix)
        return int(number)

    def _made(self, command: Sequence[str], output: str) -> Path:
        path = self._bench.folder / output
        path.unlink(missing_ok=True)
        self._bench.run(command)
        return path

    def _measure_object(self, path: Path) -> Measurement:
        """Raises StepError if the program goes wrong, or if the user's measure fails."""
        name, size = self.module.name, object_size(self.module, path)
        if self._reward == RUNTIME:
            assert self.program
            try:
                return Measurement(self.program.seconds(self.module, path), size)
            except WrongProgramError as error:
                raise StepError(error.cause) from None
        if (cost := cost_of(self._cost_function, ObjectFile(name, path, size))) is None:
            raise StepError(f"The reward function reported a failure for {name}.")
        return Measurement(cost, size)
