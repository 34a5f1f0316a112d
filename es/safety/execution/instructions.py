"""What an instruction reads, writes and does to the flow of control, from Capstone's text.

The emulator decides what code computes. These facts only guide the search for inputs and the
inference of signatures, so a rare instruction may be described roughly.
"""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import capstone

from es.safety.execution.targets import FLAGS, Target

LOADED = "loaded"  # The operand of a comparison that comes from memory.
Operand = str | int


class Control(enum.Enum):
    """Where execution goes after an instruction."""

    NEXT = enum.auto()
    BRANCH = enum.auto()  # It jumps under a condition.
    JUMP = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    TRAP = enum.auto()  # It stops the program, or asks the system or a debugger for something.
    UNKNOWN = enum.auto()


class Condition(NamedTuple):
    """Two operands that an instruction compares."""

    left: Operand
    right: Operand
    size: int
    tests_bits: bool = False  # The operands are joined with "and", and not subtracted.
    joined: bool = False  # Its result may be tested only after it is joined with others.


class Division(NamedTuple):
    """An instruction that can divide. A product does so if one factor is a modular inverse."""

    way: str  # "divide", "multiply" or "shift".
    left: Operand
    right: Operand
    size: int


@dataclass(slots=True)
class Operation:
    """An instruction apart from its place. `reads` and `writes` give the bytes of each register."""

    flow: Control = Control.NEXT
    reads: dict[str, int] = field(default_factory=dict)
    writes: dict[str, int] = field(default_factory=dict)
    bases: tuple[str, ...] = ()  # The registers that make up the address of an access.
    offset: int = 0  # The constant in that address.
    destination: int | None = None  # For a jump or call. It is relative on RISC-V.
    comparison: Condition | None = None
    division: Division | None = None
    conditional: bool = False  # It is in a Thumb IT block.
    bytewise: bool = (
        False  # The low bytes of its result depend only on the low bytes that it reads.
    )
    stacks: bool = False  # It pushes or pops.
    padding: bool = False


class PlacedOperation(NamedTuple):
    """One instruction of the image: its address, and the operation that it performs."""

    address: int
    size: int
    text: str
    operation: Operation
    destination: int | None


_NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"
_CONDITIONS = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"


def _matches(pattern: str, mnemonic: str) -> bool:
    return re.fullmatch(pattern, mnemonic) is not None


def _registers(target: Target, text: str) -> dict[str, int]:
    return dict(part for word in re.findall(r"\w+", text) for part in target.aliases.get(word, ()))


def _number(text: str) -> int | None:
    found = re.fullmatch(f"#?({_NUMBER})", text)
    return int(found[1], 0) if found else None


def _operand(target: Target, text: str) -> Operand:
    if "[" in text:
        return LOADED
    return next(iter(_registers(target, text)), _number(text) or 0)


def _narrow(operation: Operation, size: int) -> None:
    operation.reads = {name: min(size, read) for name, read in operation.reads.items()}


def _narrow_to_mask(operation: Operation, mask: int | None) -> None:
    if mask is not None and 0 <= mask <= 0xFFFF:
        _narrow(operation, 1 if mask <= 0xFF else 2)


def _x86_flow(mnemonic: str) -> Control:
    if _matches(r"ud[012]|int[13o]?|hlt|sys\w+|rdtscp?|rdrand|rdseed|in|out", mnemonic):
        return Control.TRAP
    named = {"call": Control.CALL, "jmp": Control.JUMP, "ret": Control.RETURN}
    return named.get(mnemonic, Control.BRANCH if mnemonic[0] == "j" else Control.NEXT)


_X86_IMPLICIT = {  # What an instruction reads and writes beyond its operands.
    r"i?div": ("eax edx", "rax rdx"),
    r"mul": ("eax", "rax rdx"),
    r"cdq|cqo|cwd": ("eax", "rdx"),
    r"cdqe|cwde": ("eax", "rax"),
    r"(?:stos|movs)[bwq]": ("ecx", ""),
    r"leave": ("", "rbp"),
}
_X86_SIZES = {"byte": 1, "word": 2, "dword": 4}


