"""What the callers of a function were seen to pass to it, in runs of their own inputs."""

from __future__ import annotations

from collections import defaultdict

from es.safety.execution.explorer import MAX_TRACED_BLOCKS
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import Input
from es.safety.execution.outcomes import OutcomeComparison
from es.safety.execution.pairs import FunctionPair, PairRunner
from es.safety.execution.records import Outcome

_FEW_VALUES = 4  # With more than this, an argument is taken to have no known range.
_CALL_SITES, _WITNESSES = 16, 4  # How many calls of a function are looked at, in how many runs.

_ByPlace = dict[tuple[int, ...], list[tuple[FunctionPair, Input]]]


class Witnesses:
    """For each function and each place that calls it, inputs that lead there."""

    def __init__(self, runner: PairRunner) -> None:
        self._runner, self._plain = runner, runner.plain
        self._witnesses: dict[ImageSymbol, _ByPlace] = defaultdict(lambda: defaultdict(list))

    def has_any(self, function: ImageSymbol) -> bool:
        return bool(self._witnesses[function])

    def note(self, pair: FunctionPair, used: Input, outcome: Outcome) -> None:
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

    def passed_to(self, function: ImageSymbol) -> dict[str, list[int]] | None:
        """What callers were seen to pass in each register, or None if the images disagree."""
        passed = defaultdict(list)
        for witnesses in list(self._witnesses[function].values())[:_CALL_SITES]:
            for caller, each in witnesses:
                stubs = each.stubs | self._runner.library | {function.name}
                runs = self._runner.run_both(caller, each.values, stubs, MAX_TRACED_BLOCKS)
                ours, theirs = (
                    [event for event in run.outcome.events if event.callee == function.name]
                    for run in runs
                )
                comparison = OutcomeComparison(self._runner.pairing, *runs, None)
                if ours and theirs and comparison.in_arguments(ours[0], theirs[0], ours[0]):
                    return None
                for event in ours:
                    for register, size in event.sizes.items():
                        passed[register].append(event.values[register] & (1 << 8 * size) - 1)
        return passed

    def like(self, value: int, seen: list[int], position: int) -> int:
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
