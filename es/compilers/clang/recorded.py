"""Clang's part in recording a build: telling its compiles, and making modules of them."""

from collections.abc import Sequence
from pathlib import Path

from es.compilers.base import FrozenCorpus
from es.compilers.clang.corpus import Clang, Corpus
from es.compilers.clang.extraction.drivers import Driver
from es.compilers.clang.extraction.frontend import FrontendCompile, in_batches
from es.compilers.clang.extraction.store import (
    CorpusPlan,
    PlannedModule,
    digest,
    inputs_of,
    module_names,
    write_corpus,
)
from es.compilers.recorded import Entry, RecordedCommand, SeenCompile, SingleCompile, plain_compile


def recognise(command: RecordedCommand, parent: RecordedCommand | None) -> SeenCompile | None:
    words = command.words
    if words[1:2] != ["-cc1"]:
        return plain_compile(command)
    # A driver that has several jobs runs each as a program, into a file soon deleted.
    makes_object = "-emit-obj" in words or "-emit-llvm-bc" in words
    if parent and makes_object and "-o" in words and words[-1] in parent.words:
        return SeenCompile(parent, words[-1], words[words.index("-o") + 1])
    return None


def freeze(
    compiles: Sequence[SingleCompile], folder: Path, toolchain: Clang, threads: int
) -> FrozenCorpus:
    frontends, planned = [], []
    for command, source, *_ in compiles:
        entry = Entry(command.directory, command.path(source), tuple(command.words))
        frontends.append(FrontendCompile(entry, Driver(tuple(command.program)), None, {}))
    for (_, _, name, variant, _), frontend in zip(compiles, in_batches(frontends), strict=True):
        recipe = digest(frontend.entry.directory, frontend.command())
        planned.append(PlannedModule(name, variant, recipe, frontend.run))
    write_corpus(folder, CorpusPlan(toolchain, planned), threads)
    corpus = Corpus(folder, toolchain)
    skipped = {skip["file"]: skip["reason"] for skip in corpus.index["skipped"]}
    inputs = {each.name: inputs_of(folder, each.name, corpus.index) for each in corpus.modules}
    return FrozenCorpus(corpus, module_names(planned), skipped, inputs)
