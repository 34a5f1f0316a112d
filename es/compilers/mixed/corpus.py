"""The modules of two compilers as one corpus."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from es.compilers import base
from es.compilers.recorded import SingleCompile


@dataclass(frozen=True, eq=False)
class Module:
    """A module of one compiler. Policies reach it through the pair, and all else is its own."""

    own: base.Module
    corpus: Corpus = field(repr=False)

    @property
    def compiler(self) -> base.Compiler:
        return self.corpus.compiler

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)


@dataclass(eq=False)
class Corpus:
    """Each compiler keeps its modules in a corpus of its own."""

    compiler: base.Compiler
    parts: Sequence[base.Corpus]
    has_thinlto = False

    def __post_init__(self) -> None:
        own = (module for part in self.parts for module in part.modules)
        self.modules = [cast(base.Module, Module(module, self)) for module in own]

    @property
    def name(self) -> str:
        return self.parts[0].name

    @property
    def path(self) -> Path:
        return self.parts[0].path

    @property
    def signature(self) -> str:
        return "+".join(part.signature for part in self.parts)

    @property
    def fingerprint(self) -> str:
        return "+".join(part.fingerprint for part in self.parts)


def freeze(
    compiles: Sequence[SingleCompile], folder: Path, pair: base.Compiler, threads: int
) -> base.FrozenCorpus:
    """A policy goes by source, so one that both compilers build is left to them."""
    by_compiler = [{c.name for c in compiles if c.compiler == each.name} for each in pair.members]
    skipped = dict.fromkeys(sorted(set.intersection(*by_compiler)), "both compilers build it")
    names, parts, inputs = [each.name for each in compiles], [], dict[str, Sequence[str]]()
    for member in pair.members:
        own = (at for at, each in enumerate(compiles) if each.compiler == member.name)
        if places := [at for at in own if compiles[at].name not in skipped]:
            frozen = member.freeze([compiles[at] for at in places], folder, threads)
            parts.append(frozen.corpus)
            skipped |= frozen.skipped
            inputs |= frozen.inputs
            for at, name in zip(places, frozen.names, strict=True):
                names[at] = name
    return base.FrozenCorpus(Corpus(pair, parts), names, skipped, inputs)
