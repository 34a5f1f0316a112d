"""Which files of a build go into the output folder, and under which names."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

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
        path = self.proof.link.elf_path
        linked = {self.elf_name: path} if self.elf_name and path else {}
        return {self.name: self.proof.link.finished_path, **linked}


def deliveries(proof: ProvenBuild) -> list[Delivery]:
    """Artifacts of one name keep as much of their folders as tells them apart."""
    paths = [os.path.normpath(each.link.finished_path) for each in proof.images]
    uses, root = Counter(map(os.path.basename, paths)), common_folder(paths)
    names = [within(root, p) if uses[Path(p).name] > 1 else Path(p).name for p in paths]
    found, taken = [], set(names)
    for image, name in zip(proof.images, names, strict=True):
        link, elf_name = image.link, None
        if link.elf_path:
            elf_name = str(Path(name).with_name(link.elf_path.name))
            elf_name = f"{name}.elf" if elf_name in taken else elf_name
            taken.add(elf_name)
        found.append(Delivery(image, name, elf_name))
    return found