def _x86(target: Target, mnemonic: str, text: str) -> Operation:
    mnemonic = mnemonic.split()[-1]
    operands = text.split(", ") if text else []
    operation = Operation(_x86_flow(mnemonic), stacks=mnemonic in ("push", "pop"))
    if mnemonic in ("nop", "int3"):
        operation.padding = True
        return operation
    values = [{} if "[" in each else _registers(target, each) for each in operands]
    memory = re.search(r"\[(.*?)\]", text)
    if memory and mnemonic == "lea":
        values[1] = _registers(target, memory[1])
    elif memory:
        operation.bases = tuple(_registers(target, memory[1]))
    if memory and (offset := re.search(r"(?:^|([-+]) )(0x[0-9a-f]+|\d+)$", memory[1])):
        operation.offset = int((offset[1] or "") + offset[2], 0)
    if operation.flow is not Control.NEXT:
        operation.destination = _number(text) if operation.flow is not Control.RETURN else None
        operation.reads = {FLAGS: 1} if operation.flow is Control.BRANCH else dict(*values[:1])
        return operation
    _x86_data(target, operation, mnemonic, operands, values)
    _x86_flags(target, operation, mnemonic, operands)
    return operation


def _x86_data(
    target: Target, operation: Operation, mnemonic: str, operands: list[str], values: list[dict]
) -> None:
    wide_product = mnemonic == "imul" and len(operands) == 1
    only_reads = wide_product or _matches(r"cmp|test|push|bt|u?comis.|i?div|mul", mnemonic)
    overwrites = _matches(r"mov.*|lea|pop|set.*|cvt.*|bs[fr]|.*cnt|pshuf[dlh].*|sqrt.*", mnemonic)
    overwrites |= mnemonic == "imul" and len(operands) == 3
    constant = (mnemonic, *operands[1:]) in (("and", "0"), ("or", "-1"), ("or", hex(target.mask)))
    constant |= (mnemonic, *operands[1:]) == ("or", "0xffffffff")
    constant |= len(set(operands)) == 1 and _matches(r"p?xor.*|sub|sbb|pcmpeq.", mnemonic)
    for value in [] if constant else values[int(overwrites) :]:
        operation.reads |= value
    for value in [] if only_reads else values[: 2 if mnemonic == "xchg" else 1]:
        operation.writes |= value
    for pattern, (reads, writes) in _X86_IMPLICIT.items():
        if _matches(pattern, "mul" if wide_product else mnemonic):
            operation.reads = _registers(target, reads) | operation.reads
            operation.writes |= _registers(target, writes)
    operation.bytewise = _matches(
        r"mov|movap.|lea|and|x?or|add|sub|not|neg|inc|dec|cmov.*", mnemonic
    )
    if _matches(r".*ss|cvtt?ss2..|movd", mnemonic) and mnemonic != "cvtsd2ss":
        _narrow(operation, 4)
    if mnemonic in ("and", "test"):
        _narrow_to_mask(operation, _number(operands[1]))


def _x86_flags(target: Target, operation: Operation, mnemonic: str, operands: list[str]) -> None:
    if _matches(r"set.*|cmov.*|adc|sbb", mnemonic):
        operation.reads[FLAGS] = 1
    if not _matches(r"cmp|test|bt|u?comis.|ad[dc]|s[ub]b|and|x?or|inc|dec|neg|s[ah][lr]", mnemonic):
        return
    operation.writes[FLAGS] = 1
    left, right = _operand(target, operands[0]), _operand(target, operands[-1])
    sizes = _registers(target, operands[0]).values()
    size = _X86_SIZES.get(operands[0].split()[0], 8) if left == LOADED else max(sizes, default=8)
    if mnemonic == "bt" and isinstance(right, int):
        operation.comparison = Condition(left, 1 << right, size, tests_bits=True)
    elif mnemonic in ("test", "and") and left != right:
        operation.comparison = Condition(left, right, size, tests_bits=True)
    elif mnemonic == "add" and isinstance(right, int):
        operation.comparison = Condition(left, -right, size)
    elif _matches(r"cmp|sub|xor|u?comis.", mnemonic):
        operation.comparison = Condition(left, right, size)
    else:
        operation.comparison = Condition(left, {"dec": 1, "inc": -1}.get(mnemonic, 0), size)


