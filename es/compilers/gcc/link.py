"""What a policy asks of a link. gcc's own options stay with each function, even through LTO."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compilers.base import PluginUnavailableError
from es.compilers.gcc.dumps import link_call_sites
from es.compilers.gcc.options import TABLE
from es.jobs import CallSite
from es.policy.options import LinkerKind, in_link
from es.policy.policy import Policy

_DUMP = "link.inlining"


def link_settings(
    policy: Policy, linker: LinkerKind | None, command: Sequence[str]
) -> list[tuple[str, ...]]:
    """The linker's own words for each option that its `command` does not decide."""
    decided = TABLE.contradicted(command, is_linker=True)
    return [
        tuple(words)
        for option, words in TABLE.spelt(policy.options)
        if in_link(option, None, linker or LinkerKind.GNU) and option.name not in decided
    ]


@dataclass(frozen=True)
class InliningRecord:
    """A `LinkPlugin` that has gcc's own plugin say what LTO inlined."""

    def flags(self) -> list[str]:
        return []

    def wrapped(self, command: Sequence[str], scratch: Path) -> list[str]:
        """The link runs in a folder under `scratch`. gcc 10 would misread that path."""
        return [*command, f"-plugin-opt=-fdump-ipa-inline={_DUMP}"]

    def call_sites(self, scratch: Path) -> tuple[CallSite, ...]:
        if not (dump := next(scratch.rglob(_DUMP), None)):
            raise PluginUnavailableError("gcc did not report what it inlined there.")
        return link_call_sites(dump.read_text(errors="replace"))

    def raise_if_refused(self, printed: str) -> None:
        """gcc loads its plugin in every link."""
