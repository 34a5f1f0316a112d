"""What tells one board or target of a project from another, as a ship folder stores it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from es.files import write_if_changed
from es.policy.options import MIXED

CONFIGURATION_FILE = "configuration"
CONFIGURATIONS_FOLDER = "configurations"  # It holds a whole ship folder for each further one.
_HEADING = "# Written by es-inliner; format 2. Which commands this result is for."


@dataclass(frozen=True)
class BuildConfiguration:
    """One way to build the project. configurations.sh prints the marks, and chooses by them."""

    compiler: str
    program: str  # The artifact's name, without its version.
    path: str  # The artifact's, from the project's root.
    layout: str  # A checksum of its link's scripts and redirections.
    processor: str  # Its target's family. A folder may lack it.
    marks: frozenset[str]  # Those that all of its compiles have.

    def has_machine_of(self, other: "BuildConfiguration") -> bool:
        # Two compilers spell a machine differently, so a build with both has no marks for it.
        if MIXED in (self.compiler, other.compiler):
            return self.processor == other.processor
        return (self.compiler, self._marks("machine")) == (other.compiler, other._marks("machine"))

    def is_edit_of(self, other: "BuildConfiguration") -> bool:
        """Two boards differ in their processor, or in two of flags, script and artifact's path."""
        has_flags = self._marks("flag") == other._marks("flag")
        alike = sum([has_flags, self.layout == other.layout, self.path == other.path])
        return self.has_machine_of(other) and self.program == other.program and alike >= 2

    def _marks(self, kind: str) -> set[str]:
        return {mark for mark in self.marks if mark.startswith(kind)}

    @property
    def text(self) -> str:
        facts = (f"{name} {value}" for name, value in vars(self).items() if name != "marks")
        return "\n".join([_HEADING, *facts, *sorted(self.marks), ""])

    def write(self, ship: Path) -> None:
        write_if_changed(ship / CONFIGURATION_FILE, os.fsencode(self.text))


def stored_configurations(ship: Path) -> Iterator[tuple[str, BuildConfiguration]]:
    """Each with its folder's name, which is empty for the first. A folder may have none."""
    first = ship / CONFIGURATION_FILE
    if first.is_file():
        yield "", _read(first)
        for file in sorted(ship.glob(f"{CONFIGURATIONS_FOLDER}/*/{CONFIGURATION_FILE}")):
            yield file.parent.name, _read(file)


def _read(file: Path) -> BuildConfiguration:
    lines = os.fsdecode(file.read_bytes()).splitlines()[1:]
    facts = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    names = ("compiler", "program", "path", "layout", "processor")
    marks = frozenset(line for line in lines if line.startswith(("machine ", "flag ", "place ")))
    return BuildConfiguration(**{name: facts.get(name, "") for name in names}, marks=marks)
