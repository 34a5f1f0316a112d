"""Changes to an input that may turn a decision the other way, or mend a run that went wrong."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from es.safety.execution.guessing import FUNCTION, POINTER, Guesser
from es.safety.execution.inputs import MEMORY, OUTPUT, STACK, Place, Values, parse_output_key
from es.safety.execution.records import Ending
from es.safety.execution.subject import Subject
from es.safety.execution.traces import Decision, Trace

_PLACES = 4  # How many of a decision's sources are tried.


class Mutator:
    """Changes an input so that its run takes another path."""

    def __init__(self, program: Subject, guesser: Guesser) -> None:
        self._image, self._layout, self._guesser = program.image, program.layout, guesser

    def turns(self, trace: Trace, decision: Decision) -> Iterator[Values]:
        """Inputs that may decide otherwise, the likeliest first."""
        if decision.remedy:
            yield trace.values | decision.remedy
            return
        options = []
        for place in trace.places(decision.sources)[:_PLACES]:
            old = trace.values[place]
            direct = old is not None and self._low(old, decision) in (decision.left, decision.right)
            numbers = self._numbers(trace, place, decision)
            options.append((not direct, [(place, number) for number in dict.fromkeys(numbers)]))
        options.sort(key=lambda option: option[0])
        for option in chain.from_iterable(zip_longest(*(each for _, each in options))):
            if option and (changed := self._changed(trace.values, *option)):
                place = option[0]
                if tied := self._tied(trace, place, decision):
                    yield changed | dict.fromkeys(tied, changed[place])
                yield changed

    def _tied(self, trace: Trace, place: Place, turned: Decision) -> list[Place]:
        """The places that an earlier comparison found to be equal to this one."""
        tied = []
        for decision in trace.decisions:
            if decision is turned:
                break
            if (
                decision.size
                and decision.left == decision.right
                and decision.sources.bit_count() == 2
            ):
                places = trace.places(decision.sources)
                if place in places:
                    tied += [
                        p for p in places if p != place and trace.values[p] == trace.values[place]
                    ]
        return tied

    def repairs(self, trace: Trace) -> Iterator[Values]:
        """Inputs that may get past what ended the run."""
        guesser, heap = self._guesser, self._layout.heap
        guesser.begin(trace.values)
        culprits = trace.culprits[:_PLACES]
        large = [place for place in culprits if (trace.values[place] or 0) > 40]
        pointers = [place for place in culprits if (trace.values[place] or 0) in heap]
        options: list[Values] = []
        if trace.needs == FUNCTION or (trace.needs == POINTER and not pointers):
            whole = [each for each in culprits if self._size(each) == self._image.target.word]
            options += [{place: guesser.make(trace.needs)} for place in reversed(whole)]
        if len(pointers) > 1:  # They may be the two ends of one buffer.
            first, second = pointers[:2]
            gaps = [trace.element * each for each in (8, 16)] if trace.element else [16]
            for gap in (*gaps, 0):
                options.append({first: (trace.values[second] or 0) + gap})
                options.append({second: (trace.values[first] or 0) + gap})
        options += [{place: guesser.random.randrange(4)} for place in large]
        if trace.outcome.ending is Ending.TOO_LONG or not options:
            options += [{place: number} for number in (0, 1) for place in culprits[:2]]
        if len(culprits) > 1:
            options.append({p: guesser.random.randrange(3) for p in culprits if p not in pointers})
        for option in options:
            if any(trace.values[place] != value for place, value in option.items()):
                yield trace.values | option
        for decision in [each for each in trace.decisions if each.direct][:-4:-1]:
            yield from islice(self.turns(trace, decision), 1)

    def shuffled(self, trace: Trace) -> Values:
        """The input with a few of its values left to be drawn again."""
        random = self._guesser.random
        share = random.choice((0.05, 0.15, 0.4))
        return {place: value for place, value in trace.values.items() if random.random() > share}

    def _size(self, place: Place) -> int:
        if place[0] == OUTPUT:
            return parse_output_key(place[2])[2]
        return place[2] if place[0] in (MEMORY, STACK) else self._image.target.word

    def _low(self, value: int, decision: Decision) -> int:
        return value & (1 << 8 * decision.size) - 1

    def _changed(self, values: Values, place: Place, number: int) -> Values | None:
        if number in (POINTER - (1 << 70), FUNCTION - (1 << 70)):
            self._guesser.begin(values)
            number = self._guesser.make(number + (1 << 70))
        number &= (1 << 8 * self._size(place)) - 1
        # An address in the image or on the stack would mean something else in the other image.
        named = number in self._image.variables.by_start or self._layout.on_stack(number)
        placed = number > 0xFFFFF and self._image.segment_at(number)
        if number == values[place] or placed or (named and number > 0xFF):
            return None
        return values | {place: number}

    def _numbers(self, trace: Trace, place: Place, decision: Decision) -> list[int]:
        random, old = self._guesser.random, trace.values[place] or 0
        left, right, size = decision.left, decision.right, decision.size
        if not size:
            steps = [sign * step for step in range(1, 13) for sign in (1, -1)]
            numbers = [old + step for step in steps if old + step >= 0]
            return [*numbers[:2], old * 2, old // 2, *numbers[2:], old * 4, old * 8, old * 16]
        if decision.tests_bits:
            bits = right if self._low(old, decision) != right or left == right else left
            lowest = bits & -bits
            return [old & ~bits if old & bits else old | lowest, old ^ bits, 0, old ^ lowest << 8]
        half = 1 << 8 * size - 1
        gap = (right - left + half) % (2 * half) - half
        if self._low(old, decision) == right != left:
            gap, left, right = -gap, right, left
        kind = self._guesser.kinds.get(trace.sites.get(place, ""))
        if self._low(old, decision) != left:
            past = 1 if gap >= 0 else -1
            near = [old + gap, old ^ left ^ right, old - gap, old + gap + past, old - gap - past, 0]
            far = [old + gap // 4, old | 0x7F, old ^ 1 << random.randrange(16), -1]
            return [*near, *far, old + gap * 2, random.randrange(256), old + 1000]
        if right in self._layout.heap:  # Pointers keep their alignment.
            return [right + 16, right - 16] if not gap else [right, right + 64, right - 64]
        if not right and not left and self._size(place) == self._image.target.word:
            made = (kind or POINTER) - (1 << 70)
            return [made, 1] if kind else [1, made, -1]
        right = (right + half) % (2 * half) - half if size >= 4 else right
        if not gap:
            return [0, 2] if right == 1 else [right + 1, right - 1, 0]
        return [right, right + (1 if gap > 0 else -1), 0, right - (1 if gap > 0 else -1), -1]
