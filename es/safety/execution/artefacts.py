"""The ways in which made-up inputs and answers can part two images that behave alike."""

from __future__ import annotations

import random
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from es.safety.execution.explorer import MAX_BLOCKS, MAX_TRACED_BLOCKS
from es.safety.execution.inputs import ANSWER, OUTPUT, REGISTER, Input, Place, parse_output_key
from es.safety.execution.library import PRINTS
from es.safety.execution.machine import Emulator
from es.safety.execution.outcomes import Mismatch, OutcomeComparison, Pairing, Run
from es.safety.execution.pairs import SPARE_BLOCKS, FunctionPair, PairRunner
from es.safety.execution.records import Ending, Outcome
from es.safety.execution.scrambling import AddressWatcher


class Finding(NamedTuple):
    """An input on which the two runs differ."""

    mismatch: Mismatch
    input: Input
    plain: Outcome
    other: Outcome


class Artefacts:
    """Runs a finding's input in other ways, to learn whether the code is at fault."""

    def __init__(self, runner: PairRunner) -> None:
        self._runner, self._explorer = runner, runner.explorer
        self._pairing, self._library = runner.pairing, runner.library

    def explain(self, pair: FunctionPair, finding: Finding) -> bool:
        """Tells whether a mismatch comes from the way of running, and not from the code."""
        mismatch, used, ours, theirs = finding
        if len(mismatch.callees & PRINTS) == 2 or self._is_made_of_an_address(pair, mismatch):
            return True
        if theirs.ending is Ending.UNKNOWN_INSTRUCTION and self._explorer.met_unknown_instruction:
            return True
        parted = (
            calls for calls in zip_longest(ours.inlinable, theirs.inlinable) if calls[0] != calls[1]
        )
        if (calls := next(parted, ())) and self._inlined.intersection(calls):
            return True
        if self._holds_an_address(pair, used) or self._breaks_rule(pair, used, theirs):
            return True
        return self._needs_real_callees(pair, used, ours) or self._has_wide_truth(pair, used)

    def has_made_up_arithmetic(self, *runs: Outcome) -> bool:
        """Such runs show nothing: a made-up device's quotient depends on the order of calls."""
        return any(
            starts and not starts.isdisjoint(run.blocks)
            for starts, run in zip(self._outward_arithmetic, runs, strict=True)
        )

    @cached_property
    def _outward_arithmetic(self) -> list[set[int]]:
        return [
            machine.outward_arithmetic()
            for machine in (self._explorer.control, self._runner.machine)
        ]

    def _is_made_of_an_address(self, pair: FunctionPair, mismatch: Mismatch) -> bool:
        """Tells whether a result has only moved with a variable, as a tagged pointer does."""
        ours, theirs = mismatch.results
        shifts = self._pairing.shifts(pair.function) if ours > 0xFFFF else ()
        return any(theirs - ours == shift << n for shift in shifts for n in range(4))

    def _holds_an_address(self, pair: FunctionPair, used: Input) -> bool:
        """A value may have been chosen to equal an address that the function compares it with."""
        moved = self._pairing.with_moved_pointers(used.values)
        if moved == used.values:
            return False
        return not self._runner.run(
            pair, used.values, used.stubs | self._library, MAX_BLOCKS, moved
        )[2]

    def _breaks_rule(self, pair: FunctionPair, used: Input, theirs: Outcome) -> bool:
        """Tells whether the input seems to be one for which the source defines no behaviour."""
        stubs, tracer = used.stubs | self._library, self._explorer.tracer
        if self._misplaces_output(pair, used, theirs) or self._hashes_an_address(pair, used):
            return True
        self._explorer.guesser.random = random.Random(0)
        trace = tracer.trace(pair.function, dict(used.values), stubs, MAX_TRACED_BLOCKS, MAX_BLOCKS)
        is_doubtful = tracer.is_doubtful or any(map(self._pairing.has_moved, tracer.subtracted))
        return is_doubtful and trace.outcome.ending is not Ending.TOO_LONG

    def _hashes_an_address(self, pair: FunctionPair, used: Input) -> bool:
        """A number that only looks like an address is the same in both runs."""
        (plain, other), stubs = self._watchers, used.stubs | self._library
        ours = plain.scrambled(pair.function, used.values, stubs)
        theirs = other.scrambled(pair.namesake, self._pairing.translated(used.values), stubs)
        return bool(theirs - ours) and any(map(self._pairing.has_moved, ours - theirs))

    def _misplaces_output(self, pair: FunctionPair, used: Input, theirs: Outcome) -> bool:
        """What a callee seems to write past its argument may be another variable of the frame.

        In the other image's frame that value then falls on something else, or is missed.
        """
        outputs = (parse_output_key(place[2]) for place in used.values if place[0] == OUTPUT)
        if not any(offset for _, offset, _ in outputs):
            return False
        control, values = self._other_control, self._pairing.translated(used.values)
        again = control.run(pair.namesake, values, used.stubs | self._library, SPARE_BLOCKS)
        first, second = Run(self._runner.machine, theirs), Run(control, again)
        return control.overran or not _are_alike(first, second, pair)

    @cached_property
    def _inlined(self) -> set[str]:
        """The imports that one image calls in fewer places. Their stand-ins are not exact."""
        ours, theirs = (
            self._explorer.machine.inlinable_calls(),
            self._runner.machine.inlinable_calls(),
        )
        return {name for name in ours | theirs if ours[name] != theirs[name]}

    @cached_property
    def _watchers(self) -> list[AddressWatcher]:
        return [AddressWatcher(self._runner.plain), AddressWatcher(self._runner.other)]

    @cached_property
    def _other_control(self) -> Emulator:
        return Emulator(self._runner.other, variant=1)

    def _needs_real_callees(self, pair: FunctionPair, used: Input, ours: Outcome) -> bool:
        """Tells whether the runs agree, on the same path, once their calls are followed."""

        def path(outcome: Outcome) -> list[int]:
            return [b for b in outcome.blocks if pair.function.start <= b < pair.function.end]

        # A compiler may rely on what a callee does, or inline the image's own `malloc`.
        for fewer in dict.fromkeys((self._library, used.stubs, frozenset())):
            if fewer != used.stubs | self._library:
                again, _, remains = self._runner.run(
                    pair, used.values, fewer, 2 * len(ours.blocks) + SPARE_BLOCKS
                )
                if not remains and again.ending is ours.ending and path(again) == path(ours):
                    return True
        return False

    def _has_wide_truth(self, pair: FunctionPair, used: Input) -> bool:
        """A `bool` holds 0 or 1, so one image may test its whole byte and another only a bit."""
        stubs, values = used.stubs | self._library, used.values
        truths = [place for place in values if self._is_tested_byte(pair, used, place)]

        def differs_at(value: int) -> bool:
            return bool(self._runner.run(pair, values | dict.fromkeys(truths, value), stubs)[2])

        # A wrong test of the sign would show at neither 2 nor 3.
        return bool(truths) and not differs_at(1) and (differs_at(2) or differs_at(3))

    def _is_tested_byte(self, pair: FunctionPair, used: Input, place: Place) -> bool:
        """Whether all that the plain run asks of a value above 1 is if its low byte is zero."""
        is_register = place[0] in (REGISTER, ANSWER)
        if (value := used.values[place] or 0) & 0xFF < 2 or not (is_register or place[2] == 1):
            return False
        machine, stubs = self._explorer.machine, used.stubs | self._library

        def run(held: int) -> Run:
            values = used.values | {place: held}
            return Run(machine, machine.run(pair.function, values, stubs, MAX_TRACED_BLOCKS))

        given, true, false = map(run, (value, 1, 0))
        return (
            given.outcome.blocks == true.outcome.blocks != false.outcome.blocks
            and run(0x100).outcome.blocks == false.outcome.blocks
            and _are_alike(given, true, pair)
        )


def _are_alike(first: Run, second: Run, pair: FunctionPair) -> bool:
    """For two runs of one image."""
    itself = Pairing(first.machine.image, second.machine.image)
    return not OutcomeComparison(itself, first, second, None).first_mismatch(pair.results)