def _arm_flow(mnemonic: str, text: str) -> Control:
    if _matches(r"svc|bkpt|udf|brk|hlt|trap|hvc|smc|wf[ie]", mnemonic) or "cnt" in text:
        return Control.TRAP
    if _matches(rf"b\.?(?:{_CONDITIONS})|[ct]bn?z", mnemonic):
        return Control.BRANCH
    if mnemonic in ("bl", "blx", "blr"):
        return Control.CALL
    from_stack = (mnemonic == "pop" or "sp" in text) and re.search(r"^pc,|pc\}", text)
    if mnemonic.startswith("ret") or from_stack or (mnemonic, text) == ("bx", "lr"):
        return Control.RETURN
    jumps = mnemonic in ("b", "bx", "br", "tbb", "tbh") or text.startswith("pc,")
    return Control.JUMP if jumps else Control.NEXT


_ARM_ONLY_READS = r"v?st(?!l?xr|rex).*|v?push|f?c?cm[pn]e?|vcmpe?|tst|teq|msr|vmsr|prfm|pld"
_ARM_TWO_RESULTS = r"ldrd|ldn?p.*|[us]mull|[us]mlal|umaal"
_ARM_KEEPS_PART = r"mov[tk]|bf.*|[us]mlal|umaal|v[fn]*m[al][as]|ins"
_ARM_TWO_OPERANDS = r"(?:add|adc|sub|sbc|and|orr|eor|bic|lsl|lsr|asr|ror|mul)s?"
_ARM_SETS_FLAGS = (
    r"(?:add|adc|sub|sbc|rsb|and|or[rn]|eor|bic|ls[lr]|asr|ror|mul|mov|mvn|neg)s"
    r"|f?c?cm[pn]e?|vcmpe?|tst|teq"
)


def _arm(target: Target, mnemonic: str, text: str) -> Operation:
    """Describes Thumb and AArch64, whose assembly languages are much alike."""
    operation = Operation(_arm_flow(mnemonic, text), padding=mnemonic == "nop")
    operation.stacks = _matches(r"v?push|v?pop", mnemonic)
    before, bracket, address = text.partition("[")
    if _matches(r"v?(?:ld|st)m.*", mnemonic):
        address, _, before = text.partition(",")
    elif bracket and before and not before.endswith(", "):
        before, address = text, ""  # The bracket picks a lane of a vector.
    operation.bases = tuple(name for name in _registers(target, address) if name != "pc")
    offset = re.search(rf"^\w+, #({_NUMBER})\]", address)
    operation.offset = int(offset[1], 0) if offset else 0
    operands = [each for each in before.strip(" ,").split(", ") if each]
    if operation.flow is Control.NEXT or mnemonic == "pop":
        _arm_data(target, operation, mnemonic, operands)
        _arm_flags(target, operation, mnemonic, operands)
    elif operands:
        _arm_jump(target, operation, mnemonic, operands)
    operation.reads.pop("pc", None)
    operation.writes.pop("pc", None)
    return operation


def _arm_jump(target: Target, operation: Operation, mnemonic: str, operands: list[str]) -> None:
    operation.reads = _registers(target, " ".join(operands))
    if operation.flow not in (Control.RETURN, Control.TRAP):
        operation.destination = _number(operands[-1])
    if operation.flow is not Control.BRANCH:
        return
    left, size = _operand(target, operands[0]), max(operation.reads.values(), default=4)
    if mnemonic.startswith("cb"):
        operation.comparison = Condition(left, 0, size)
    elif mnemonic.startswith("tb"):
        bit = 1 << (_number(operands[1]) or 0)
        operation.comparison = Condition(left, bit, size, tests_bits=True)
        _narrow_to_mask(operation, bit)
    else:
        operation.reads = {FLAGS: 1}


