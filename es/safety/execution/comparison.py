"""Runs the inputs of a plain image on another image, and reports the functions that differ."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple

from es.safety.execution.changes import changed_functions
from es.safety.execution.dead_ends import DeadEnds
from es.safety.execution.explorer import MAX_BLOCKS, MAX_TRACED_BLOCKS, Explorer, FunctionSearch
from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.inputs import ANSWER, OUTPUT, REGISTER, Input, Values, parse_output_key
from es.safety.execution.library import PRINTS
from es.safety.execution.machine import Emulator, Ending, Outcome, Subject
from es.safety.execution.outcomes import Mismatch, OutcomeComparison, Pairing, Run
from es.safety.execution.scrambling import AddressWatcher

_SPARE_BLOCKS = 20_000  # How much longer than the plain run, times eight, another run may be.
_ROUNDS = 4  # How often a comparison is repeated with more calls followed.
_FEW_VALUES = 4  # With more than this, an argument is taken to have no known range.
_CALL_SITES, _WITNESSES = 16, 4  # How many calls of a function are looked at, in how many runs.


@dataclass(frozen=True)
class Difference:
    """A function that behaves differently. The fault may lie in a function that it calls."""

    function: str
    sentence: str  # What differed.
    input: tuple[str, ...]  # Each value that the function read, such as "r0 = 0x1".
    suspects: tuple[str, ...]  # The changed functions that ran, by their names in the other image.


@dataclass(frozen=True)
class RunComparison:
    """What running two images showed. No difference is no proof that they are the same."""

    details: tuple[Difference, ...]  # Those with the fewest suspects come first.
    covered: float  # The share of the plain image's code that ran in the comparison.
    changed: tuple[str, ...]  # The functions of the other image whose code is new or different.
    changed_covered: float  # The share of their code that ran. It is 1 if there are none.

    @property
    def differences(self) -> list[str]:
        return [each.function for each in self.details]


@dataclass(eq=False)
class _Pair:
    """A function of the plain image and its namesake in the other."""

    function: ImageSymbol
    namesake: ImageSymbol
    results: Mapping[str, int]
    # Stubs whose calls have differed, as they do when some of those calls are inlined.
    followed: set[str] = field(default_factory=set)
    plain_blocks: set[int] = field(default_factory=set)
    other_blocks: set[int] = field(default_factory=set)


class _Finding(NamedTuple):
    mismatch: Mismatch
    input: Input
    plain: Outcome
    other: Outcome


def share_run(program: Subject, blocks: Iterable[int], functions: Iterable[ImageSymbol]) -> float:
    """The share of the functions' bytes, padding and data apart, that lies in these blocks."""
    image = program.image
    ran = {each.address for b in blocks for each in image.block(b, program.block_ends[b])}
    code = [each for f in functions for each in f.instructions if not each.operation.padding]
    total = sum(each.size for each in code)
    return sum(each.size for each in code if each.address in ran) / total if total else 1.0


def _known_answers(values: Values, mismatch: Mismatch) -> set[str]:
    """The callees whose made-up answer one run hands on, where the other returns 1 or -1.

    The compiler may know that such a callee returns nothing else but 0.
    """
    low, high = sorted((each + 1) % (1 << 32) for each in mismatch.results)
    answers = ((place[1], value) for place, value in values.items() if place[0] == ANSWER)
    found = ((name, ((value or 0) + 1) % (1 << 32)) for name, value in answers)
    return {name for name, answer in found if low in (0, 2) and answer == high > 2}


