"""A build's commands, as the recorder or a compilation database gives them to a compiler."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es.compilers.gnu_driver import Invocation


@dataclass(frozen=True)
class RecordedCommand:
    """A program with its arguments, its folder, and the variables that affect it."""

    words: Sequence[str]  # Response files are expanded, and the program's path is absolute.
    directory: str
    variables: Mapping[str, str]
    spelling: str = ""  # How the build named the program.

    @property
    def program(self) -> list[str]:
        """The words that start the program with its variables."""
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return [*(["env", *settings] if settings else []), self.words[0]]

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.directory, name))


class SeenCompile(NamedTuple):
    """A source and its object, as spelt by the driver's command that made one into the other."""

    command: RecordedCommand
    source: str
    output: str


class SingleCompile(NamedTuple):
    """A driver's command that has one source, and the module that is to be made of it."""

    command: RecordedCommand
    source: str  # As the command spells it.
    name: str  # The source's path in the project, which names the module.
    variant: str  # Tells it from other compiles of that source.
    compiler: str  # Its key in `COMPILERS`.


@dataclass(frozen=True, slots=True)
class Entry:
    """One step in a compilation database. Paths are absolute, and the compiler comes first."""

    directory: str
    file: str
    arguments: tuple[str, ...] = ()
    output: str = ""
    problem: str = ""  # Why its command cannot be read.


def plain_compile(command: RecordedCommand) -> SeenCompile | None:
    """What a command of gcc or clang compiles, if it only makes one source into one object."""
    asked = Invocation(list(command.words[1:]), command.directory)
    if "-c" not in asked.flags or "-S" in asked.flags or not asked.is_one_compile:
        return None
    source = asked.sources[0]
    return SeenCompile(command, source, asked.output or f"{Path(source).stem}.o")


def absolute(directory: str, path: str) -> str:
    """The absolute form of a path that is relative to `directory`."""
    joined = os.path.join(directory, path)
    # After a symbolic link, `..` does not undo the name before it.
    if "/../" in joined:
        return os.path.join(os.path.realpath(os.path.dirname(joined)), os.path.basename(joined))
    return os.path.normpath(joined)
