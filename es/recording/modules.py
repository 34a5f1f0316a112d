"""Making a corpus of exactly the compiles that went into an artifact."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from es.compilers.base import Compiler, Corpus
from es.compilers.gnu_driver import Invocation
from es.compilers.recorded import RecordedCommand, SingleCompile
from es.files import cache_directory, common_folder, make_private_folder, within
from es.recording.deleted import KEPT_SOURCES, in_restored_folder
from es.recording.recording import RecordedCompile, Recording, file_digest

# The driver refuses a command that names a file which the build has since deleted.
_LINKER_INPUT = re.compile(r"[^-].*\.(?:o|obj|lo|a|so(?:\.[\d.]+)?|dylib)")
_ADDED_BY_SHIP = re.compile(r"\0-Xclang\0-fdepfile-entry=[^\0]*|\0-DES_SHIP_[0-9a-f]{32}\b")


@dataclass(frozen=True)
class RecordedCorpus:
    """A corpus, with the compile that each of its modules stands for."""

    corpus: Corpus
    compiles: dict[str, RecordedCompile]  # By module name.
    skipped: Mapping[str, str]  # Why a source gave no module.
    inputs: Mapping[str, Sequence[str]]  # The files of the user's that each module reads.

    @property
    def all_inputs(self) -> list[str]:
        return sorted({path for paths in self.inputs.values() for path in paths})

    def inputs_of(self, compiled: RecordedCompile) -> Sequence[str]:
        names = (name for name, each in self.compiles.items() if each.digest == compiled.digest)
        return next((self.inputs[name] for name in names), ())

    @property
    def digests(self) -> dict[str, str]:
        """Of the object that the build made, by module name."""
        return {name: each.digest for name, each in self.compiles.items()}


def write_modules(
    recording: Recording,
    compiles: Sequence[RecordedCompile],
    toolchain: Compiler,
    threads: int,
) -> RecordedCorpus:
    """Modules whose sources have not changed since the last run are kept as they are."""
    root = common_folder(each.source_path for each in compiles)
    singles = [
        SingleCompile(
            *single_source_command(recording, each),
            within(root, each.source_path),
            each.digest,
            each.compiler,
        )
        for each in compiles
    ]
    corpus, names, skipped, inputs = toolchain.freeze(singles, recording.folder / "corpus", threads)
    inputs = {name: _users_own(paths) for name, paths in inputs.items()}
    by_name = dict(zip(names, compiles, strict=True))
    return RecordedCorpus(
        corpus, {each.name: by_name[each.name] for each in corpus.modules}, skipped, inputs
    )


def _users_own(paths: Sequence[str]) -> list[str]:
    """Leaves out the copies in the cache. A link among those stands for the user's file."""
    copies = (
        str(cache_directory() / KEPT_SOURCES),
        str(cache_directory().resolve() / KEPT_SOURCES),
    )
    real = (os.path.realpath(path) if path.startswith(copies) else path for path in paths)
    return [path for path in real if not path.startswith(copies)]


def single_source_command(
    recording: Recording, compiled: RecordedCompile
) -> tuple[RecordedCommand, str]:
    """The command without its other sources and objects, and how it then spells its source."""
    command, source = compiled.command, compiled.source
    words = without_inputs(command, but=source)
    # ship/ adds these even while it is turned off, and adopting it must not look like a change.
    words = _ADDED_BY_SHIP.sub("", "\0".join(words)).split("\0")
    if compiled.assembler:
        words = ["-c" if word == "-S" else word for word in words]
    if not os.path.isdir(command.directory):
        moved = in_restored_folder(replace(command, words=words), recording, compiled)
        return moved, moved.words[words.index(source) - len(words)]
    if compiled.generated not in ("", file_digest(compiled.source_path)):
        words, source = _with_kept_source(words, recording, compiled)
    return replace(command, words=words), source


def without_inputs(command: RecordedCommand, but: str = "") -> list[str]:
    asked = Invocation(list(command.words[1:]), command.directory)
    sources = {*asked.sources, *asked.other_sources}
    words = [command.words[0]]
    for before, word in pairwise(command.words):
        is_input = before not in asked.values and (word in sources or _LINKER_INPUT.fullmatch(word))
        if word == but or not is_input:
            words.append(word)
    return words


def _with_kept_source(
    words: Sequence[str], recording: Recording, compiled: RecordedCompile
) -> tuple[list[str], str]:
    """For a source that the build generated and then deleted or wrote again."""
    root = make_private_folder(cache_directory() / KEPT_SOURCES) / compiled.generated
    copy = Path(f"{root}{compiled.source_path}")
    if file_digest(copy) != compiled.generated:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(recording.file(compiled.generated).read_bytes())
    folder = os.path.dirname(compiled.source)
    # Its own folder is searched first for headers, and __FILE__ stays what it was.
    as_before = [
        "-iquote",
        folder or ".",
        f"-ffile-prefix-map={copy.parent}/={folder and folder + '/'}",
    ]
    arguments = [str(copy) if word == compiled.source else word for word in words[1:]]
    return [words[0], *as_before, *arguments], str(copy)
