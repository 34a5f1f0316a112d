"""What an extraction has to tell the user. Each thing is said once, however many modules met it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from es.compiler.toolchain import Toolchain

Note = tuple[str, str]  # A kind from the table below, and a detail.

_SENTENCES = {
    "gcc": "Entries for {details} were compiled with {clang}. Sizes are clang's, and a policy "
    "applies only in a clang build: compare that build with your present one.",
    "other clang": "Entries for {details} were compiled with {clang}.",
    "added": "To match the build's compiler, clang was also given: {details}.",
    "dropped": "Flags that clang does not take were dropped: {details}.",
    "plugin": "A corpus loads no plugin, so sizes are those without: {details}.",
    "level": "Modules were compiled at {details}, whatever the build says. Build at that level "
    "too, or what is measured is not what ships.",
    "outside": "Every compile of this corpus reads {details}, which must lie at the same path on "
    "each machine that uses it.",
    "default flags": "Bitcode that came without its command line is compiled with: {details}. "
    "--bitcode_flags adds to these.",
    "optimised": "Bitcode from {details} has been through the inliner once, so only the calls it "
    "left can be decided. --compile_commands gives all of them.",
}
_SHOWN_REASONS, _SHOWN_FILES, _SHOWN_DETAILS = 20, 5, 60


class Skip(NamedTuple):
    """An input that gave no module, and the reason."""

    file: str
    reason: str


def explain(notes: Iterable[Note], toolchain: Toolchain) -> list[str]:
    """One sentence for each kind of note, with the details of all modules."""
    details = defaultdict(set)
    for kind, detail in notes:
        details[kind].add(detail)
    clang = f"clang {toolchain.version}"
    return [
        sentence.format(details=_some(sorted(details[kind]), _SHOWN_DETAILS), clang=clang)
        for kind, sentence in _SENTENCES.items()
        if kind in details
    ]


def skip_lines(skipped: Iterable[Skip]) -> list[str]:
    """One line for each reason for skipping, with the most common first."""
    files = defaultdict(list)
    for skip in skipped:
        files[skip.reason].append(skip.file)
    reasons = sorted(files, key=lambda reason: -len(files[reason]))
    lines = [f"  {_some(files[r], _SHOWN_FILES)}: {r}" for r in reasons[:_SHOWN_REASONS]]
    if rest := sum(len(files[reason]) for reason in reasons[_SHOWN_REASONS:]):
        lines.append(f"  and {rest:,} more, for other reasons")
    return lines


def _some(items: Sequence[str], shown: int) -> str:
    more = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more
