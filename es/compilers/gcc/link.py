"""What a policy asks of a link. gcc's own options stay with each function, even through LTO."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compilers.base import PluginUnavailableError
from es.compilers.facts import ModuleFacts
from es.compilers.gcc.dumps import link_call_sites
from es.compilers.gcc.options import TABLE
from es.jobs import CallSite
from es.policy.options import LinkerKind, in_link
from es.policy.policy import Policy

_DUMP = "link.inlining"
_SECTIONS = ("-ffunction-sections", "-fdata-sections")  # An object for LTO does not store these.
_DRIVER_FLAGS = "COLLECT_GCC_OPTIONS="  # LTO generates its code under the flags in this variable.


def added_sections(policy: Policy, inputs: Iterable[ModuleFacts]) -> tuple[str, ...]:
    """What a link that gains LTO must repeat of its sources' flags, to go on collecting garbage.

    A flag acts on all of them there, so every one must have it. A script may miss the new
    sections of any other, or the link may drop them.
    """
    every = [each.flags for each in inputs] if "lto" in policy.options else []
    return tuple(flag for flag in _SECTIONS if every and all(_is_on(flag, own) for own in every))


def _is_on(flag: str, flags: Sequence[str]) -> bool:
    chosen = [each for each in flags if each in (flag, f"-fno-{flag[2:]}")]
    return chosen[-1:] == [flag]


def link_settings(
    policy: Policy, linker: LinkerKind | None, command: Sequence[str], sections: Sequence[str]
) -> list[tuple[str, ...]]:
    """The linker's own words for each option that its `command` does not decide.

    compiler.sh knows the `sections` by these words, and gives them to the driver too.
    """
    decided = TABLE.contradicted(command, is_linker=True)
    return [(f"-plugin-opt={flag}",) for flag in sections] + [
        tuple(words)
        for option, words in TABLE.spelt(policy.options)
        if in_link(option, None, linker or LinkerKind.GNU) and option.name not in decided
    ]


@dataclass(frozen=True)
class LtoRun:
    """A `LinkPlugin` that gives gcc's own plugin the `sections`, and can ask what it inlined."""

    sections: tuple[str, ...]
    records: bool

    def flags(self) -> list[str]:
        return []

    def wrapped(self, command: Sequence[str], scratch: Path) -> list[str]:
        """The link runs in a folder under `scratch`. gcc 10 would misread that path."""
        added = "".join(f" '{flag}'" for flag in self.sections)
        words = [word + added * word.startswith(_DRIVER_FLAGS) for word in command]
        return words + [f"-plugin-opt=-fdump-ipa-inline={_DUMP}"] * self.records

    def call_sites(self, scratch: Path) -> tuple[CallSite, ...]:
        if not self.records:
            return ()
        if not (dump := next(scratch.rglob(_DUMP), None)):
            raise PluginUnavailableError("gcc did not report what it inlined there.")
        return link_call_sites(dump.read_text(errors="replace"))

    def raise_if_refused(self, printed: str) -> None:
        """gcc loads its plugin in every link."""
