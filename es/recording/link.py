"""The build's own link and the steps after it, as a way to link any variant of its objects."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from es.binaries.elf import Elf
from es.binaries.image_size import image_bytes
from es.compilers.base import Compiler
from es.policy.policy import GCC
from es.processes.sandbox import Sandbox
from es.project.link import Link, LinkCommand
from es.recording.recording import IN_PLACE, RecordedStep, Recording
from es.recording.replay import Replay, link_other_names
from es.recording.step_sandbox import scratch_sandbox
from es.recording.tables import ComputedTables

_STRIPS_SYMBOLS = frozenset({"-s", "--strip-all", "-x", "--discard-all"})


@dataclass(frozen=True)
class RecordedLink(Link):
    """Runs the linker as the build did, with its folder, order, names, archives and scripts.

    A module that is not among the objects goes in as the build made it.
    """

    has_later_steps = True

    name: str
    recording: Recording
    step: RecordedStep
    toolchain: Compiler
    finished_path: Path  # The file that the build ships, after steps such as strip and objcopy.
    finished_digest: str
    finishing_changes_size: bool = False  # Whether those steps change bytes that count.
    modules: Mapping[str, str] = field(default_factory=dict)  # The build's object's digest.
    keeps_symbols: bool = False  # The search reads them, and they add nothing to an ELF's size.
    tables: ComputedTables = field(default_factory=ComputedTables)
    # Whether ship/ gives its options to the link of another artifact, or none.
    is_plain: bool = False
    # For a raw or hex image, the ELF file that the build converts, if that can be made again.
    elf_path: Path | None = None
    elf_digest: str = ""

    @property
    def takes_options(self) -> bool:
        """A result for clang gives gcc no flags."""
        return not self.is_plain and (not self.step.is_run_by_gcc or self.toolchain.name == GCC)

    @property
    def takes_order(self) -> bool:
        return self.takes_options

    def for_search(self, keeps_symbols: bool) -> "RecordedLink":
        return replace(self, keeps_symbols=keeps_symbols)

    def linker_words(self) -> Sequence[str]:
        return self.step.command.words

    def typed_words(self) -> Sequence[str]:
        return (self.step.driver or self.step.command).words

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        replay = Replay(self.recording, self.toolchain, self._by_digest(objects), scratch)
        dropped = _STRIPS_SYMBOLS if self.keeps_symbols else ()
        return replay.link_command(self.step, flags, dropped, output)

    def other_inputs(self) -> Sequence[Path]:
        recording, step = self.recording, self.step
        made = {*self.modules.values(), *recording.producers, *recording.archives}
        kept = [
            recording.file(key) for key in recording.behind(step.inputs.values()) if key not in made
        ]
        lying = [name for name, key in step.inputs.items() if key == IN_PLACE]
        return [*kept, *(Path(step.command.path(name)) for name in lying)]

    def sandbox(self, scratch: Path) -> Sandbox | None:
        return scratch_sandbox(scratch)

    def finished(self, linked: bytes) -> bytes:
        """Repeats the steps after the link, such as strip, on a trial's file."""
        return self._replayed(self.finished_digest, linked)

    def _replayed(self, digest: str, linked: bytes) -> bytes:
        with tempfile.TemporaryDirectory(prefix="es-finish-") as scratch:
            replaced = {self.step.linked_digest: linked}
            replay = Replay(self.recording, self.toolchain, replaced, Path(scratch))
            return replay.content(digest)

    def shipped(self, image: Path, objects: Mapping[str, bytes]) -> Path:
        linked = image.resolve()
        if (
            self.finished_digest == self.step.linked_digest
            and linked.name == self.finished_path.name
        ):
            link_other_names(self.finished_path, linked)
            return linked
        return self._write_shipped(image, self.finished(linked.read_bytes()))

    def elf_file(self, image: Path, objects: Mapping[str, bytes]) -> bytes:
        """What the build would leave at `elf_path`, with any checksum that it puts in."""
        return self._replayed(self.elf_digest, image.read_bytes())

    def shipped_bytes(self, image: Path, objects: Mapping[str, bytes]) -> int:
        finished = self.shipped(image, objects) if self.finishing_changes_size else image
        # A raw or hex image is measured in the file that it came from.
        size = image_bytes(finished.read_bytes(), with_data=True)
        return (image_bytes(image.read_bytes(), with_data=True) or 0) if size is None else size

    def comparable(self, image: Elf) -> Elf:
        return self.tables.blanked(image)

    def lost_functions(self, image: Elf) -> Iterator[str]:
        return self.tables.lost_functions(image)

    def _by_digest(self, objects: Mapping[str, bytes]) -> dict[str, bytes]:
        return {self.modules[name]: content for name, content in objects.items()}

    def _write_shipped(self, image: Path, content: bytes) -> Path:
        linked = image.resolve()
        # It lies beside the linked file, since a program may look for libraries from there.
        path = linked.with_name(self.finished_path.name)
        if path == linked:
            path = Path(f"{linked.parent}.finished", path.name)
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(0o755)
        link_other_names(self.finished_path, path)
        return path
