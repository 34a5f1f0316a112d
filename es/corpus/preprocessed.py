"""A corpus for gcc, made by preprocessing the sources of a data set or a build."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from es.compilers.base import Compiler, Corpus, find_compiler
from es.compilers.clang.corpus import DESCRIPTION_FILE
from es.compilers.recorded import Entry, RecordedCommand, SingleCompile, absolute, plain_compile
from es.corpus.database import read_database
from es.corpus.datasets import HOST, SPLITS, DatasetFolder, DatasetName
from es.errors import InputError
from es.files import cache_directory, common_folder, locked, make_private_folder, within
from es.policy.policy import GCC

_FIX = "Give dataset:NAME, or the compile_commands.json of a build with gcc."


def gcc_corpus(given: str | os.PathLike[str], gcc_path: str | None, threads: int) -> Corpus:
    """The modules of `dataset:NAME` at -Os, or those of a compilation database with its flags."""
    if named := DatasetName.spelt_by(given):
        return _of_dataset(named, find_compiler(GCC, gcc_path), threads)
    database = Path(given).expanduser().absolute()
    if (database / DESCRIPTION_FILE).exists():
        raise InputError(f"{database} is a corpus of bitcode, which gcc cannot read.", _FIX)
    if not (compiles := _compiles(read_database(database))):
        raise InputError(f"{database} lists no compile of one C or C++ file.", _FIX)
    gcc = find_compiler(GCC, gcc_path or compiles[0].command.words[0])
    key = hashlib.sha256(os.fsencode(f"{database} {gcc.identity}")).hexdigest()[:24]
    return _frozen(compiles, make_private_folder(cache_directory() / "sources") / key, gcc, threads)


def _of_dataset(named: DatasetName, gcc: Compiler, threads: int) -> Corpus:
    if named.target != HOST:
        raise InputError("With gcc, a data set has no target but the host.", _FIX)
    folder, compiles = DatasetFolder.in_cache(), []
    for name in named.members:
        with locked(folder.root / ".lock"):
            commands = folder.commands(name)
        entries = [
            Entry(
                each["directory"],
                absolute(each["directory"], each["file"]),
                (str(gcc.path), *("-Os" if w == "-Oz" else w for w in each["arguments"][1:])),
            )
            for each in commands
        ]
        compiles += _compiles(entries, f"{name}/" if named.name in SPLITS else "")
    return _frozen(compiles, folder.place(named, f"gcc-{gcc.identity[:12]}"), gcc, threads)


def _compiles(entries: Sequence[Entry], name_start: str = "") -> list[SingleCompile]:
    commands = (RecordedCommand(e.arguments, e.directory, {}) for e in entries if e.arguments)
    seen = list(filter(None, map(plain_compile, commands)))
    root = common_folder(command.path(source) for command, source, _ in seen)
    return [
        SingleCompile(command, source, name_start + within(root, command.path(source)), output, GCC)
        for command, source, output in seen
    ]


def _frozen(compiles: Sequence[SingleCompile], folder: Path, gcc: Compiler, threads: int) -> Corpus:
    with locked(folder / ".lock"):
        return gcc.freeze(compiles, folder / "corpus", threads).corpus
