"""The environment in which a step runs one LLVM pass."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from es.compilers.clang.corpus import Module
from es.env.base import OBJECT, SIZES, Info
from es.env.bitcode import AUTOPHASE, IR, TEXT, BitcodeEnv, observed_ir
from es.env.rewards import INSTRUCTIONS, MODEL, Measurement, object_size, reward_kind
from es.env.workbench import StepError
from es.errors import InputError
from es.optimizers import checks

# None of them is meant to change what a program does, as `internalize` or `lower-atomic` would.
PASSES = (
    *("adce", "aggressive-instcombine", "always-inline", "argpromotion", "bdce"),
    *("break-crit-edges", "called-value-propagation", "callsite-splitting", "constmerge"),
    *("constraint-elimination", "correlated-propagation", "dce", "deadargelim", "div-rem-pairs"),
    *("dse", "early-cse", "elim-avail-extern", "float2int", "function-attrs", "globaldce"),
    *("globalopt", "gvn", "gvn-hoist", "gvn-sink", "indvars", "inferattrs", "inline"),
    *("instcombine", "instsimplify", "ipsccp", "jump-threading", "licm", "loop-deletion"),
    *("loop-idiom", "loop-rotate", "loop-simplify", "loop-unroll", "lower-expect", "mem2reg"),
    *("memcpyopt", "mergefunc", "mergereturn", "mldst-motion", "reassociate", "sccp"),
    *("simplifycfg", "simplifycfg-late", "sink", "sroa", "tailcallelim"),
)
DEFAULT_STEPS = 45
_REMOVED_IN = {"mergereturn": 23}  # The release of LLVM.
_PIPELINES = {
    # On its own, instcombine aborts unless one round leaves nothing more to do.
    "instcombine": "instcombine<no-verify-fixpoint>",
    "simplifycfg-late": "simplifycfg<forward-switch-cond;switch-range-to-icmp;switch-to-lookup;"
    "no-keep-loops;hoist-common-insts;sink-common-insts>",
}
_BEFORE, _AFTER = "before", "after"
_INPUT, _OPTIMIZED = "input.ll", "optimized.ll"
_REMEMBERED_BYTES = 128 << 20
# Comments that change when IR is only read and printed again.
_UNSTABLE = re.compile(rb"\A; ModuleID[^\n]*\n|(?<=[ :]); preds = [^\n]*")


@dataclass(eq=False)
class _Version:
    """The module after some passes, with what has been learnt about it."""

    ir: bytes
    is_original: bool = False  # Tools then read the corpus's bitcode, just as the baseline does.
    measurement: Measurement | None = None
    counts: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(_UNSTABLE.sub(b"", self.ir)).digest()

    def observed(self, kind: str) -> Any:
        if kind == IR:
            return observed_ir(kind, self.ir)
        if kind not in self.counts:
            self.counts[kind] = observed_ir(kind, self.ir)
        return self.counts[kind].copy()


@dataclass
class _History:
    """The versions that were seen lately, so that a step that was taken before costs nothing."""

    first: dict[Module, _Version] = field(default_factory=dict)
    by_digest: dict[tuple[Module, bytes], _Version] = field(default_factory=dict)
    after: dict[tuple[_Version, int], _Version] = field(default_factory=dict)
    ir_bytes: int = 0

    def make_room(self, version: _Version) -> None:
        self.ir_bytes += len(version.ir)
        if self.ir_bytes > _REMEMBERED_BYTES:
            self.first, self.by_digest, self.after, self.ir_bytes = {}, {}, {}, 0


def default_passes(llvm_release: int) -> list[str]:
    return [name for name in PASSES if llvm_release < _REMOVED_IN.get(name, llvm_release + 1)]


class PassesEnv(BitcodeEnv):
    """The environment in which a step runs one pass on the module, with LLVM's `opt`.

    `pipeline` says whether the passes of the corpus's own level run "before" the agent's, "after"
    them, or not at all.
    """

    name, must_finish = "Passes", False
    observations = (INSTRUCTIONS, AUTOPHASE, SIZES, IR)

    def __init__(
        self,
        corpus: Any,
        *,
        passes: Iterable[str] | None = None,
        max_steps: int = DEFAULT_STEPS,
        pipeline: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(corpus, **settings)
        passes = default_passes(self.corpus.toolchain.major) if passes is None else passes
        self.action_names = names = (passes,) if isinstance(passes, str) else tuple(passes)
        are_words = all(isinstance(name, str) and re.fullmatch(r"\S+", name) for name in names)
        checks.require(bool(names) and are_words, "passes", names, "a list of opt's pass names")
        checks.count("max_steps", max_steps, minimum=1)
        expected = f"None, {_BEFORE!r} or {_AFTER!r}"
        checks.require(pipeline in (None, _BEFORE, _AFTER), "pipeline", pipeline, expected)
        if self.corpus.has_thinlto:
            raise InputError(
                f"{self.corpus.path} has ThinLTO indexes, which hold only for unchanged modules.",
                "Make the corpus from the build's compile_commands.json.",
            )
        self.settings |= {"passes": names, "max_steps": max_steps, "pipeline": pipeline}
        self.max_steps, self._pipeline = max_steps, pipeline
        self._opt, self._history = self._find_opt(), _History()
        self.action_space = spaces.Discrete(len(names))
        self._set_observation_space()
        if reward_kind(self._reward) == MODEL:
            self._model.require_bytes()

    def _observation(self, kind: str) -> Any:
        return self._version.observed(kind)

    def _lookahead(self, actions: Sequence[int]) -> float | None:
        baseline, version = self.baseline, self._version
        actions = actions[: 0 if self.done else self.max_steps - len(self.actions)]
        try:
            for action in actions:
                version = self._after(version, action)
            total = float(baseline.cost - self._measured(version).cost)
        except StepError:
            return None
        if self.budget and actions:
            self.budget.note(self.module.name, [*self.actions, *actions], total)
        return total

    def snapshot(self) -> tuple[bytes, Path]:
        """The IR from which code is now generated, and the object that it gives."""
        return self._final_ir(), self._built(self._version, OBJECT)

    def commandline(self) -> str:
        """A shell command with the passes that had an effect. With none, it makes the baseline."""
        if not self.actions:
            return shlex.join(self._command(OBJECT))
        source, steps = str(self.module.bitcode.path), []
        if self._pipeline == _BEFORE:
            steps, source = [self._command("-")], "-"
        for action in self._effective:
            steps.append(self._opt_command(source, "-", action))
            source = "-"
        return " | ".join(map(shlex.join, [*steps, self._last_command(OBJECT, source)]))

    def forget(self) -> None:
        self._history = _History(self._history.first)

    def _find_opt(self) -> str:
        if found := self.corpus.toolchain.tool("opt"):
            return str(found)
        major = self.corpus.toolchain.major
        raise InputError(
            f"Passes needs LLVM's opt, and there is none beside clang {major} or on PATH.",
            f"Install it: Debian's package is llvm-{major}, and conda-forge's is llvm-tools.",
        )

    def _begin(self) -> bool:
        module, history = self.module, self._history
        if (version := history.first.get(module)) is None:
            if self._pipeline == _BEFORE:
                version = _Version(self._plain_ir())
            else:
                version = _Version(self._run_opt(str(module.bitcode.path)), is_original=True)
            history.make_room(version)
            history.first[module] = version
        self._version = version
        self._effective: list[int] = []
        return module.level != "O0" and bool(version.observed(INSTRUCTIONS).any())

    def _take(self, action: int, info: Info) -> None:
        self.actions.append(action)
        info.setdefault("no_effect", True)
        try:
            version = self._after(self._version, action)
            self._reached = self._measured(version)
        except StepError:
            # The module stays as it was. A failure must not earn what a first step would lose.
            self._reached = self._reached or self._measured(self._version)
            self._effective.append(action)  # So that `commandline` shows the failure.
            raise
        if version is not self._version:
            self._version, info["no_effect"] = version, False
            self._effective.append(action)
        self.done = len(self.actions) >= self.max_steps

    def _hints(self) -> Info:
        size = self._reached and self._reached.size
        return {} if size is None else {"baseline_bytes": self.baseline.size, "bytes": size}

    def _last_size(self) -> int:
        size = self._measured(self._version).size
        return size or object_size(self.module, self._built(self._version, OBJECT))

    def _after(self, version: _Version, action: int) -> _Version:
        history = self._history
        if known := history.after.get((version, action)):
            return known
        new = _Version(self._run_opt(self._file_of(version), action))
        if new.digest == version.digest:
            new = version
        elif known := history.by_digest.get((self.module, new.digest)):
            new = known
        else:
            history.make_room(new)
            history.by_digest[self.module, new.digest] = new
        history.after[version, action] = new
        return new

    def _measured(self, version: _Version) -> Measurement:
        if version.measurement is None:
            make_object = partial(self._built, version, OBJECT)
            version.measurement = self._measure(make_object, partial(self._final_ir, version))
        return version.measurement

    def _final_ir(self, version: _Version | None = None) -> bytes:
        version = version or self._version
        return self._built(version, TEXT).read_bytes() if self._pipeline == _AFTER else version.ir

    def _file_of(self, version: _Version) -> str:
        if version.is_original:
            return str(self.module.bitcode.path)
        (self._bench.folder / _INPUT).write_bytes(version.ir)
        return _INPUT

    def _run_opt(self, source: str, action: int | None = None) -> bytes:
        return self._made(self._opt_command(source, _OPTIMIZED, action), _OPTIMIZED).read_bytes()

    def _opt_command(self, source: str, output: str, action: int | None) -> list[str]:
        name = "verify" if action is None else self.action_names[action]
        return [self._opt, "-S", f"-passes={_PIPELINES.get(name, name)}", source, "-o", output]

    def _built(self, version: _Version, output: str) -> Path:
        return self._made(self._last_command(output, self._file_of(version)), output)

    def _last_command(self, output: str, source: str) -> list[str]:
        only_code = [] if self._pipeline == _AFTER else ["-disable-llvm-passes"]
        return [*self._command(output, source), *only_code]
