"""The environments in which a step answers one question of a running compiler."""

import abc
import shlex
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from es.compilers.clang.apply import OVERRUNS_EVICTION, overruns_eviction
from es.compilers.clang.channel import EVICTOR, INLINER, Advisor, ChannelError, Tensor
from es.compilers.clang.corpus import Module
from es.compilers.clang.episode import CHANNEL_BASE, Episode
from es.compilers.clang.facts import function_bodies
from es.env.base import LARGEST, OBJECT, SIZES, Info, Observable
from es.env.bitcode import AUTOPHASE, FROM_IR, IR, TEXT, BitcodeEnv, observed_ir
from es.env.cost_model import DEFAULT_FEATURE
from es.env.rewards import BYTES, INSTRUCTIONS, MODEL, RUNTIME, Measurement, reward_kind
from es.env.workbench import StepError
from es.errors import EsError
from es.policy.policy import OZ_RULE

FEATURES, SCALED_FEATURES = "features", "scaled_features"
_FIRST_WITH_DEFAULT = 22  # Clang 19 sends 0 for it, and overwrites another feature.
_THRESHOLDS = {"Oz": OZ_RULE.below, "Os": 50, "O3": 250}
_USUAL_THRESHOLD = 225
_BYTES_PER_COST = 4 / 5  # LLVM charges 5 for an instruction, which takes about 4 bytes.
_CALL_BYTES = 20  # Caps a saving, since LLVM gives a function's last call a huge bonus.
_DUMPS = "dumps"
_SLOTS = 33


class QuestionEnv(BitcodeEnv):
    """An environment over one of clang's channels. Only the last step has an object to measure."""

    must_finish = True
    observations = (FEATURES, SCALED_FEATURES, INSTRUCTIONS, AUTOPHASE, SIZES, IR)
    advisor: ClassVar[Advisor]

    def __init__(self, corpus: Any, **settings: Any) -> None:
        super().__init__(corpus, **settings)
        self.action_space = spaces.Discrete(len(self.action_names))
        self._record: bytes | None = None
        # Only a running compiler tells which features it has.
        with self._blank() as scout:
            scout._begin_any(range(len(self.modules)))
            self._tensors = scout._episode.channel.tensors
        self.feature_names = [t.name for t in self._tensors if t.name != DEFAULT_FEATURE]
        self._set_observation_space()

    @abc.abstractmethod
    def _features(self, record: bytes) -> np.ndarray: ...

    @abc.abstractmethod
    def _current_ir(self) -> bytes:
        """The IR of the function that the question is about."""

    def _extra_flags(self) -> list[str]:
        return []

    def _legal(self, action: int, info: Info) -> int:
        return action

    def _observable(self, kind: str) -> Observable:
        if kind not in (FEATURES, SCALED_FEATURES):
            return super()._observable(kind)
        limit = LARGEST if kind == FEATURES else np.ceil(np.arcsinh(LARGEST))
        shape = self._features(bytes(self._tensors[-1].end)).shape
        return Observable(spaces.Box(-limit, limit, shape, np.float32), self.feature_names)

    def _observation(self, kind: str) -> Any:
        """After the last question, an observation is empty or all zeros."""
        record = None if self.done else self._record
        if kind in (FEATURES, SCALED_FEATURES):
            features = self._features(record or bytes(self._tensors[-1].end))
            return features if kind == FEATURES else np.arcsinh(features)
        return observed_ir(kind, self._current_ir() if record else b"")

    def commandline(self) -> str:
        """The answers go into a plain file. Default actions complete an unfinished episode."""
        if not self.done:
            with self.fork() as other:
                other.finish()
                return other.commandline()
        answers = f"{CHANNEL_BASE}.in"
        return (
            f"{self._answers_command(answers)} && {shlex.join(self._replay_command(OBJECT))} "
            f"&& rm {answers} {CHANNEL_BASE}.out"
        )

    def _answers_command(self, file: str) -> str:
        """Each answer is eight bytes, and `printf` takes a byte in octal."""
        digits = " ".join(f"{action:o}" for action in self.actions)
        return rf'for a in {digits}; do printf "\\$a\0\0\0\0\0\0\0"; done > {file}'

    def _replay_command(self, output: str) -> list[str]:
        return [*self._command(output), *self.advisor.flags(CHANNEL_BASE)]

    def _begin(self) -> bool:
        command = [*self._command(OBJECT), *self._extra_flags()]
        self._episode: Episode
        self._episode, self._folder = self._bench.begin_episode(command, self.advisor)
        return self._ask()

    def _ask(self) -> bool:
        """Reads the next question. Returns False once the compiler has ended well."""
        try:
            self._record = self._episode.ask()
        except ChannelError as error:
            raise StepError(f"The compiler sent {error}.") from None
        if self._record is None:
            self._bench.require_success(self._episode.wait())
        return self._record is not None

    def _take(self, action: int, info: Info) -> None:
        action = self._legal(action, info)
        self.actions.append(action)
        self._episode.answer(action)
        if not self._ask():
            self._reached = self._measure_built(self._folder / OBJECT, self._final_ir)
            self.done = True
            self._bench.end_episode()

    def _final_ir(self) -> bytes:
        answers = self._bench.folder / f"{CHANNEL_BASE}.in"
        answers.write_bytes(np.array(self.actions, "<i8").tobytes())
        return self._made(self._replay_command(TEXT), TEXT).read_bytes()

    def _tensor(self, name: str) -> Tensor:
        for tensor in self._tensors:
            if tensor.name == name:
                return tensor
        version = self.corpus.toolchain.version
        raise EsError(f"Clang {version} sends no feature {name}, which {self.name} needs.")


