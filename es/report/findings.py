"""What a search found besides the size of its result, as plain values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from es.binaries.symbols import demangled, short_name
from es.comparison import THRESHOLDS, Comparison
from es.policy.policy import Policy
from es.report.blocks import counted, listed

_LITTLE_CODE = 0.5
_FEW_OPTIONS = 3  # Even a brief verdict names this many.


@dataclass(frozen=True)
class Offer:
    """A saving that was measured but not taken, because it needs the user's consent."""

    allow: str  # Its name for --allow.
    saved_bytes: int  # On top of the result.
    cost: str  # What the user gives up, as a sentence.


@dataclass(frozen=True)
class FrameGrowth:
    """The stack frame that grew the most. If none grew, `growth_bytes` is 0."""

    function: str = ""  # Its symbol.
    growth_bytes: int = 0


@dataclass(frozen=True)
class RunningSummary:
    """What running the result beside the plain build showed."""

    changed_code_run: float | None  # A share. None if the emulator cannot run the program.
    differences: Sequence[str] = ()  # Their causes are left out of the result.

    def sentences(self) -> Iterator[str]:
        yield from self.differences
        if self.changed_code_run is None:
            yield (
                "Nothing was run: the emulator takes only ELF files for Cortex-M, RISC-V, AArch64 "
                "and x86-64. So no option was used that changes frames, calls or sections. Give "
                "your tests as --check_command."
            )
        elif self.changed_code_run or not self.differences:
            yield (
                f"{self.changed_code_run:.0%} of the result's changed code was run beside the "
                "plain build, on made-up inputs, and showed no difference."
            ) + " That is little, so give your tests as --check_command." * (
                self.changed_code_run < _LITTLE_CODE
            )


class SavingsTable(NamedTuple):
    """A list of things that save bytes, with a title and a sentence on how to read it."""

    title: str
    note: str
    rows: Sequence[tuple[str, int, str]]  # A name, the bytes that it saves, and a remark.


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The detail of a search. Whatever is left empty was not measured, and is not shown."""

    levers: Mapping[str, int] = field(default_factory=dict)  # Bytes saved. They add up to the gain.
    options: Mapping[str, int] = field(default_factory=dict)  # Bytes lost if it alone is left out.
    unmeasured_options: Sequence[str] = ()  # The budget left no build to try each alone.
    needed_options: Sequence[str] = ()  # Without one of these, the build or a check fails.
    dropped_options: Mapping[str, str] = field(default_factory=dict)  # As in "it crashes clang".
    offers: Sequence[Offer] = ()
    frame_growth: FrameGrowth | None = None
    deepest_stack: tuple[int, int] | None = None  # Its bytes before and after.
    running: RunningSummary | None = None
    checks: Sequence[str] = ()  # Sentences on what else the result was checked for.
    order_note: str = ""  # Why the order of the link stays as it is, as a sentence.
    slowdown: float | None = None  # The share by which --time_command's number grew.
    other_programs: Sequence[str] = ()  # Linked from some of the same modules.
    skipped_rivals: Sequence[str] = ()  # The budget left no room to measure them.

    def tables(self) -> list[SavingsTable]:
        def by_size(saved: Mapping[str, int]) -> list[tuple[str, int, str]]:
            return [(name, saved[name], "") for name in sorted(saved, key=lambda n: -saved[n])]

        offers = sorted(self.offers, key=lambda offer: -offer.saved_bytes)
        tables = [
            SavingsTable("Saved by each lever", "", by_size(self.levers)),
            SavingsTable(
                "Saved by each option",
                "Each figure is what the result loses without that option, so they do not add up.",
                by_size(self.options),
            ),
            SavingsTable(
                "More to save, with your consent",
                "None of these is applied. To take one, run again with its flag.",
                [
                    (f"--allow {o.allow}", o.saved_bytes, o.cost)
                    for o in offers
                    if o.saved_bytes > 0
                ],
            ),
        ]
        return [table for table in tables if table.rows]

    def image_sentences(self) -> Iterator[str]:
        """What is known of how the result runs."""
        yield from self.running.sentences() if self.running else ()
        if frame := self.frame_growth:
            name = short_name(demangled(frame.function))
            growth = f"The largest growth of a stack frame is {counted(frame.growth_bytes, 'byte')}"
            yield f"{growth}, in {name}." if frame.growth_bytes > 0 else "No stack frame grows."
        if self.deepest_stack:
            before, after = self.deepest_stack
            yield f"The deepest chain of calls takes {after:,} bytes of stack, and took {before:,}."
        if self.slowdown is not None:
            direction = "slower" if self.slowdown > 0 else "faster"
            yield f"By --time_command, the result is {abs(self.slowdown):.1%} {direction}."
        if self.other_programs:
            yield (
                "Other programs of the build share these modules, so they change too. Their "
                f"sizes were not measured: {listed(self.other_programs)}."
            )

    def search_sentences(self, policy: Policy, is_brief: bool = False) -> Iterator[str]:
        """What the search for this policy could not use or did not measure."""
        options = self.unmeasured_options
        if is_brief and len(options) > _FEW_OPTIONS:
            yield (
                f"The budget left no build to measure {len(options):,} of the options alone; "
                "report.html lists them. --max_options gives a short list that is measured in full."
            )
        elif options:
            yield (
                "These options have no figure, since the budget left no build to try each alone: "
                f"{listed(options, most=len(options))}. Some may save nothing. A larger limit "
                "measures more, and --max_options gives a short list that is measured in full."
            )
        if options := self.needed_options:
            yield f"The result builds and passes its checks only with {listed(options)}."
        for option, reason in self.dropped_options.items():
            yield f"The option {option} was dropped: {reason.rstrip('.')}."
        if self.order_note:
            yield self.order_note
        rivals = list(self.skipped_rivals)
        if "-Oz" in rivals and policy.options.get("level") == "Oz":
            rivals.remove("-Oz")
            yield "The result includes level=Oz, but was not compared with a plain build at -Oz."
        if rivals:
            yield f"The budget left no room to measure {listed(rivals)}."

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or value == 0}


def untried_thresholds(comparison: Comparison) -> list[str]:
    """The usual thresholds that the comparison lacks, as an entry for `skipped_rivals`."""
    tried = {threshold for project in comparison.projects for threshold in project.thresholds}
    missing = [str(threshold) for threshold in THRESHOLDS if threshold not in tried]
    return [f"-inline-threshold={'/'.join(missing)}"] if missing else []