def _arm_data(target: Target, operation: Operation, mnemonic: str, operands: list[str]) -> None:
    thumb = target.family == "arm"
    written = 1
    if _matches(_ARM_ONLY_READS, mnemonic):
        written = 0
    elif _matches(r"v?pop|v?ldm.*|ld[1-4]", mnemonic):
        written = len(operands)
    elif (_matches(_ARM_TWO_RESULTS, mnemonic) and (thumb or mnemonic[0] == "l")) or (
        mnemonic == "vmov" and len(operands) == 3 and operands[0][0] != "d"
    ):
        written = 2
    rereads = _matches(_ARM_KEEPS_PART, mnemonic)
    rereads |= thumb and len(operands) == 2 and _matches(_ARM_TWO_OPERANDS, mnemonic)
    operation.writes = _registers(target, " ".join(operands[:written]))
    operation.reads = _registers(target, " ".join(operands[0 if rereads else written :]))
    operation.bytewise = _matches(r"mov|and|orr|eor|add|sub|csel", mnemonic)
    if _matches(r"stu?r[bh]|[us]xt[bh]", mnemonic):
        _narrow(operation, 1 if mnemonic[-1] == "b" else 2)
    elif _matches(r"ands?|tst", mnemonic):
        _narrow_to_mask(operation, _number(operands[-1]))
    elif mnemonic == "sxtw":
        _narrow(operation, 4)


def _arm_flags(target: Target, operation: Operation, mnemonic: str, operands: list[str]) -> None:
    if _matches(r"it[te]*|f?cs(?:el|etm?|inc|inv|neg)|cin[cv]|cneg|(?:adc|sbc)s?|ccm.", mnemonic):
        operation.reads[FLAGS] = 1
    if not _matches(_ARM_SETS_FLAGS, mnemonic):
        return
    operation.writes[FLAGS] = 1
    three = len(operands) > 2 and not _matches(_ARM_ONLY_READS, mnemonic)
    left, right = (_operand(target, each) for each in operands[int(three) :][:2])
    size = max(_registers(target, operands[0]).values(), default=4)
    if isinstance(right, int) and operands[-1] == "lsl #12":
        right <<= 12
    if mnemonic in ("tst", "ands"):
        operation.comparison = Condition(left, right, size, tests_bits=True)
    elif mnemonic == "lsls" and isinstance(right, int):
        operation.comparison = Condition(left, 1 << 31 - right, size, tests_bits=True)
    elif mnemonic in ("cmn", "ccmn", "adds") and isinstance(right, int):
        operation.comparison = Condition(left, -right, size)
    elif _matches(r".*cmpe?|subs|rsbs|teq|eors", mnemonic):
        operation.comparison = Condition(left, right, size)
    else:
        operation.comparison = Condition(right if mnemonic == "movs" else left, 0, size)


def _riscv(target: Target, mnemonic: str, text: str) -> Operation:
    short, mnemonic = mnemonic.startswith("c."), mnemonic.removeprefix("c.")
    operands = text.split(", ") if text else []
    if _matches(r"ecall|ebreak|unimp|wfi|[ms]ret|rd(?:cycle|time|instret)h?", mnemonic):
        return Operation(Control.TRAP, padding=mnemonic == "unimp")
    if mnemonic.startswith("csr") and re.search("cycle|time|instret", text):
        return Operation(Control.TRAP)
    if _matches(r"ret|j|jr|jal|jalr|b(?:eq|ne|lt|ge|gt|le)[uz]?", mnemonic):
        return _riscv_jump(target, mnemonic, operands)
    operation = Operation(padding=mnemonic == "nop", bytewise=mnemonic == "mv")
    if memory := re.search(rf"({_NUMBER})?\((\w+)\)", text):
        operation.bases = tuple(_registers(target, memory[2]))
        operation.offset = int(memory[1] or "0", 0)
        operands.pop()
    written = 0 if _matches(r"f?s[bhwd](?:sp)?|csr[wsc]i?", mnemonic) else 1
    rereads = short and not memory and mnemonic not in ("li", "lui", "mv", "addi4spn")
    operation.writes = _registers(target, " ".join(operands[:written]))
    operation.reads = _registers(target, " ".join(operands[0 if rereads else written :]))
    if _matches(r"slti?u?|s(?:eq|ne|lt|gt)z", mnemonic):
        left, right = (_operand(target, each) for each in [*operands, "0"][1:3])
        operation.comparison = Condition(left, right, target.word)
    return operation


