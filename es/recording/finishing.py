"""The steps between the link and the artifact, such as strip and objcopy."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from es.binaries.image_size import image_bytes
from es.compilers.clang.toolchain import Toolchain
from es.project.linker import LinkRunner
from es.recording.link import RecordedLink
from es.recording.mirror import link_other_names
from es.recording.recording import Recording
from es.recording.replay import Replay


@dataclass(frozen=True)
class Finishing:
    """Makes of any linked file what the build made of its own."""

    recording: Recording
    toolchain: Toolchain
    linked_digest: str
    finished_digest: str
    path: Path  # Of the finished file, in the build's tree.
    changes_size: bool = False  # Whether it removes or adds bytes that count, as wasm-opt does.

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def has_steps(self) -> bool:
        return self.linked_digest != self.finished_digest

    def applied_to(self, linked: bytes) -> bytes:
        with tempfile.TemporaryDirectory(prefix="es-finish-") as scratch:
            replaced = {self.linked_digest: linked}
            replay = Replay(self.recording, self.toolchain, replaced, Path(scratch))
            return replay.content(self.finished_digest)


def shipped_bytes(linked: bytes, finished: bytes) -> int | None:
    """The finished file's size. A raw or hex image is measured in the file that it came from."""
    size = image_bytes(finished, with_data=True)
    return image_bytes(linked, with_data=True) if size is None else size


class FinishingLinker(LinkRunner):
    """A recorded link whose images are measured and tested as the build would ship them."""

    def __init__(self, link: RecordedLink, finishing: Finishing, size_command: str | None) -> None:
        super().__init__(link.toolchain, link, size_command)
        self._finishing, self.takes_options = finishing, not link.step.is_run_by_gcc

    def shipped(self, image: Path) -> Path:
        linked, finishing = image.resolve(), self._finishing
        # It lies beside the linked file, since a program may look for libraries from there.
        path = linked.with_name(finishing.name)
        if path == linked and finishing.has_steps:
            path = Path(f"{linked.parent}.finished", finishing.name)
        if path != linked:
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(finishing.applied_to(linked.read_bytes()))
            path.chmod(0o755)
        link_other_names(finishing.path, path)
        return path

    def size(self, image: Path) -> int:
        if self.size_command:
            return super().size(image)
        finished = self.shipped(image) if self._finishing.changes_size else image
        return shipped_bytes(image.read_bytes(), finished.read_bytes()) or 0
