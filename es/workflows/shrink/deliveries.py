"""Which files of a build go into the output folder, and under which names."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from es.binaries.image_size import image_bytes
from es.files import common_folder, within
from es.recording.proof import ProvenBuild


class Delivery(NamedTuple):
    """One artifact's files, by their paths within the output folder."""

    proof: ProvenBuild
    name: str
    elf_name: str | None  # For the linked file behind a raw or hex image, which a debugger needs.

    @property
    def originals(self) -> dict[str, Path]:
        """The build's own file for each of those paths."""
        link = self.proof.artifact.link
        linked = {self.elf_name: Path(link.command.path(link.linked))} if self.elf_name else {}
        return {self.name: self.proof.link.finished_path, **linked}


def deliveries(proof: ProvenBuild) -> list[Delivery]:
    """Artifacts of one name keep as much of their folders as tells them apart."""
    paths = [os.path.normpath(each.link.finished_path) for each in proof.images]
    uses, root = Counter(map(os.path.basename, paths)), common_folder(paths)
    names = [within(root, p) if uses[Path(p).name] > 1 else Path(p).name for p in paths]
    found, taken = [], set(names)
    for image, name in zip(proof.images, names, strict=True):
        link, elf_name = image.link, None
        is_converted = link.finished_digest != link.step.linked_digest and image.is_elf
        if is_converted and image_bytes(image.artifact.file.read_bytes()) is None:
            elf_name = str(Path(name).with_name(os.path.basename(link.step.linked)))
            elf_name = f"{name}.elf" if elf_name in taken else elf_name
            taken.add(elf_name)
        found.append(Delivery(image, name, elf_name))
    return found