class InliningEnv(QuestionEnv):
    """The environment in which a step decides whether one call site is inlined.

    With `estimates`, a step that departs from the compiler earns an estimate of the bytes that it
    saves, and the last step corrects the sum. An agent that discounts needs this: if a loss came
    only at the end, it would learn to put the end off, by inlining more.
    """

    name, advisor = "Inlining", INLINER
    action_names = ("keep", "inline")

    def __init__(self, corpus: Any, *, estimates: bool = True, **settings: Any) -> None:
        super().__init__(corpus, **settings)
        self.settings["estimates"] = estimates
        self._estimates = estimates and reward_kind(self._reward) in (BYTES, MODEL)
        if reward_kind(self._reward) == MODEL:
            self._model.require_decisions([*self.feature_names, DEFAULT_FEATURE])

    def call_site(self) -> dict[str, int]:
        """The features of the call site in question, with the compiler's own answer."""
        assert self._record
        values = np.frombuffer(self._record, "<i8", len(self.feature_names)).tolist()
        features = dict(zip(self.feature_names, values, strict=True))
        return features | {DEFAULT_FEATURE: self.default_action() or 0}

    def default_action(self) -> int | None:
        """The compiler's own decision. Before clang 22, the level's threshold stands in for it."""
        if self.done or self._record is None:
            return None
        if self._knows_default:
            return self._record[self._default_at]
        return int(self._cost() < self._threshold)

    def _cost(self) -> int:
        assert self._record
        return int.from_bytes(self._record[self._cost_at][:8], "little", signed=True)

    def _take(self, action: int, info: Info) -> None:
        if self._estimates and action != self.default_action():
            saved = self._saved_by_inlining()
            self._estimated += saved if action else -saved
        super()._take(action, info)

    def _saved_by_inlining(self) -> int:
        if reward_kind(self._reward) == MODEL:
            return round(self._model.saved_by_inlining([self.call_site()])[0])
        return min(round((OZ_RULE.below - self._cost()) * _BYTES_PER_COST), _CALL_BYTES)

    def _measure(
        self, make_object: Callable[[], Path], make_ir: Callable[[], bytes]
    ) -> Measurement:
        """A model only estimates the steps. The compile ends with an object in any case."""
        if reward_kind(self._reward) == MODEL:
            return self._measure_object(make_object())
        return super()._measure(make_object, make_ir)

    @cached_property
    def _knows_default(self) -> bool:
        return self.corpus.toolchain.major >= _FIRST_WITH_DEFAULT

    @cached_property
    def _default_at(self) -> int:
        return self._tensor(DEFAULT_FEATURE).start

    @cached_property
    def _cost_at(self) -> slice:
        return slice(self._tensor(OZ_RULE.feature).start, None)

    def _begin(self) -> bool:
        self._threshold = _THRESHOLDS.get(self.module.level, _USUAL_THRESHOLD)
        return super()._begin()

    def _hints(self) -> Info:
        return {"default_action": self.default_action() or 0}

    def _features(self, record: bytes) -> np.ndarray:
        return np.frombuffer(record, "<i8", len(self.feature_names)).astype(np.float32)

    def _extra_flags(self) -> list[str]:
        options = ["-inliner-interactive-include-default"] if self._knows_default else []
        if set(self._kinds) & set(FROM_IR):
            options += ["-print-before=inline", f"-ir-dump-directory={_DUMPS}"]
        return [word for option in options for word in ("-mllvm", option)]

    def _current_ir(self) -> bytes:
        """The caller and any functions in a cycle with it, as the inliner found them."""
        dumps = sorted((self._folder / _DUMPS).glob("*.ll"), key=_dump_number)
        for earlier in dumps[:-1]:
            earlier.unlink()
        return dumps[-1].read_bytes().partition(b"\n")[2] if dumps else b""


