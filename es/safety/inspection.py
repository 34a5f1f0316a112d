"""Linking a build once more, so that the image shows its symbols and references."""

import contextlib

from es.binaries.elf import Elf, is_elf
from es.project.link import LinkPlan, ShellLink
from es.project.linker import LinkError, LinkRunner

# Of the flags that strip, the last one counts. None of these moves or changes any code.
SYMBOL_FLAGS = ("--strip-debug", "--discard-none")
_REVEALING_FLAGS = ("--emit-relocs", *SYMBOL_FLAGS)


def revealed_image(linker: LinkRunner, plan: LinkPlan) -> Elf | None:
    """None if the link fails with these flags, or strips its output whatever it is told."""
    linkers = [linker]
    if isinstance(linker.link, ShellLink):
        linkers.append(LinkRunner(linker.toolchain, linker.link.ending_with(_REVEALING_FLAGS)))
    for each in linkers:
        with (
            contextlib.suppress(LinkError),
            each.linked(plan.with_flags(*_REVEALING_FLAGS)) as image,
        ):
            if is_elf(data := image.path.read_bytes()) and (elf := Elf(data)).symbols:
                return elf
    return None


def shows_symbols(image: Elf | None) -> bool:
    """Whether it has its local symbols too, of which the names of source files are the first."""
    return image is not None and any(symbol.is_file for symbol in image.symbols)
