"""The build's own link, as a way to link any variant of its objects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from es.compilers.clang.toolchain import Toolchain
from es.project.link import LinkCommand
from es.recording.recording import RecordedStep, Recording
from es.recording.replay import Replay

_STRIPS_SYMBOLS = frozenset({"-s", "--strip-all", "-x", "--discard-all"})


@dataclass(frozen=True)
class RecordedLink:
    """Runs the linker as the build did, with its folder, order, names, archives and scripts.

    A module that is not among the objects goes in as the build made it.
    """

    recording: Recording
    step: RecordedStep
    toolchain: Toolchain
    modules: Mapping[str, str] = field(default_factory=dict)  # The build's object's digest.
    keeps_symbols: bool = False  # The search reads them, and they add nothing to an ELF's size.
    keeps_every_function = False

    @property
    def name(self) -> str:
        return f"the build's link of {self.step.linked}"

    @property
    def linker_path(self) -> str:
        return self.step.command.words[0]

    @property
    def arguments(self) -> Sequence[str]:
        return self.step.command.words[1:]

    def linker_words(self) -> Sequence[str]:
        return self.step.command.words

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        """`output` becomes a symbolic link, since the file's own name can affect its bytes."""
        replaced = {self.modules[name]: content for name, content in objects.items()}
        replay = Replay(self.recording, self.toolchain, replaced, scratch)
        mirror, linked = replay.prepare(self.step), self.step.linked
        arguments = mirror.arguments()
        if self.keeps_symbols:
            arguments = [word for word in arguments if word not in _STRIPS_SYMBOLS]
        if "-dylib" in arguments and "-install_name" not in arguments and os.path.isabs(linked):
            arguments += ["-install_name", linked]
        output.symlink_to(mirror.path(linked))
        return replay.command(self.step, mirror, [*arguments, *flags])

    linker_command = command
