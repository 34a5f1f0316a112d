"""Following one function's paths, to learn how deep its stack is at each call."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from es.binaries.code.decoder import Decoder
from es.binaries.code.instruction import STACK_POINTER, Assignment, Flow, Instruction, Trait

INDIRECT = "*"  # The callee of a call through a pointer.
_ENTRY = 1 << 80  # The stack pointer on entry. No other value comes near it.
_LARGEST_FRAME = 1 << 31

_RESULTS = dict.fromkeys(("r0", "r1", "x0", "x1", "a0", "a1", "ax", "dx"))  # On any processor.

Value = int | str | None  # A number, the name of an import, or unknown.
Registers = dict[str, Value]


class Call(NamedTuple):
    """A call of an address, of an import by name, or of `INDIRECT`."""

    callee: int | str
    depth: int  # The caller's bytes of stack meanwhile. A tail call has none.


@dataclass
class Body:
    """What a function does. Code that was outlined from it counts as its own."""

    frame: int = 0
    calls: list[Call] = field(default_factory=list)
    traits: Counter[Trait] = field(default_factory=Counter)
    constants: set[int] = field(default_factory=set)  # Some are addresses.
    leaves_on_stack: int = 0  # An outlined piece may hold part of a prologue.
    registers: Registers = field(default_factory=dict)  # Those that such a piece sets.
    starts_with_landing_pad: bool = False


class Walk:
    """One pass over the code between two addresses. Each instruction is looked at once.

    `piece_at` gives the body at an address if that is no function of its own, but outlined code.
    """

    def __init__(
        self, decoder: Decoder, start: int, end: int, piece_at: Callable[[int], Body | None]
    ) -> None:
        self._decoder, self._start, self._end, self._piece_at = decoder, start, end, piece_at
        self._unseen = {at: (after, each) for at, after, each in decoder.instructions(start, end)}
        self._waiting: deque[tuple[int, Registers]] = deque()
        self._unresolved_jumps: list[Registers] = []
        self._body = Body()

    def body(self) -> Body:
        body = self._body
        if first := self._unseen.get(self._start):
            body.starts_with_landing_pad = Trait.LANDING_PAD in first[1].traits
        self._follow(self._start, {STACK_POINTER: _ENTRY})
        # Only a table or the unwinder leads to the rest.
        rest = [at for at, (_, each) in self._unseen.items() if not each.is_padding]
        tables = self._unresolved_jumps[:] if rest else []
        inside = min((_stack(each) for each in tables), default=_ENTRY - body.frame)
        for at in rest:
            self._follow(at, {STACK_POINTER: inside})
        if tables and inside < _ENTRY:
            tables = [each for each in self._unresolved_jumps if _stack(each) < _ENTRY]
        body.traits[Trait.CONDITIONAL_BRANCH] += len(tables)
        if len(tables) < len(self._unresolved_jumps) and (not tables or inside < _ENTRY):
            body.calls.append(Call(INDIRECT, 0))
        return body

    def _follow(self, start: int, registers: Registers) -> None:
        self._waiting.append((start, registers))
        while self._waiting:
            at, registers = self._waiting.popleft()
            while at in self._unseen:
                at, instruction = self._unseen.pop(at)
                if not self._step(instruction, at, registers):
                    break

    def _step(self, instruction: Instruction, after: int, registers: Registers) -> bool:
        """Returns whether the next instruction follows at once."""
        body, flow = self._body, instruction.flow
        if instruction.is_conditional:
            body.traits[Trait.CONDITIONAL_BRANCH] += 1
            self._waiting.appendleft((after, dict(registers)))
        for trait in instruction.traits:
            body.traits[trait] += 1
        if (named := instruction.relative_address) is not None and not self._holds(named):
            body.traits[Trait.RELATIVE_REFERENCE] += 1
        for assignment in instruction.assignments:
            value = self._assign(assignment, registers)
            if flow is Flow.NEXT and isinstance(value, int) and abs(value) < _ENTRY >> 8:
                body.constants.add(value & self._decoder.address_mask)
        if flow is Flow.RETURN:
            body.leaves_on_stack = _ENTRY - _stack(registers)
            body.registers = {
                register: None if isinstance(value, int) and value > _ENTRY >> 1 else value
                for register, value in registers.items()
                if register != STACK_POINTER
            }
        elif flow in (Flow.CALL, Flow.JUMP):
            self._transfer(instruction, after, registers)
        return flow is Flow.NEXT

    def _assign(self, assignment: Assignment, registers: Registers) -> Value:
        register, value = assignment.register, self._value(assignment, registers)
        if register != STACK_POINTER:
            registers[register] = value
        # A size that only the run decides is the same in every build, and is left out.
        elif isinstance(value, int) and abs(value - _ENTRY) < _LARGEST_FRAME:
            registers[register] = value
            self._body.frame = max(self._body.frame, _ENTRY - value)
        return value

    def _value(self, assignment: Assignment, registers: Registers) -> Value:
        _, base, amount, other, scale, loads = assignment
        if base is None:
            return None
        first, second = registers.get(base) if base else 0, registers.get(other) if other else 0
        if isinstance(first, int) and isinstance(second, int):
            value = first + amount + scale * second
            if not loads:
                return value
            is_address = abs(value) < _ENTRY >> 8
            return self._decoder.load(value & self._decoder.address_mask) if is_address else None
        return first if not (amount or other or loads) else None

    def _transfer(self, instruction: Instruction, after: int, registers: Registers) -> None:
        body, decoder, is_call = self._body, self._decoder, instruction.flow is Flow.CALL
        target = instruction.target
        callee = registers.get(target) if isinstance(target, str) else target
        if isinstance(callee, int):
            callee &= decoder.address_mask - decoder.is_arm
            # Thumb makes a far jump with the instruction of a call.
            if self._holds(callee) and not (is_call and callee == self._start):
                self._waiting.appendleft((callee, registers))
                return
            body.traits[Trait.RELATIVE_REFERENCE] += callee != self._start
        depth = _ENTRY - _stack(registers) + decoder.return_address_bytes * is_call
        piece = self._piece_at(callee) if isinstance(callee, int) else None
        if piece:
            self._take_in(piece, depth, is_call, registers)
        elif callee is None and not is_call:
            self._unresolved_jumps.append(registers)
        else:
            body.calls.append(Call(INDIRECT if callee is None else callee, max(depth, 0) * is_call))
        if is_call:
            # The callee may not return. What follows is then better reached by a branch.
            has_results = not piece or piece.calls
            self._waiting.append((after, registers | _RESULTS if has_results else registers))

    def _take_in(self, piece: Body, depth: int, is_call: bool, registers: Registers) -> None:
        body = self._body
        body.frame = max(body.frame, depth + piece.frame)
        ends_here = not is_call and depth + piece.leaves_on_stack <= 0
        body.calls += [
            Call(callee, 0 if ends_here and not inner else max(depth + inner, 0))
            for callee, inner in piece.calls
        ]
        body.traits += piece.traits
        body.constants |= piece.constants
        registers |= piece.registers
        registers[STACK_POINTER] = _stack(registers) - piece.leaves_on_stack

    def _holds(self, address: int) -> bool:
        return self._start <= address < self._end


def _stack(registers: Registers) -> int:
    return int(registers[STACK_POINTER] or 0)