class EvictionEnv(QuestionEnv):
    """The environment in which a step tells the register allocator which register to free."""

    name, advisor = "Eviction", EVICTOR
    rewards = (BYTES, RUNTIME)
    action_names = (*(f"r{slot}" for slot in range(_SLOTS - 1)), "none")

    def __init__(self, corpus: Any, **settings: Any) -> None:
        self._bodies: tuple[Module, dict[str, bytes]] | None = None
        super().__init__(corpus, **settings)

    def action_masks(self) -> np.ndarray:
        if self.done or self._record is None:
            return np.ones(_SLOTS, bool)  # Samplers need a legal action, even where it is unused.
        return _values(self._record, self._tensor("mask")) != 0

    def default_action(self) -> int | None:
        """Evicts nothing where that is legal. The channel does not tell the compiler's choice."""
        if self.done:
            return None
        legal = self.action_masks()
        return _SLOTS - 1 if legal[-1] else int(legal.argmax())

    def _begin(self) -> bool:
        if overruns_eviction(self.module.target):
            raise StepError(f"It is {OVERRUNS_EVICTION}.")
        return super()._begin()

    def _legal(self, action: int, info: Info) -> int:
        # LLVM does not check the mask, and would go on to make wrong code or crash.
        is_legal = bool(self.action_masks()[action])
        info["replaced"] = info.get("replaced", False) or not is_legal
        return action if is_legal else self.default_action() or 0

    def _hints(self) -> Info:
        function = "" if self.done else self._episode.channel.context
        return {"action_mask": self.action_masks().astype(np.int8), "function": function}

    def _features(self, record: bytes) -> np.ndarray:
        """A row for each slot. A feature of the whole question is repeated in each."""
        table = np.empty((_SLOTS, len(self._tensors)), np.float32)
        for column, tensor in enumerate(self._tensors):
            table[:, column] = _values(record, tensor)
        table[np.isnan(table)] = 0
        return table.clip(-LARGEST, LARGEST, out=table)

    def _observation(self, kind: str) -> Any:
        if kind == AUTOPHASE and not self.done:  # It reads whole functions.
            return observed_ir(kind, b"define void @f() {%b\n}\n" % self._current_ir())
        return super()._observation(kind)

    def _current_ir(self) -> bytes:
        """The function's body after optimization, which no action changes."""
        if self._bodies is None or self._bodies[0] is not self.module:
            self._bodies = self.module, dict(function_bodies(self._plain_ir()))
        return self._bodies[1].get(self._episode.channel.context, b"")


def _values(record: bytes, tensor: Tensor) -> np.ndarray:
    return np.frombuffer(record, tensor.dtype, tensor.elements, tensor.start)


def _dump_number(path: Path) -> int:
    return int(path.name.partition("-")[0])
