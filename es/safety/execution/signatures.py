"""Which registers each function takes, overwrites and returns, inferred from the code.

A set of registers is an integer with four bits for each register. They stand for its lowest byte
and for what two, four and eight bytes add to that.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from es.safety.execution.endings import never_returning
from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.instructions import Control, Operation, PlacedOperation
from es.safety.execution.targets import FLAGS

_BITS = {1: 0b1, 2: 0b11, 4: 0b111, 8: 0b1111}
_SIZES = (0, 1, 2, 4, 8)
_ENDS_PATH = (Control.JUMP, Control.RETURN, Control.TRAP)


class _Effect(NamedTuple):
    reads: int
    bases: int
    kills: int
    result: int | None  # Where the bits of the result lie, if it is computed byte by byte.


class Signatures:
    """The liveness of registers over a whole image. In doubt, a register counts as unread."""

    def __init__(self, image: LoadedImage) -> None:
        self._image, target = image, image.target
        self._shifts = {name: 4 * n for n, name in enumerate((*target.ids, FLAGS))}
        self._every_register = sum(1 << shift for shift in self._shifts.values())
        self._scratch = self._whole((*target.scratch, FLAGS))
        self._results = self._whole(target.results)
        self._effects: dict[int, _Effect] = {}
        self._named = functools.cache(self._name)
        self.never_returning = never_returning(image)
        self.callees = {function: self._callees(function) for function in image.functions}
        self.callers: dict[ImageSymbol, list[ImageSymbol]] = {
            function: [] for function in image.functions
        }
        for function, callees in self.callees.items():
            for callee in callees:
                self.callers[callee].append(function)
        self._overwritten = self._find_overwritten()
        self._taken = dict.fromkeys(image.functions, 0)
        self._used = dict.fromkeys(image.functions, 0)
        # On x86 a result that no caller is known to read may be a `bool`, which is one byte.
        # That limits what is compared of a result, but an argument may need all of its bytes.
        self._least_wanted = {self._shifts["rax"]: 0b1} if target.family == "x86" else {}
        self._cases = {function: _cases(function.instructions) for function in image.functions}
        # Where a function has several tables, nothing shows which jump leads to which case.
        unsure = {f: self._cases.pop(f) for f in image.functions if _table_jumps(f) > 1}
        self._solve(image.functions)
        self._surely_used = dict(self._used)
        self._cases |= unsure
        again, self._least_wanted = image.functions if self._least_wanted else unsure, {}
        self._solve(again)

    def arguments(self, function: ImageSymbol) -> dict[str, int]:
        """The registers that the function may read before it writes them, with their bytes."""
        target = self._image.target
        return self._named(self._taken[function], (*target.arguments, *target.other_arguments))

    def used_results(self, function: ImageSymbol) -> dict[str, int]:
        """The registers that some caller reads after the call, with their bytes."""
        return self._named(self._surely_used[function], self._image.target.results)

    def overwritten(self, function: ImageSymbol) -> tuple[str, ...]:
        return tuple(self._named(self._overwritten[function], self._image.target.scratch))

    def result_bytes(self, function: ImageSymbol) -> int:
        """The bytes that the function puts in the result register only to return them, if any."""
        code, register = function.instructions, self._image.target.results[0]
        places = {each.address: index for index, each in enumerate(code)}
        sizes = []
        for index, instruction in enumerate(code):
            if register in instruction.operation.writes:
                path = _straight_path(code, places, index)
                if path[-1].operation.flow is Control.RETURN:
                    sizes.append(unread_writes(path[:-1]).get(register))
        size = min(filter(None, sizes), default=0)
        # On x86 a wide write may set a `bool`, whose other bytes are then free.
        return min(size, 1 if self._image.target.family == "x86" else 4) if size < 8 else 4

    def returns_in(self, function: ImageSymbol, register: str) -> bool:
        """Tells whether the function sets the register and then returns, without reading it."""
        code = function.instructions
        places = {each.address: index for index, each in enumerate(code)}
        paths = (
            _straight_path(code, places, index)
            for index, each in enumerate(code)
            if register in each.operation.writes and not each.operation.stacks
        )
        return any(
            path[-1].operation.flow is Control.RETURN
            and all(register not in (*e.operation.reads, *e.operation.bases) for e in path[1:])
            for path in paths
        )

    def packs_result(self, function: ImageSymbol) -> bool:
        """Tells whether the result seems to be a structure, which may have undefined bytes."""
        target = self._image.target
        if target.word == 8 and target.results[1] in self.used_results(function):
            return True
        return function.name.startswith("_Z") and any(
            target.results[0] in each.operation.writes and re.match(r"(?:c\.)?(?:or|bf)", each.text)
            for each in function.instructions
        )

    def _whole(self, names: Iterable[str]) -> int:
        return sum(0b1111 << self._shifts[name] for name in set(names))

    def _name(self, registers: int, names: tuple[str, ...]) -> dict[str, int]:
        sizes = {n: _SIZES[(registers >> self._shifts[n] & 0b1111).bit_length()] for n in names}
        return {name: min(size, self._image.target.word) for name, size in sizes.items() if size}

    def _callee(self, function: ImageSymbol, instruction: PlacedOperation) -> ImageSymbol | None:
        destination = instruction.destination
        if destination is None:
            return None
        inside = function.start <= destination < function.end
        if inside and instruction.operation.flow is not Control.CALL:
            return None
        return self._image.functions.by_start.get(destination)

    def _callees(self, function: ImageSymbol) -> list[ImageSymbol]:
        found = (self._callee(function, each) for each in function.instructions)
        return list(dict.fromkeys(callee for callee in found if callee))

    def _effect(self, operation: Operation) -> _Effect:
        # The image keeps every operation alive, so that its identity is a safe key.
        if (effect := self._effects.get(id(operation))) is None:
            # A push that only makes room on the stack names any register.
            reads = {} if operation.stacks else operation.reads
            written = [name for name in operation.writes if name != FLAGS]
            effect = self._effects[id(operation)] = _Effect(
                sum(_BITS[size] << self._shifts[name] for name, size in reads.items()),
                self._whole(operation.bases),
                self._whole(operation.writes),
                self._shifts[written[0]] if operation.bytewise and written else None,
            )
        return effect

    def _find_overwritten(self) -> dict[ImageSymbol, int]:
        overwritten = dict.fromkeys(self._image.functions, 0)
        for function in self._image.functions:
            for each in function.instructions:
                overwritten[function] |= self._effect(each.operation).kills & self._scratch
                if each.operation.flow in (Control.CALL, Control.JUMP, Control.BRANCH):
                    inside = function.start <= (each.destination or -1) < function.end
                    if not inside and not self._callee(function, each):
                        overwritten[function] = self._scratch
        waiting = list(overwritten)
        while waiting:
            callee = waiting.pop()
            for caller in self.callers[callee]:
                if overwritten[callee] & ~overwritten[caller]:
                    overwritten[caller] |= overwritten[callee]
                    waiting.append(caller)
        return overwritten

    def _solve(self, functions: Iterable[ImageSymbol]) -> None:
        waiting = deque(sorted(functions, key=lambda function: len(self.callees[function])))
        queued = set(waiting)
        while waiting:
            function = waiting.popleft()
            queued.remove(function)
            used = [self._used[callee] for callee in self.callees[function]]
            taken = self._taken_by(function)
            affected = [
                callee
                for callee, before in zip(self.callees[function], used, strict=True)
                if self._used[callee] != before
            ]
            if taken & ~self._taken[function]:
                self._taken[function] |= taken
                affected += self.callers[function]
            fresh = [each for each in dict.fromkeys(affected) if each not in queued]
            waiting += fresh
            queued.update(fresh)

    def _taken_by(self, function: ImageSymbol) -> int:
        """A further result that the function never sets itself is not taken just to be returned.

        Callers seem to read such registers now and then, and that would spread to all functions.
        """
        used, further = self._used[function], self._image.target.results[1:]
        live = self._live_at_entry(function, used)
        doubtful = self._named(live & used, further)
        if unset := self._whole(name for name in doubtful if not self.returns_in(function, name)):
            live &= ~unset | self._live_at_entry(function, used & ~unset)
        return live & self._scratch & ~self._variadic(function)

    def _variadic(self, function: ImageSymbol) -> int:
        """The registers that a function with `...` spills, whether or not they hold arguments."""
        target, spilled, written = self._image.target, set[str](), set[str]()
        for instruction in function.instructions[:24]:
            operation = instruction.operation
            if operation.bases and not operation.writes:
                spilled |= operation.reads.keys() - written
            written.update(operation.writes)
        if not spilled.issuperset(target.arguments[-2:]):
            return 0
        return self._whole(spilled | ({"rax"} if target.family == "x86" else set()))

    def _live_at_entry(self, function: ImageSymbol, used: int) -> int:
        code = function.instructions
        live = dict.fromkeys((each.address for each in code), 0)
        cases = self._cases.get(function, ())
        backwards = [(each, self._effect(each.operation)) for each in reversed(code)]
        # Only these are read before they are worked out, so only a change there needs another turn.
        looped_to = {e.destination for e in code if (e.destination or e.address + 1) <= e.address}
        looped_to.update(cases)
        for _ in range(3):  # Enough for all but deeply nested loops.
            after, changed = 0, False
            for instruction, (reads, bases, kills, result) in backwards:
                address, _, _, operation, _ = instruction
                if operation.flow is not Control.NEXT:
                    after = self._live_across(function, instruction, after, used, live, cases)
                if result is not None:
                    wanted = after >> result & 0b1111 or self._least_wanted.get(result, 0b1111)
                    reads &= wanted * self._every_register
                after = after & ~kills | reads | bases
                if after & ~live[address]:
                    live[address] |= after
                    changed |= address in looped_to
            if not changed:
                break
        return live.get(function.start, 0)

    def _live_across(
        self,
        function: ImageSymbol,
        instruction: PlacedOperation,
        following: int,
        used: int,
        live: Mapping[int, int],
        cases: Sequence[int],
    ) -> int:
        flow = instruction.operation.flow
        continues = flow is Control.BRANCH or instruction.operation.conditional
        callee = self._callee(function, instruction)
        after = following if flow is Control.CALL else used
        if callee and callee in self.never_returning:
            before = self._taken[callee]
        elif callee:
            self._used[callee] |= after & self._results & self._overwritten[callee]
            before = after & ~self._overwritten[callee] | self._taken[callee]
        elif flow is Control.CALL:
            before = after & ~self._scratch
        elif flow is Control.RETURN:
            before = after
        elif flow is Control.JUMP and instruction.destination is None:
            before = 0
            for case in cases:
                before |= live[case]
        else:
            before = live.get(instruction.destination or -1, 0)
        return before | following if continues else before


def _table_jumps(function: ImageSymbol) -> int:
    jumps = (each for each in function.instructions if each.operation.flow is Control.JUMP)
    return sum(each.destination is None for each in jumps)


def _cases(code: Sequence[PlacedOperation]) -> list[int]:
    """The addresses that nothing but a jump through a table can lead to."""
    reached = {each.destination for each in code}
    return [
        second.address
        for first, second in itertools.pairwise(code)
        if first.operation.flow in _ENDS_PATH and second.address not in reached
    ]


def _straight_path(
    code: Sequence[PlacedOperation], places: Mapping[int, int], index: int
) -> list[PlacedOperation]:
    """The instructions that surely run from this one on, up to a call, branch or return."""
    path: list[PlacedOperation] = []
    while index < len(code) and len(path) < 24:
        path.append(code[index])
        flow, destination = code[index].operation.flow, code[index].destination
        if flow is Control.JUMP and destination is not None and destination in places:
            index = places[destination]
        elif flow is Control.NEXT:
            index += 1
        else:
            break
    return path


def unread_writes(path: Sequence[PlacedOperation]) -> dict[str, int]:
    """The registers that a straight path sets and does not read, with the bytes set.

    A compiler leaves no dead code, so these are the arguments or results of what ends the path.
    """
    found: dict[str, int] = {}
    touched: set[str] = set()
    wants_flags = False
    for index in reversed(range(len(path))):
        operation = path[index].operation
        written = [name for name in operation.writes if name != FLAGS]
        # A pop may only free stack, unless it takes a constant that was just pushed.
        frees = operation.stacks and not (index and re.match(r"push -?\d", path[index - 1].text))
        for_flags = wants_flags and FLAGS in operation.writes
        if len(written) == 1 and written[0] not in touched and not frees and not for_flags:
            found[written[0]] = operation.writes[written[0]]
        touched.update(written, operation.reads, operation.bases)
        wants_flags = FLAGS in operation.reads or (wants_flags and FLAGS not in operation.writes)
    return found
