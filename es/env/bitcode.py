"""What the environments over clang share: compiling bitcode, and observing and measuring its IR."""

import abc
import os
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from es.compilers.clang.corpus import Corpus, Module
from es.compilers.clang.execute import bitcode_command
from es.compilers.clang.flags import code_flags
from es.compilers.clang.option_table import OPTIONS
from es.compilers.clang.toolchain import find_toolchain
from es.corpus.datasets import DatasetFolder, DatasetName
from es.distributed.local import usable_cores
from es.env import autophase
from es.env.base import LEVELS, OBJECT, SIZES, CompilerEnv, Observable
from es.env.cost_model import CostModel
from es.env.rewards import (
    BYTES,
    INSTRUCTIONS,
    OPCODES,
    Measurement,
    instruction_counts,
    object_size,
)

AUTOPHASE, IR = "autophase", "ir"
FROM_IR = (INSTRUCTIONS, AUTOPHASE, IR)
TEXT = "module.ll"
_MAX_IR_CHARACTERS = 1 << 28
_COUNTED = {
    INSTRUCTIONS: OPCODES,
    AUTOPHASE: autophase.NAMES,
    SIZES: [f"{what}_{level}" for what in (BYTES, INSTRUCTIONS) for level in LEVELS],
}


class BitcodeEnv(CompilerEnv):
    """An environment over a corpus of bitcode, which may be a data set or a split of them."""

    corpus: Corpus

    def __init__(
        self,
        corpus: Corpus | str | os.PathLike[str],
        *,
        clang_path: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(_opened(corpus, clang_path), **settings)
        self._last_plain_ir: tuple[Module, bytes] | None = None
        if isinstance(self._reward, CostModel):
            self._model = self._reward
            self._model.require_target(self.modules[0].target)

    @abc.abstractmethod
    def _final_ir(self) -> bytes:
        """The IR from which the episode's object is generated."""

    @property
    def module(self) -> Module:
        return cast(Module, super().module)

    def instructions(self) -> tuple[int, int]:
        plain = _count(self._plain_ir())
        return plain, _count(self._final_ir()) if self._reached else plain

    def _observable(self, kind: str) -> Observable:
        if kind == IR:
            text = spaces.Text(_MAX_IR_CHARACTERS, min_length=0, charset=string.printable)
            return Observable(text)
        return Observable.counts(_COUNTED[kind])

    def _sizes_by_level(self) -> Sequence[int]:
        def made(output: str, level: str) -> Path:
            return self._made([*self._command(output), *self._level_flags(level)], output)

        sizes = [object_size(self.module, made(OBJECT, level)) for level in LEVELS]
        return [*sizes, *(_count(made(TEXT, level).read_bytes()) for level in LEVELS)]

    def _level_flags(self, level: str) -> list[str]:
        """Most of -Oz lies in attributes, which the front end gives only at that level."""
        lacks_attributes = level == "Oz" and self.module.level not in ("Oz", "O0")
        forced = OPTIONS["level"].words(level) if lacks_attributes else []
        return [f"-{level}", *(word for each in forced for word in ("-mllvm", each))]

    def _command(self, output: str, source: str | None = None) -> list[str]:
        """Compiles the module, or other IR with its flags, to an object or to textual IR."""
        module, index = self.module, self.module.thinlto_index
        flags = code_flags(module.flags, "-emit-obj" if output == OBJECT else "-emit-llvm")
        source = source or str(module.bitcode.path)
        clang = self.corpus.toolchain.clang
        return bitcode_command(clang, flags, source, output, str(index.path) if index else None)

    def _plain_ir(self) -> bytes:
        if not (self._last_plain_ir and self._last_plain_ir[0] is self.module):
            self._last_plain_ir = self.module, self._made(self._command(TEXT), TEXT).read_bytes()
        return self._last_plain_ir[1]

    def _measure_baseline(self) -> Measurement:
        return self._measure_built(self._made(self._command(OBJECT), OBJECT), self._plain_ir)

    def _measure(
        self, make_object: Callable[[], Path], make_ir: Callable[[], bytes]
    ) -> Measurement:
        """Measures the IR where the reward needs no more, and otherwise the object."""
        if self._reward == INSTRUCTIONS:
            return Measurement(_count(make_ir()), None)
        if isinstance(self._reward, CostModel):
            return Measurement(self._reward.module_bytes(make_ir()), None)
        return self._measure_object(make_object())

    def _measure_built(self, path: Path, make_ir: Callable[[], bytes]) -> Measurement:
        """Measures an object that is made already, so that its size is always known."""
        return Measurement(
            self._measure(lambda: path, make_ir).cost, object_size(self.module, path)
        )


def observed_ir(kind: str, ir: bytes) -> Any:
    """One of the observations in `FROM_IR`. IR is ASCII, apart from the paths in its comments."""
    if kind == IR:
        return ir.decode("ascii", "backslashreplace")
    return instruction_counts(ir) if kind == INSTRUCTIONS else autophase.features(ir)


def _count(ir: bytes) -> int:
    return int(instruction_counts(ir).sum(dtype=np.float64))


def _opened(corpus: Corpus | str | os.PathLike[str], clang_path: str | None) -> Corpus:
    if isinstance(corpus, Corpus) and not clang_path:
        return corpus
    toolchain = find_toolchain(clang_path)
    if named := DatasetName.spelt_by(corpus):
        path = DatasetFolder.in_cache().joined_corpus(named, toolchain, usable_cores())
    else:
        path = corpus.path if isinstance(corpus, Corpus) else Path(corpus).expanduser()
    return Corpus(path.absolute(), toolchain)
