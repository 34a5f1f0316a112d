"""What an extraction has to tell the user. Each thing is said once, however many modules met it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from es.compilers.clang.corpus import Clang
from es.errors import abbreviated_list

Note = tuple[str, str]  # A kind from the table below, and a detail.

_SENTENCES = {
    "gcc": "Entries for {details} were compiled with {clang}. Sizes are clang's, and a policy "
    "applies only in a clang build: compare that build with your present one.",
    "other clang": "Entries for {details} were compiled with {clang}.",
    "added": "To match the build's compiler, clang was also given: {details}.",
    "assumed": "The target of {details} cannot be asked, so it is taken to be this machine's. "
    "If it is another, name it with --target.",
    "variant": "Clang builds for another variant of the processor than gcc does: {details}. Name "
    "the processor in the build's flags.",
    "translated": "Flags were translated for clang: {details}.",
    "dropped": "Flags that clang does not take were dropped: {details}.",
    "plugin": "A corpus loads no plugin, so sizes are those without: {details}.",
    "level": "Modules were compiled at {details}, whatever the build says. Build at that level "
    "too, or what is measured is not what ships.",
    "side file": "Every compile reads {details}. The corpus holds a copy, but es_worker refuses "
    "compiles that read files.",
    "several objects": "The build compiles {details} into several objects, and each is a module. "
    "If the program links only one, leave out the others with --exclude.",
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


def explain(notes: Iterable[Note], toolchain: Clang) -> list[str]:
    """One sentence for each kind of note, with the details of all modules."""
    details = defaultdict(set)
    for kind, detail in notes:
        details[kind].add(detail)
    clang = f"clang {toolchain.version}"
    return [
        sentence.format(
            details=abbreviated_list(_folded(details[kind]), _SHOWN_DETAILS), clang=clang
        )
        for kind, sentence in _SENTENCES.items()
        if kind in details
    ]


def skip_lines(skipped: Iterable[Skip]) -> list[str]:
    """One line for each reason for skipping, with the most common first."""
    files = defaultdict(list)
    for skip in skipped:
        files[skip.reason].append(skip.file)
    reasons = sorted(files, key=lambda reason: -len(files[reason]))
    lines = [f"  {abbreviated_list(files[r], _SHOWN_FILES)}: {r}" for r in reasons[:_SHOWN_REASONS]]
    if rest := sum(len(files[reason]) for reason in reasons[_SHOWN_REASONS:]):
        lines.append(f"  and {rest:,} more, for other reasons")
    return lines


def _folded(details: Collection[str]) -> list[str]:
    """The details in order, with one for a flag that has another value in each entry."""
    uses = Counter(detail.partition("=")[0] for detail in details)
    many = {name for name, count in uses.items() if count > _SHOWN_FILES}
    single = (detail for detail in details if detail.partition("=")[0] not in many)
    return sorted([*single, *(f"{name}=..." for name in many)])