def _riscv_jump(target: Target, mnemonic: str, operands: list[str]) -> Operation:
    if mnemonic[0] == "b":
        left, right = (_operand(target, each) for each in [*operands[:-1], "0"][:2])
        return Operation(
            Control.BRANCH,
            _registers(target, " ".join(operands)),
            destination=_number(operands[-1]),
            comparison=Condition(left, right, target.word),
        )
    if mnemonic == "ret" or (mnemonic == "jr" and operands in (["ra"], ["t0"])):
        return Operation(Control.RETURN)
    flow = Control.CALL if mnemonic.startswith("jal") and operands[0] != "zero" else Control.JUMP
    if mnemonic in ("j", "jal"):
        return Operation(flow, destination=_number(operands[-1]))
    offset = re.search(rf"(?<!\w){_NUMBER}", " ".join(operands))
    source = list(_registers(target, " ".join(operands)).items())[-1:]
    return Operation(flow, dict(source), offset=int(offset[0], 0) if offset else 0)


_WAYS = {"divide": r"[ius]?divu?", "multiply": r"i?muls?", "shift": r"sar|asrs?|(?:c\.)?srai"}


def _division(target: Target, mnemonic: str, text: str, operation: Operation) -> Division | None:
    way = next((way for way, pattern in _WAYS.items() if _matches(pattern, mnemonic)), None)
    operands = text.split(", ")
    if way is None or "[" in text or (len(operands) == 1 and way == "multiply"):
        return None
    if len(operands) == 1:
        operands = ["rax", *operands] if way == "divide" else [*operands, "1"]
    left, right = (_operand(target, each) for each in operands[-2:])
    return Division(way, left, right, max(operation.reads.values(), default=target.word))


@functools.lru_cache(maxsize=1 << 16)
def _describe(target: Target, mnemonic: str, text: str, conditional: bool) -> Operation:
    if mnemonic == ".byte":
        return Operation(Control.UNKNOWN)
    if target.family == "arm":
        mnemonic = mnemonic.partition(".")[0]
        mnemonic = mnemonic[:-2] if conditional and mnemonic[0] != "b" else mnemonic
        mnemonic = re.sub(f"^(bx|blx?)(?:{_CONDITIONS})$", r"\1", mnemonic)
    describe = {"x86": _x86, "riscv": _riscv}.get(target.family, _arm)
    operation = describe(target, mnemonic, text)
    operation.conditional = conditional
    # Several tests of equality may be joined as `(a ^ 5 | b ^ 9) == 0`.
    *_, left, right = "", *text.split(", ")
    if _matches(r"xori?|eor", mnemonic) and (constant := _number(right)):
        size = max(operation.reads.values(), default=target.word)
        operation.comparison = Condition(_operand(target, left), constant, size, joined=True)
    operation.division = _division(target, mnemonic, text, operation)
    return operation


@functools.cache
def _disassembler(target: Target) -> capstone.Cs:
    disassembler = capstone.Cs(*target.disassembler)
    disassembler.skipdata = True
    return disassembler


def decode(target: Target, code: bytes, start: int) -> Iterator[PlacedOperation]:
    """The instructions in bytes that hold no data."""
    in_it_block, upper = 0, None
    for address, size, mnemonic, text in _disassembler(target).disasm_lite(code, start):
        operation = _describe(target, mnemonic, text, in_it_block > 0)
        destination = operation.destination
        if target.family == "arm":
            in_it_block = len(mnemonic) - 1 if mnemonic[:2] == "it" else max(in_it_block - 1, 0)
        elif target.family == "riscv":
            if destination is not None:
                destination = (address + destination) & target.mask
            elif upper is not None and operation.flow in (Control.CALL, Control.JUMP):
                destination = (upper + operation.offset) & 0xFFFFFFFF
            upper = address + (int(text.split()[1], 0) << 12) if mnemonic == "auipc" else None
        yield PlacedOperation(address, size, f"{mnemonic} {text}", operation, destination)