class Comparer:
    """One comparison of the plain image with another."""

    def __init__(
        self,
        explorer: Explorer,
        declared: Mapping[str, dict[str, int]],
        image: LoadedImage,
    ) -> None:
        self._explorer, self._control, self._declared = explorer, explorer.control, declared
        self._plain, self._other = explorer.program, Subject(image, explorer.program)
        self._machine = Emulator(self._other)
        self._pairing = Pairing(self._plain.image, image)
        self._dead_ends = DeadEnds(self._plain.image, image)
        self._plain_blocks: set[int] = set()
        self._other_blocks: set[int] = set()
        # For each function and each place that calls it, inputs that lead there.
        self._witnesses: dict[ImageSymbol, dict[tuple[int, ...], list[tuple[_Pair, Input]]]] = (
            defaultdict(lambda: defaultdict(list))
        )
        self._library = self._plain.library | self._other.library
        self._stubbable = self._plain.string_members | {
            function.name
            for function in self._plain.image.functions
            for namesake in image.functions.namesakes(function)[:1]
            if namesake.names == function.names
            and self._takes(self._plain, function) == self._takes(self._other, namesake)
        }

    def run(self, inputs: Mapping[str, Sequence[Input]]) -> RunComparison:
        plain, other = self._plain.image, self._other.image
        doubtful = []
        for name, its_inputs in inputs.items():
            function = plain.functions.by_name[name]
            for namesake in other.functions.namesakes(function):
                pair = _Pair(function, namesake, self._results(function, namesake))
                if findings := self._findings(pair, its_inputs):
                    doubtful.append((pair, findings))
        confirmed = [(pair, self._first_to_stand(pair, findings)) for pair, findings in doubtful]
        for pair in (pair for pair, finding in confirmed if finding):
            self._run_unjudged(pair, inputs[pair.function.name])
        changed = changed_functions(plain, other)
        details = [self._report(pair, found, set(changed)) for pair, found in confirmed if found]
        return RunComparison(
            tuple(sorted(details, key=lambda each: (len(each.suspects), each.function))),
            share_run(self._plain, self._plain_blocks, plain.functions) if plain.code else 0.0,
            tuple(function.name for function in changed),
            share_run(self._other, self._other_blocks, changed),
        )

    def _findings(self, pair: _Pair, inputs: Iterable[Input]) -> list[_Finding]:
        if not (findings := list(filter(None, map(partial(self._judge, pair), inputs)))):
            self._count(pair)
        return findings

    def _first_to_stand(self, pair: _Pair, findings: Sequence[_Finding]) -> _Finding | None:
        """Runs that went on after a dead end show nothing, so others take their place."""
        ends = {end for each in findings for end in self._dead_ends.met(each.plain, each.other)}
        if not ends:
            return self._confirm(pair, findings)
        self._plain.dead_ends, self._other.dead_ends = map(frozenset, zip(*ends, strict=True))
        try:
            fresh = FunctionSearch(Explorer(self._plain), pair.function, "").run([], effort=1)
            findings = self._findings(pair, [*(each.input for each in findings), *fresh])
            return self._confirm(pair, findings) if findings else None
        finally:
            self._plain.dead_ends = self._other.dead_ends = frozenset()

    def _run_unjudged(self, pair: _Pair, inputs: Sequence[Input]) -> None:
        """Counts the code that the inputs run in a function that is known to differ."""
        for each in inputs:
            values = self._pairing.shared(each.values)
            ours, theirs = self._run_both(pair, values, each.stubs | self._library)
            self._plain_blocks.update(ours.outcome.blocks)
            self._other_blocks.update(theirs.outcome.blocks)

    def _count(self, pair: _Pair) -> None:
        self._plain_blocks |= pair.plain_blocks
        self._other_blocks |= pair.other_blocks

    def _report(self, pair: _Pair, finding: _Finding, changed: set[ImageSymbol]) -> Difference:
        blocks = dict.fromkeys(finding.other.blocks)
        ran = dict.fromkeys(map(self._other.image.functions.at, blocks))
        return Difference(
            next(name for name in pair.function.names if name in pair.namesake.names),
            finding.mismatch.sentence,
            finding.input.describe(self._plain.image),
            tuple(each.name for each in ran if each and each in changed),
        )

    def _takes(self, program: Subject, function: ImageSymbol) -> set[str]:
        return set(program.signatures.arguments(function))

    def _results(self, function: ImageSymbol, namesake: ImageSymbol) -> dict[str, int]:
        """The registers, and the bytes of each, that surely hold a result in both images."""
        if function.name in self._declared and not namesake.private:
            return self._declared[function.name]
        if self._plain.signatures.packs_result(function):
            return {}
        if self._other.signatures.packs_result(namesake):
            return {}
        ours = self._plain.signatures.used_results(function)
        theirs = self._other.signatures.used_results(namesake)
        results = {name: min(size, theirs[name]) for name, size in ours.items() if name in theirs}
        target = self._plain.image.target
        # A caller may leave this register unset for a callee that reads it on other paths only.
        if not self._plain.signatures.returns_in(function, target.results[1]):
            results.pop(target.results[1], None)
        called = (
            self._plain.signatures.callers[function] or self._other.signatures.callers[namesake]
        )
        fixed = not called or not (function.private or namesake.private)
        if not results and fixed and (size := self._plain.signatures.result_bytes(function)):
            results[target.results[0]] = size
        return results

    def _judge(self, pair: _Pair, given: Input, refit: bool = False) -> _Finding | None:
        """Compares one input. If the runs agree, it notes in the pair what they ran."""
        shared = self._pairing.shared(given.values)
        for _ in range(_ROUNDS):
            stubs = (given.stubs & self._stubbable) - pair.followed
            values: Values | None = shared
            if refit or stubs != given.stubs or shared != given.values:
                values = self._refit(pair.function, shared, stubs)
            if values is None:
                return None
            used = Input(given.function, values, stubs)
            ours, theirs, mismatch = self._run(pair, values, stubs | self._library)
            if self._has_made_up_arithmetic(ours, theirs):
                return None
            self._note_witness(pair, used, ours)
            if mismatch is None:
                pair.plain_blocks.update(ours.blocks)
                pair.other_blocks.update(theirs.blocks)
                self._dead_ends.note_agreement(ours, theirs)
                return None
            if not (blamed := (mismatch.callees | _known_answers(values, mismatch)) & stubs):
                prints_otherwise = len(mismatch.callees & PRINTS) == 2
                artefact = prints_otherwise or self._is_made_of_an_address(pair, mismatch)
                artefact = artefact or self._is_artefact(pair, used, ours, theirs)
                return None if artefact else _Finding(mismatch, used, ours, theirs)
            pair.followed |= blamed
        return None

    def _has_made_up_arithmetic(self, *runs: Outcome) -> bool:
        """Such runs show nothing: a made-up device's quotient depends on the order of calls."""
        return any(
            starts and not starts.isdisjoint(run.blocks)
            for starts, run in zip(self._outward_arithmetic, runs, strict=True)
        )

    @cached_property
    def _outward_arithmetic(self) -> list[set[int]]:
        return [machine.outward_arithmetic() for machine in (self._control, self._machine)]

    def _note_witness(self, pair: _Pair, used: Input, outcome: Outcome) -> None:
        table, blocks = self._plain.image.functions, outcome.blocks
        if len(blocks) > MAX_TRACED_BLOCKS:
            return
        calls = [(table.by_start[s], blocks.index(s)) for s in table.by_start.keys() & blocks]
        calls += [
            (table.by_name[name], outcome.stubs[name])
            for name in used.stubs & outcome.stubs.keys()
            if name in table.by_name
        ]
        for callee, position in calls:
            if callee is not pair.function:
                witnesses = self._witnesses[callee][tuple(blocks[max(position - 2, 0) : position])]
                witnesses += [(pair, used)] * (len(witnesses) < _WITNESSES)

    def _run_both(
        self,
        pair: _Pair,
        values: Values,
        stubs: frozenset[str],
        limit: int = MAX_BLOCKS,
        other_values: Values | None = None,
    ) -> tuple[Run, Run]:
        plain = self._explorer.machine
        ours = plain.run(pair.function, values, stubs, limit)
        room = 8 * len(ours.blocks) + 2 * plain.bytes_stored + _SPARE_BLOCKS
        translated = self._pairing.translated(other_values or values)
        theirs = self._machine.run(pair.namesake, translated, stubs, room)
        if theirs.ending is Ending.FAULTS and ours.ending is not Ending.FAULTS:
            # The plain image may put off a load that the source makes first, and so never make it.
            self._machine.forgives_reads = True
            theirs = self._machine.run(pair.namesake, translated, stubs, room)
            self._machine.forgives_reads = False
        return Run(plain, ours), Run(self._machine, theirs)

    def _run(
        self,
        pair: _Pair,
        values: Values,
        stubs: frozenset[str],
        limit: int = MAX_BLOCKS,
        other_values: Values | None = None,
    ) -> tuple[Outcome, Outcome, Mismatch | None]:
        ours, theirs = self._run_both(pair, values, stubs, limit, other_values)
        mismatch = OutcomeComparison(self._pairing, ours, theirs, None).first_mismatch(pair.results)
        if mismatch:
            control = self._control.run(pair.function, values, stubs, limit)
            comparison = OutcomeComparison(self._pairing, ours, theirs, Run(self._control, control))
            mismatch = comparison.first_mismatch(pair.results)
        return ours.outcome, theirs.outcome, mismatch

    def _refit(self, function: ImageSymbol, values: Values, stubs: frozenset[str]) -> Values | None:
        """Adds the values that the function reads when fewer of its calls are answered."""
        explorer = self._explorer
        explorer.guesser.random = random.Random(len(values))
        trace = explorer.complete(
            function, dict(values), stubs | self._library, lambda _: True, learn=False
        )
        fits = trace and self._pairing.shared(trace.values) == trace.values
        return trace.values if trace and fits else None

    def _is_made_of_an_address(self, pair: _Pair, mismatch: Mismatch) -> bool:
        """Tells whether a result has only moved with a variable, as a tagged pointer does."""
        ours, theirs = mismatch.results
        shifts = self._pairing.shifts(pair.function) if ours > 0xFFFF else ()
        return any(theirs - ours == shift << n for shift in shifts for n in range(4))

    def _is_artefact(self, pair: _Pair, used: Input, ours: Outcome, theirs: Outcome) -> bool:
        """Tells whether a mismatch comes from the way of running, and not from the code."""
        if theirs.ending is Ending.UNKNOWN_INSTRUCTION and self._explorer.met_unknown_instruction:
            return True
        parted = (
            calls for calls in zip_longest(ours.inlinable, theirs.inlinable) if calls[0] != calls[1]
        )
        if (calls := next(parted, ())) and self._inlined.intersection(calls):
            return True
        if self._holds_an_address(pair, used) or self._breaks_rule(pair, used, theirs):
            return True
        return self._needs_real_callees(pair, used, ours)

    def _holds_an_address(self, pair: _Pair, used: Input) -> bool:
        """A value may have been chosen to equal an address that the function compares it with."""
        moved = self._pairing.with_moved_pointers(used.values)
        if moved == used.values:
            return False
        return not self._run(pair, used.values, used.stubs | self._library, MAX_BLOCKS, moved)[2]

    def _breaks_rule(self, pair: _Pair, used: Input, theirs: Outcome) -> bool:
        """Tells whether the input seems to be one for which the source defines no behaviour."""
        stubs, tracer = used.stubs | self._library, self._explorer.tracer
        if self._misplaces_output(pair, used, theirs):
            return True
        scrambled = self._watcher.scrambled(pair.function, used.values, stubs, MAX_TRACED_BLOCKS)
        if any(map(self._pairing.has_moved, scrambled)):
            return True
        self._explorer.guesser.random = random.Random(0)
        trace = tracer.trace(pair.function, dict(used.values), stubs, MAX_TRACED_BLOCKS, MAX_BLOCKS)
        is_doubtful = tracer.is_doubtful or any(map(self._pairing.has_moved, tracer.subtracted))
        return is_doubtful and trace.outcome.ending is not Ending.TOO_LONG

    def _misplaces_output(self, pair: _Pair, used: Input, theirs: Outcome) -> bool:
        """What a callee seems to write past its argument may be another variable of the frame.

        In the other image's frame that value then falls on something else, or is missed.
        """
        outputs = (parse_output_key(place[2]) for place in used.values if place[0] == OUTPUT)
        if not any(offset for _, offset, _ in outputs):
            return False
        control, values = self._other_control, self._pairing.translated(used.values)
        again = control.run(pair.namesake, values, used.stubs | self._library, _SPARE_BLOCKS)
        runs = Run(self._machine, theirs), Run(control, again)
        itself = OutcomeComparison(Pairing(control.image, control.image), *runs, None)
        return control.overran or itself.first_mismatch(pair.results) is not None

    @cached_property
    def _inlined(self) -> set[str]:
        """The imports that one image calls in fewer places. Their stand-ins are not exact."""
        ours, theirs = self._explorer.machine.inlinable_calls(), self._machine.inlinable_calls()
        return {name for name in ours | theirs if ours[name] != theirs[name]}

    @cached_property
    def _watcher(self) -> AddressWatcher:
        return AddressWatcher(self._plain)

    @cached_property
    def _other_control(self) -> Emulator:
        return Emulator(self._other, variant=1)

    def _needs_real_callees(self, pair: _Pair, used: Input, ours: Outcome) -> bool:
        """Tells whether the runs agree, on the same path, once their calls are followed."""

        def path(outcome: Outcome) -> list[int]:
            return [b for b in outcome.blocks if pair.function.start <= b < pair.function.end]

        # A compiler may rely on what a callee does, or inline the image's own `malloc`.
        for fewer in dict.fromkeys((self._library, used.stubs, frozenset())):
            if fewer != used.stubs | self._library:
                again, _, remains = self._run(
                    pair, used.values, fewer, 2 * len(ours.blocks) + _SPARE_BLOCKS
                )
                if not remains and again.ending is ours.ending and path(again) == path(ours):
                    return True
        return False

    def _confirm(self, pair: _Pair, findings: Sequence[_Finding]) -> _Finding | None:
        """The first finding that stands.

        The optimizer sees every call of a private function. It may change the arguments, and the
        function is then compared only as a part of its callers. It may also rely on what all
        callers pass, so a finding must persist with arguments like theirs.
        """
        function, namesake = pair.function, pair.namesake
        callers = [
            each for each in self._plain.signatures.callers[function] if each is not function
        ]
        if not callers or not (function.private or namesake.private):
            return findings[0]
        ours, theirs = self._takes(self._plain, function), self._takes(self._other, namesake)
        passed = self._passed_to(function)
        if passed is None or theirs < ours or (not passed and theirs != ours):
            return None
        for finding in findings:
            values = finding.input.values
            usual = {
                place: self._like(value or 0, passed.get(place[1], []), position)
                for position, (place, value) in enumerate(values.items())
                if place[0] == REGISTER and place[1] in ours
            }
            if values | usual == values:
                return finding
            changed = Input(function.name, values | usual, finding.input.stubs)
            again = self._judge(pair, changed, refit=True)
            if again and usual.items() <= again.input.values.items():
                return again
        self._count(pair)
        return None

    def _passed_to(self, function: ImageSymbol) -> dict[str, list[int]] | None:
        """What callers were seen to pass in each register, or None if the images disagree."""
        passed = defaultdict(list)
        for witnesses in list(self._witnesses[function].values())[:_CALL_SITES]:
            for caller, each in witnesses:
                stubs = each.stubs | self._library | {function.name}
                runs = self._run_both(caller, each.values, stubs, MAX_TRACED_BLOCKS)
                ours, theirs = (
                    [event for event in run.outcome.events if event.callee == function.name]
                    for run in runs
                )
                comparison = OutcomeComparison(self._pairing, *runs, None)
                if ours and theirs and comparison.in_arguments(ours[0], theirs[0], ours[0]):
                    return None
                for event in ours:
                    for register, size in event.sizes.items():
                        passed[register].append(event.values[register] & (1 << 8 * size) - 1)
        return passed

    def _like(self, value: int, seen: list[int], position: int) -> int:
        """The value, or one near it that is more like those that callers were seen to pass."""
        layout, image = self._plain.layout, self._plain.image
        numbers = [
            v for v in seen if v not in layout.whole and not (v > 0xFF and image.segment_at(v))
        ]
        if value in layout.heap and not numbers:
            return value if any(each % 4 for each in seen) else value & -16
        if not numbers:
            return value or layout.pointer(-1 - position)
        if len(numbers) < len(seen) or len(set(numbers)) > _FEW_VALUES:
            return value
        return min(max(value, min(numbers)), max(numbers))
