"""What the walk through a function needs to know of one instruction, on any processor."""

import enum
from collections.abc import Callable
from typing import NamedTuple

STACK_POINTER = "sp"
NOWHERE = "_"  # Stands for memory or flags, where only the value itself is of interest.


class Flow(enum.Enum):
    """Where execution goes after an instruction."""

    NEXT = enum.auto()
    CALL = enum.auto()
    JUMP = enum.auto()
    RETURN = enum.auto()
    STOP = enum.auto()


class Trait(enum.Enum):
    """Something that a function does, and that a rule may ask it to go on doing."""

    CONDITIONAL_BRANCH = "conditional branch"
    LANDING_PAD = "landing pad"
    SIGNED_RETURN = "signed return address"
    SHADOW_STACK = "shadow stack"
    BARE_RETURN = "return without a thunk"
    BARE_INDIRECT_BRANCH = "indirect branch without a thunk"
    SPECULATION_BARRIER = "speculation barrier"
    FLOAT_OPERATION = "floating-point operation"
    FUSED_OPERATION = "fused multiply-add"
    RELATIVE_REFERENCE = "relative reference outside itself"


class Assignment(NamedTuple):
    """`register = base + amount + scale * other`, or with `loads` the word at that address.

    An empty name counts as zero. A base of None makes the register's value unknown.
    """

    register: str
    base: str | None = None
    amount: int = 0
    other: str = ""
    scale: int = 1
    loads: bool = False


class Instruction(NamedTuple):
    """One instruction. A call or a jump goes to an address, or to the value of a register."""

    flow: Flow = Flow.NEXT
    target: int | str = NOWHERE
    is_conditional: bool = False
    assignments: tuple[Assignment, ...] = ()
    relative_address: int | None = None  # What it names by its distance from this instruction.
    traits: tuple[Trait, ...] = ()
    is_padding: bool = False


# From an instruction's address, the address after it, its mnemonic and its operands.
Translator = Callable[[int, int, str, str], Instruction]


def moving_stack(amount: int) -> Assignment:
    return Assignment(STACK_POINTER, STACK_POINTER, amount)


def setting(*assignments: Assignment, relative_address: int | None = None) -> Instruction:
    return Instruction(assignments=assignments, relative_address=relative_address)


def number(operand: str) -> int | None:
    """The value of an immediate operand, or None for any other."""
    digits = operand.lstrip("#")
    return int(digits, 0) if digits.lstrip("-")[:1].isdigit() and "." not in digits else None


def signed(value: int, bits: int = 32) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
