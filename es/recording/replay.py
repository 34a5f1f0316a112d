"""Running recorded steps again, with some of the build's files replaced."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from es.compilers.clang.toolchain import Toolchain
from es.linkers.execute import write_response_file
from es.processes.limited import run_tool
from es.project.link import LinkCommand
from es.project.linker import LinkError
from es.recording.archives import archive_of
from es.recording.mirror import Mirror
from es.recording.programs import reads_archives_without_index
from es.recording.recording import IN_PLACE, RecordedStep, Recording

_LONG_COMMAND_BYTES = 100_000


class Replay:
    """What the build would have made if the files in `replaced`, by digest, had been these."""

    def __init__(
        self,
        recording: Recording,
        toolchain: Toolchain,
        replaced: Mapping[str, bytes],
        scratch: Path,
    ) -> None:
        self._recording, self._toolchain, self._scratch = recording, toolchain, scratch
        self._contents = dict(replaced)
        self._replaced = frozenset(replaced)

    def prepare(self, step: RecordedStep) -> Mirror:
        """Makes the step's inputs, in a mirror of its own."""
        # Its name is not random, so that a link with the same inputs is known again.
        roots = (self._scratch / f"step-{number}" for number in itertools.count())
        mirror = Mirror(step, next(root for root in roots if not root.exists()))
        for name, digest in step.inputs.items():
            if digest == IN_PLACE:
                mirror.link_to(name, None)
            elif digest in self._recording.archives or self._is_affected(digest):
                mirror.write(name, self.content(digest))
                if digest in self._recording.archives:
                    self._add_index(mirror.path(name), step)
            else:
                mirror.link_to(name, self._recording.file(digest))
        return mirror

    def command(self, step: RecordedStep, mirror: Mirror, arguments: Sequence[str]) -> LinkCommand:
        if step.linked and sum(map(len, arguments)) > _LONG_COMMAND_BYTES:
            arguments = [write_response_file(mirror.path("es-link.rsp"), arguments)]
        return LinkCommand([*step.command.program, *arguments], mirror.directory)

    def content(self, digest: str) -> bytes:
        recording = self._recording
        if digest not in self._contents:
            if digest in recording.producers and self._is_affected(digest):
                self._run(recording.producers[digest])
            elif digest in recording.archives:
                members = recording.archives[digest]
                return archive_of([(name, self.content(member)) for name, member in members])
            else:
                return recording.file(digest).read_bytes()
        return self._contents[digest]

    def _is_affected(self, digest: str) -> bool:
        return not self._replaced.isdisjoint(self._recording.behind([digest]))

    def _run(self, step: RecordedStep) -> None:
        mirror = self.prepare(step)
        self._execute(*self.command(step, mirror, mirror.arguments()))
        for name, digest in step.outputs.items():
            if not mirror.path(name).is_file():
                raise LinkError(f"{step.command.words[0]} wrote no {name} when it was run again.")
            self._contents[digest] = mirror.path(name).read_bytes()

    def _add_index(self, archive: Path, step: RecordedStep) -> None:
        if not reads_archives_without_index(step.command.words[0]):
            ranlib = self._toolchain.tool("llvm-ranlib") or "ranlib"
            self._execute([str(ranlib), str(archive)], None)

    def _execute(self, words: Sequence[str], directory: Path | None) -> None:
        done = run_tool(words, self._scratch, cwd=directory)
        if done.returncode:
            printed = os.fsdecode(done.stdout + done.stderr).strip()[-4000:]
            error = LinkError(f"A step of the build failed when run again ({words[0]}):\n{printed}")
            error.output = printed
            raise error
