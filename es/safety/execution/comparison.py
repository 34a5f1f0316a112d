"""Runs the inputs of a plain image on another image, and reports the functions that differ."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from es.safety.execution.artefacts import Artefacts, Finding
from es.safety.execution.changes import changed_functions
from es.safety.execution.dead_ends import DeadEnds, Places
from es.safety.execution.explorer import Explorer, FunctionSearch
from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.inputs import ANSWER, REGISTER, Input, Values
from es.safety.execution.outcomes import Mismatch
from es.safety.execution.pairs import FunctionPair, PairRunner
from es.safety.execution.records import Ending
from es.safety.execution.subject import Subject
from es.safety.execution.witnesses import Witnesses

_ASKED_CALLERS = 3  # So many are searched further, if no run has shown how a function is called.
_ROUNDS = 4  # How often a comparison is repeated with more calls followed.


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
        self._explorer, self._declared = explorer, declared
        self._runner = runner = PairRunner(explorer, image)
        self._plain, self._other = runner.plain, runner.other
        self._pairing, self._library = runner.pairing, runner.library
        self._artefacts, self._witnesses = Artefacts(runner), Witnesses(runner)
        self._dead_ends = DeadEnds(self._plain.image, image)
        self._examined: set[Places] = set()
        self._plain_blocks: set[int] = set()
        self._other_blocks: set[int] = set()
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
            for pair in self._pairs(plain.functions.by_name[name]):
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

    def _pairs(self, function: ImageSymbol) -> Iterator[FunctionPair]:
        for namesake in self._other.image.functions.namesakes(function):
            yield FunctionPair(function, namesake, self._results(function, namesake))

    def _fresh_inputs(self, function: ImageSymbol) -> list[Input]:
        """Another explorer finds them, so that later comparisons do not depend on this one."""
        return FunctionSearch(Explorer(self._plain), function, seed="").run([], effort=1)

    def _findings(self, pair: FunctionPair, inputs: Iterable[Input]) -> list[Finding]:
        if not (findings := list(filter(None, map(partial(self._judge, pair), inputs)))):
            self._count(pair)
        return findings

    def _first_to_stand(self, pair: FunctionPair, findings: Sequence[Finding]) -> Finding | None:
        """Runs that went on after a dead end show nothing, so others take their place."""
        dead_ends, functions = self._dead_ends, self._plain.image.functions
        ends = {end for each in findings for end in dead_ends.suspected(each.plain, each.other)}
        for end in sorted(ends - self._examined):
            if not dead_ends.are_unlike(end) and (owner := functions.at(end[0])):
                with self._ending_at([end]):
                    self._run_further(owner)
        self._examined |= ends
        if not (ends := set(filter(dead_ends.are_unlike, ends))):
            return self._confirm(pair, findings)
        with self._ending_at(ends):
            fresh = self._fresh_inputs(pair.function)
            findings = self._findings(pair, [*(each.input for each in findings), *fresh])
            return self._confirm(pair, findings) if findings else None

    @contextmanager
    def _ending_at(self, ends: Iterable[Places]) -> Iterator[None]:
        self._plain.dead_ends, self._other.dead_ends = map(frozenset, zip(*ends, strict=True))
        try:
            yield
        finally:
            self._plain.dead_ends = self._other.dead_ends = frozenset()

    def _run_further(self, function: ImageSymbol) -> None:
        """Runs more inputs, only for what they show about calls."""
        for pair in self._pairs(function):
            for each in self._fresh_inputs(function):
                self._judge(pair, each)

    def _run_unjudged(self, pair: FunctionPair, inputs: Sequence[Input]) -> None:
        """Counts the code that the inputs run in a function that is known to differ."""
        for each in inputs:
            values = self._pairing.shared(each.values)
            ours, theirs = self._runner.run_both(pair, values, each.stubs | self._library)
            self._plain_blocks.update(ours.outcome.blocks)
            self._other_blocks.update(theirs.outcome.blocks)

    def _count(self, pair: FunctionPair) -> None:
        self._plain_blocks |= pair.plain_blocks
        self._other_blocks |= pair.other_blocks

    def _report(
        self, pair: FunctionPair, finding: Finding, changed: set[ImageSymbol]
    ) -> Difference:
        blocks = dict.fromkeys(finding.other.blocks)
        ran = dict.fromkeys(map(self._other.image.functions.at, blocks))
        return Difference(
            next(name for name in pair.function.names if name in pair.namesake.names),
            finding.mismatch.sentence,
            finding.input.describe(self._plain.image),
            tuple(each.name for each in ran if each and each in changed),
        )

    def _has_lost_callers(self, name: str) -> bool:
        def callers(program: Subject) -> set[str]:
            if not (function := program.image.functions.by_name.get(name)):
                return set()
            return {each.name for each in program.signatures.callers[function]}

        return bool(callers(self._plain) - callers(self._other))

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

    def _judge(self, pair: FunctionPair, given: Input, refit: bool = False) -> Finding | None:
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
            ours, theirs, mismatch = self._runner.run(pair, values, stubs | self._library)
            if self._artefacts.has_made_up_arithmetic(ours, theirs):
                return None
            self._witnesses.note(pair, used, ours)
            if mismatch is None:
                pair.plain_blocks.update(ours.blocks)
                pair.other_blocks.update(theirs.blocks)
                self._dead_ends.note_agreement(ours, theirs)
                return None
            blamed = (mismatch.callees | _known_answers(values, mismatch)) & stubs
            if theirs.ending is Ending.FAULTS:  # An inlined copy reads what the input lacks.
                blamed |= set(filter(self._has_lost_callers, stubs & ours.stubs.keys()))
            if not blamed:
                finding = Finding(mismatch, used, ours, theirs)
                return None if self._artefacts.explain(pair, finding) else finding
            pair.followed |= blamed
        return None

    def _refit(self, function: ImageSymbol, values: Values, stubs: frozenset[str]) -> Values | None:
        """Adds the values that the function reads when fewer of its calls are answered."""
        explorer = self._explorer
        explorer.guesser.random = random.Random(len(values))
        trace = explorer.complete(
            function, dict(values), stubs | self._library, lambda _: True, learn=False
        )
        fits = trace and self._pairing.shared(trace.values) == trace.values
        return trace.values if trace and fits else None

    def _confirm(self, pair: FunctionPair, findings: Sequence[Finding]) -> Finding | None:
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
        for caller in sorted(callers, key=lambda each: len(each.instructions))[:_ASKED_CALLERS]:
            if not self._witnesses.has_any(function):
                self._run_further(caller)
        ours, theirs = self._takes(self._plain, function), self._takes(self._other, namesake)
        passed = self._witnesses.passed_to(function)
        if passed is None or theirs < ours or (not passed and theirs != ours):
            return None
        for finding in findings:
            values = finding.input.values
            usual = {
                place: self._witnesses.like(value or 0, passed.get(place[1], []), position)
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
