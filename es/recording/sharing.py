"""The links of other programs that take some of an artifact's sources."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from es.binaries.elf import Elf, is_elf
from es.binaries.image_size import image_bytes
from es.compilers.base import Compiler
from es.linkers.words import script_words
from es.project.link import LinkPlan, SharingLink
from es.project.linker import LinkError, LinkRunner
from es.recording.artifact import Artifact, compiles_in, programs_of, shown_path
from es.recording.link import RecordedLink
from es.recording.recording import IN_PLACE, RecordedCompile, RecordedStep, Recording, file_digest


@dataclass(frozen=True)
class OtherLink:
    """Another program's link, with the compiles that go into it."""

    name: str  # The program's path.
    link: RecordedLink
    compiles: Sequence[RecordedCompile]

    @property
    def digests(self) -> set[str]:
        return {each.digest for each in self.compiles}

    def reason_not_to_repeat(self, needs_elf: bool) -> str | None:
        """Links it again, and says why the outcome cannot stand for the program, if it cannot."""
        try:
            with LinkRunner(self.link.toolchain, self.link).linked(LinkPlan({})) as image:
                ours = image.path.read_bytes()
        except LinkError:
            return "fails when run again"
        if needs_elf and not (is_elf(ours) and Elf(ours).symbols):
            return "writes no ELF file with symbols"
        theirs = self._linked_file()
        if theirs and image_bytes(theirs.read_bytes(), True) != image_bytes(ours, True):
            return "gives another size when run again"
        return None

    def sharing(
        self, modules: Mapping[str, RecordedCompile], artifacts: Sequence[RecordedLink] = ()
    ) -> SharingLink | None:
        """None if it takes the source of none of these modules. It may be one of `artifacts`."""
        sources, digests = {each.source_path for each in self.compiles}, self.digests
        if not any(each.source_path in sources for each in modules.values()):
            return None
        taken = {name: each.digest for name, each in modules.items() if each.digest in digests}
        scripted = has_script(self.link.recording, self.link.step)
        link = replace(self.link, modules=taken)
        if own := next((each for each in artifacts if each.step is link.step), None):
            link = replace(link, tables=own.tables)
        linked = self._linked_file()
        return SharingLink(self.name, link, frozenset(taken), scripted, linked, own is not None)

    def _linked_file(self) -> Path | None:
        """The file that the linker wrote, if the build has left it so."""
        step = self.link.step
        path = Path(step.command.path(step.linked))
        return path if file_digest(path) == step.linked_digest else None


def other_links(
    recording: Recording,
    artifact: Artifact,
    compiles: Sequence[RecordedCompile],
    toolchain: Compiler,
) -> list[OtherLink]:
    """Those that take an object of these compiles, or another compile of one of their sources."""
    sources, digests = {each.source_path for each in compiles}, {each.digest for each in compiles}
    found, own = [], artifact.link
    for path, step in programs_of(recording).items():
        # A build that links until its addresses settle makes the artifact more than once.
        is_own = step.command.path(step.linked) == own.command.path(own.linked)
        is_own &= step.linked_digest == own.linked_digest
        taken = [] if is_own else compiles_in(recording, step)
        if any(each.source_path in sources or each.digest in digests for each in taken):
            name = shown_path(path)
            link = RecordedLink(
                f"the build's link of {name}",
                recording,
                step,
                toolchain,
                Path(step.command.path(step.linked)),
                step.linked_digest,
                keeps_symbols=True,
            )
            found.append(OtherLink(name, link, taken))
    return found


def has_script(recording: Recording, link: RecordedStep) -> bool:
    """Whether a script of the build lays out the link's sections."""
    paths = (
        link.command.path(name) if digest == IN_PLACE else str(recording.file(digest))
        for name, digest in link.inputs.items()
    )
    return any("SECTIONS" in script_words(path) for path in paths if os.path.isfile(path))
