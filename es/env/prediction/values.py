"""The values of one function: where each comes from, who uses it, and which need a register."""

import re
from collections import defaultdict
from typing import NamedTuple

from es.env.ir import CALLS, CASTS, BasicBlock, IrInstruction
from es.env.prediction.layout import Types

_FREE_CASTS = frozenset({"trunc", "bitcast", "ptrtoint", "inttoptr", "freeze"})
_INTRINSIC = re.compile(r"@llvm\.((?:[us](?:mul|add|sub)\.)?[a-z]+)")
_NO_CODE = frozenset({"lifetime", "experimental", "assume", "dbg", "invariant", "expect", "is"})
BLOCK_OPERATIONS = frozenset({"memcpy", "memmove", "memset"})
_LONGEST_INLINE_COPY = 64
_GEP_FLAGS = re.compile(r"(?:(?:inbounds|nuw|nusw) )*")
_ORDERING = re.compile(
    r" (?:syncscope~ )?(?:unordered|monotonic|acquire|release|acq_rel|seq_cst).*"
)
_TYPE = re.compile(r"(?<![\w%@.])(?:i\d+|ptr|float|double|void)\b|<\d+ x")
_KINDS = {"ptr": "wide", "i64": "wide", "i1": "i8"}


class ValueOperation(NamedTuple):
    """An instruction that may become code, with its operands reduced to their values."""

    instruction: IrInstruction
    name: str  # The opcode, or for an intrinsic its own name.
    values: list[str]
    type: str  # The first that it names: wide, i32, i16, i8, float, double or vector.
    block: int

    @property
    def result(self) -> str:
        return self.instruction.result

    @property
    def is_call(self) -> bool:
        """Whether it becomes a call. A short copy or fill becomes moves."""
        if self.name in BLOCK_OPERATIONS:
            return not (self.values[2].isdecimal() and int(self.values[2]) <= _LONGEST_INLINE_COPY)
        return self.name in CALLS


class ValueAddress(NamedTuple):
    """A pointer as one machine operand can spell it."""

    base: str
    offset: int = 0
    indices: tuple[str, ...] = ()


class FunctionValues:
    """The operations of a function, by block."""

    def __init__(self, function: list[BasicBlock], types: Types) -> None:
        self.function, self._types = function, types
        self.blocks = [
            [each for i in block.instructions if (each := _operation(i, number))]
            for number, block in enumerate(function)
        ]
        self.sources = {each.result: each for block in self.blocks for each in block if each.result}
        self.users: dict[str, list[ValueOperation]] = defaultdict(list)
        for each in (each for block in self.blocks for each in block):
            for value in each.values:
                self.users[value].append(each)
        self._addresses: dict[str, ValueAddress] = {}
        self.frame_bytes = 0
        self.slots: dict[str, int] = {}  # The size of each variable on the stack.
        for name, each in self.sources.items():
            if each.name == "alloca":
                self.slots[name] = types.layout(each.instruction.text).size
                self.frame_bytes += self.slots[name]

    def address(self, value: str) -> ValueAddress:
        if value not in self._addresses:
            self._addresses[value] = ValueAddress(value)  # Unreachable code may refer to itself.
            source = self.sources.get(value)
            if source and source.name == "getelementptr":
                self._addresses[value] = self._stepped(source)
        return self._addresses[value]

    def _stepped(self, step: ValueOperation) -> ValueAddress:
        base, *indices = step.values
        start, variable = self.address(base), tuple(i for i in indices if i.startswith("%"))
        if start.indices and variable:
            start = ValueAddress(base)
        layout = self._types.layout(_GEP_FLAGS.sub("", step.instruction.text, count=1))
        offset = layout.offset([int(i) if is_integer(i) else 0 for i in indices])
        return ValueAddress(start.base, start.offset + offset, start.indices + variable)

    def registers(self, value: str, depth: int = 0) -> tuple[str, ...]:
        """The values that must be in registers for this one to be used."""
        source = self.sources.get(value)
        if not value.startswith("%") or value in self.slots:
            return ()
        if source is None or depth > 8:
            return (value,)
        if source.name == "getelementptr" and self.is_only_address(source):
            base, _, indices = self.address(value)
            return tuple(r for each in (base, *indices) for r in self.registers(each, depth + 1))
        if source.name in _FREE_CASTS:
            return self.registers(source.values[0], depth + 1)
        return (value,)

    def is_only_address(self, step: ValueOperation) -> bool:
        """Whether all users of a `getelementptr` can take it in, so that it needs no code."""
        return all(
            user.name in ("load", "getelementptr")
            or (user.name == "store" and user.values[0] != step.result)
            or (user.name in BLOCK_OPERATIONS and not user.is_call)
            for user in self.users[step.result]
        )

    def is_tail_call(self, call: ValueOperation) -> bool:
        """Whether the call can become a jump."""
        block = self.blocks[call.block]
        return call.instruction.is_tail_call and block[-1].name == "ret" and block[-2] is call

    def only_user(self, operation: ValueOperation) -> ValueOperation | None:
        """The one user of a result, if that is in the same block."""
        users = self.users[operation.result] if operation.result else []
        return users[0] if len(users) == 1 and users[0].block == operation.block else None


def is_integer(value: str) -> bool:
    return value.removeprefix("-").isdecimal()


def _operation(instruction: IrInstruction, block: int) -> ValueOperation | None:
    name, text = instruction.opcode, instruction.text
    operands = [_ORDERING.sub("", each) for each in instruction.operands()]
    if name in CALLS:
        callee = instruction.call_parts()[0]
        if intrinsic := _INTRINSIC.search(callee):
            name = intrinsic[1]
        elif (last := callee.rpartition(" ")[2]).startswith("%"):
            operands.append(last)
    elif name in CASTS:
        operands = [operands[0].rpartition(" to ")[0]]
    elif name in ("br", "switch"):
        operands = operands[:1] if len(operands) > 1 else []
    elif name in ("alloca", "landingpad"):
        operands = []
    elif name in ("load", "getelementptr", "va_arg"):
        operands = operands[1:]
    if name in _NO_CODE:
        return None
    values = [
        "@" if "getelementptr" in each and each.endswith("~") else each.rpartition(" ")[2]
        for each in operands
        if not each.startswith("align ")
    ]
    kind = found[0] if (found := _TYPE.search(text)) else "void"
    kind = "vector" if kind.startswith("<") else _KINDS.get(kind, kind)
    return ValueOperation(instruction, name, values, kind, block)
