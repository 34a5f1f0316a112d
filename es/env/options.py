"""The environment in which a step sets one of gcc's options, from the search's own table."""

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from es.compilers.base import supported
from es.compilers.gcc.apply import settings as words_of
from es.compilers.gcc.corpus import Corpus, Module
from es.corpus.preprocessed import gcc_corpus
from es.distributed.local import usable_cores
from es.env.base import LEVELS, OBJECT, SIZES, CompilerEnv, Info, Observable
from es.env.rewards import BYTES, RUNTIME, Measurement, object_size
from es.env.workbench import StepError
from es.optimizers import checks
from es.policy.options import CONSENT, BuildStep
from es.policy.policy import GCC, Policy

OPTIONS = "options"
DEFAULT_STEPS = 45
_REMEMBERED = 1 << 16
_FIRST_WITH_OZ = 12


class GccOptionsEnv(CompilerEnv):
    """The environment in which a step sets an option for the module, or takes it back if it is set.

    `corpus` is a data set or a compilation database. `allow` admits options as es_shrink's does.
    """

    name, must_finish = "GccOptions", False
    observations = (OPTIONS, SIZES)
    rewards = (BYTES, RUNTIME)

    def __init__(
        self,
        corpus: Corpus | str | os.PathLike[str],
        *,
        allow: Iterable[str] = (),
        max_steps: int = DEFAULT_STEPS,
        gcc_path: str | None = None,
        **settings: Any,
    ) -> None:
        allow = (allow,) if isinstance(allow, str) else tuple(allow)
        for name in allow:
            checks.choice("allow", name, list(CONSENT))
        checks.count("max_steps", max_steps, minimum=1)
        is_named = isinstance(corpus, str | os.PathLike)
        expected = "dataset:NAME or the path of a compile_commands.json"
        checks.require(is_named or isinstance(corpus, Corpus), "corpus", corpus, expected)
        if not isinstance(corpus, Corpus):
            corpus = cast(Corpus, gcc_corpus(corpus, gcc_path, usable_cores()))
        super().__init__(corpus, **settings)
        self.settings |= {"allow": allow, "max_steps": max_steps}
        self.max_steps, self._gcc = max_steps, corpus.compiler
        offered = self._gcc.options.offered(self.modules[0].target, None, allow=allow)
        of_compiles = [option for option in offered if option.step is not BuildStep.LINKER]
        usable = supported(of_compiles, self._gcc, None)
        self._choices = [(option.name, value) for option in usable for value in option.values]
        self.action_names = [f"{name}={value}" for name, value in self._choices]
        self.action_space = spaces.Discrete(len(self._choices))
        self._measurements: dict[tuple[Module, tuple[str, ...]], Measurement] = {}
        self._set_observation_space()

    @property
    def module(self) -> Module:
        return cast(Module, super().module)

    def commandline(self) -> str:
        return shlex.join(self._command(self._words(self.actions)))

    def forget(self) -> None:
        self._measurements = {}

    def _begin(self) -> bool:
        return self.module.level != "O0"

    def _take(self, action: int, info: Info) -> None:
        before = self._words(self.actions)
        self.actions.append(action)
        words = self._words(self.actions)
        info["no_effect"] = info.get("no_effect", True) and words == before
        self._reached = self._measured(words)
        self.done = len(self.actions) >= self.max_steps

    def _lookahead(self, actions: Sequence[int]) -> float | None:
        """It compiles once, whatever the number of actions."""
        taken = [*self.actions, *actions[: 0 if self.done else self.max_steps - len(self.actions)]]
        try:
            total = float(self.baseline.cost - self._measured(self._words(taken)).cost)
        except StepError:
            return None
        if self.budget:
            self.budget.note(self.module.name, taken, total)
        return total

    def _hints(self) -> Info:
        return {"baseline_bytes": self.baseline.size, "bytes": self.size()}

    def _observable(self, kind: str) -> Observable:
        if kind == OPTIONS:
            return Observable.counts(self.action_names, most=1)
        return Observable.counts([f"{BYTES}_{level}" for level in LEVELS])

    def _observation(self, kind: str) -> np.ndarray:
        chosen = self._options(self.actions).items()
        return np.array([choice in chosen for choice in self._choices], np.float32)

    def _sizes_by_level(self) -> Sequence[int]:
        smallest = "-Oz" if int(self._gcc.version.split(".")[0]) >= _FIRST_WITH_OZ else "-Os"
        objects = (self._made(self._command([level]), OBJECT) for level in ("-O0", smallest))
        return [object_size(self.module, path) for path in objects]

    def _measure_baseline(self) -> Measurement:
        return self._measured(())

    def _options(self, actions: Iterable[int]) -> dict[str, str]:
        options: dict[str, str] = {}
        for name, value in map(self._choices.__getitem__, actions):
            if options.pop(name, None) != value:
                options[name] = value
        return options

    def _words(self, actions: Iterable[int]) -> tuple[str, ...]:
        """The flags of the options that the module takes, by the same rules as in a search."""
        policy = Policy(options=self._options(actions), compiler=GCC)
        share = self._gcc.share(policy, self.module.facts, all_levels=True)
        return tuple(word for words in words_of(share) for word in words)

    def _measured(self, words: tuple[str, ...]) -> Measurement:
        if not words and self.module in self._baselines:
            return self.baseline
        if (key := (self.module, words)) not in self._measurements:
            if len(self._measurements) >= _REMEMBERED:
                self._measurements.clear()
            self._measurements[key] = self._measure_object(self._made(self._command(words), OBJECT))
        return self._measurements[key]

    def _command(self, words: Sequence[str]) -> list[str]:
        module = self.module
        flags = [*module.flags, *words, *["-fno-lto"] * bool(module.lto), "-w"]
        return [str(self._gcc.path), *flags, "-c", str(module.code.path), "-o", OBJECT]
