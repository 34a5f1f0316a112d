"""Runs one input on a function of the plain image, and on its namesake in another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from es.safety.execution.explorer import MAX_BLOCKS, Explorer
from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.inputs import Values
from es.safety.execution.machine import Emulator
from es.safety.execution.outcomes import Mismatch, OutcomeComparison, Pairing, Run
from es.safety.execution.records import Ending, Outcome
from es.safety.execution.subject import Subject

SPARE_BLOCKS = 20_000  # How much longer than the plain run, times eight, another run may be.


@dataclass(eq=False)
class FunctionPair:
    """A function of the plain image and its namesake in the other."""

    function: ImageSymbol
    namesake: ImageSymbol
    results: Mapping[str, int]
    # Stubs whose calls have differed, as they do when some of those calls are inlined.
    followed: set[str] = field(default_factory=set)
    plain_blocks: set[int] = field(default_factory=set)
    other_blocks: set[int] = field(default_factory=set)


class PairRunner:
    """The two images of a comparison. `machine` runs the other one."""

    def __init__(self, explorer: Explorer, image: LoadedImage) -> None:
        self.explorer = explorer
        self.plain, self.other = explorer.program, Subject(image, explorer.program)
        self.machine = Emulator(self.other)
        self.pairing = Pairing(self.plain.image, image)
        self.library = self.plain.library | self.other.library

    def run_both(
        self,
        pair: FunctionPair,
        values: Values,
        stubs: frozenset[str],
        limit: int = MAX_BLOCKS,
        other_values: Values | None = None,
    ) -> tuple[Run, Run]:
        plain = self.explorer.machine
        ours = plain.run(pair.function, values, stubs, limit)
        room = 8 * len(ours.blocks) + 2 * plain.bytes_stored + SPARE_BLOCKS
        translated = self.pairing.translated(other_values or values)
        theirs = self.machine.run(pair.namesake, translated, stubs, room)
        if theirs.ending is Ending.FAULTS and ours.ending is not Ending.FAULTS:
            # The plain image may put off a load that the source makes first, and so never make it.
            self.machine.forgives_reads = True
            theirs = self.machine.run(pair.namesake, translated, stubs, room)
            self.machine.forgives_reads = False
        return Run(plain, ours), Run(self.machine, theirs)

    def run(
        self,
        pair: FunctionPair,
        values: Values,
        stubs: frozenset[str],
        limit: int = MAX_BLOCKS,
        other_values: Values | None = None,
    ) -> tuple[Outcome, Outcome, Mismatch | None]:
        ours, theirs = self.run_both(pair, values, stubs, limit, other_values)
        mismatch = OutcomeComparison(self.pairing, ours, theirs, None).first_mismatch(pair.results)
        if mismatch:
            control = self.explorer.control.run(pair.function, values, stubs, limit)
            comparison = OutcomeComparison(
                self.pairing, ours, theirs, Run(self.explorer.control, control)
            )
            mismatch = comparison.first_mismatch(pair.results)
        return ours.outcome, theirs.outcome, mismatch
