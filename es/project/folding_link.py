"""The link that stands in for a corpus's own, where a policy must know what leaves the link."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compilers.base import Module
from es.compilers.facts import Linkage
from es.project.link import JoinedLink, LinkCommand
from es.project.linker import LinkRunner

_SHRINKING = ("--gc-sections", "--icf=all")


@dataclass(frozen=True)
class FoldingLink(JoinedLink):
    """A join that keeps only what its roots reach, and folds identical functions."""

    roots: tuple[str, ...] = ()
    keeps_every_function = False

    @classmethod
    def of(cls, modules: Sequence[Module]) -> "FoldingLink":
        """The root of a program is main. Those of a library are the functions that it offers."""
        definitions = (each for module in modules for each in module.functions.definitions())
        offered = sorted({each.name for each in definitions if each.linkage is Linkage.EXTERNAL})
        return cls(modules[0].compiler, roots=("main",) if "main" in offered else tuple(offered))

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        return super().command(objects, [*_SHRINKING, *flags], scratch, output)

    def kept_symbols(self, objects: Mapping[str, bytes]) -> Sequence[str]:
        return self.roots

    def linker_words(self) -> Sequence[str]:
        return [*super().linker_words(), *_SHRINKING, *(f"--undefined={r}" for r in self.roots)]


def folding_unless_given(linker: LinkRunner, modules: Sequence[Module]) -> LinkRunner:
    """The user's link if there is one, and otherwise the folding link of these modules."""
    if not linker.link.keeps_every_function:
        return linker
    measure = linker.size_command.text if linker.size_command else None
    return LinkRunner(linker.toolchain, FoldingLink.of(modules), measure)
