"""Instructions of x86, from Capstone's Intel syntax."""

import re

from es.binaries.code.instruction import (
    NOWHERE,
    STACK_POINTER,
    Assignment,
    Flow,
    Instruction,
    Trait,
    moving_stack,
    number,
    setting,
)

_RELATIVE = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")
_BASED = re.compile(r"\[([a-z]\w+)(?: ([+-]) (\d\w*))?\]")
_FLOAT = re.compile(r"v?(?:add|sub|mul|div)[sp][sd]|fi?(?:add|subr?|mul|divr?)p?")
_FUSED = re.compile(r"vfn?m(?:add|sub)\w+")
_SIMPLE = {
    "ret": Instruction(Flow.RETURN, traits=(Trait.BARE_RETURN,)),
    "endbr64": Instruction(traits=(Trait.LANDING_PAD,)),
    "endbr32": Instruction(traits=(Trait.LANDING_PAD,)),
    "lfence": Instruction(traits=(Trait.SPECULATION_BARRIER,)),
    "nop": Instruction(is_padding=True),
    "int3": Instruction(Flow.STOP, is_padding=True),
    **dict.fromkeys(("ud2", "ud1"), Instruction(Flow.STOP)),
    **dict.fromkeys(("iretq", "iretd", "sysret"), Instruction(Flow.RETURN)),
}


def translate(word_bytes: int, at: int, end: int, mnemonic: str, operands: str) -> Instruction:
    name = mnemonic.rpartition(" ")[2]  # Past prefixes such as notrack.
    if name in _SIMPLE:
        return _SIMPLE[name]
    found = _RELATIVE.search(operands) if "rip" in operands else None
    relative = end + _displacement(found[1], found[2]) if found else None
    if name == "call" or name[0] == "j":
        return _transfer(name, operands, relative)
    if _FUSED.fullmatch(name):
        return Instruction(relative_address=relative, traits=(Trait.FUSED_OPERATION,))
    if _FLOAT.fullmatch(name):
        return Instruction(relative_address=relative, traits=(Trait.FLOAT_OPERATION,))
    first, _, second = operands.partition(", ")
    if name == "push":
        pushed = Assignment(NOWHERE, "", number(first) or 0)
        return setting(moving_stack(-word_bytes), pushed, relative_address=relative)
    if name == "pop":
        return setting(moving_stack(word_bytes), Assignment(_register(first)))
    if name == "leave":
        return setting(Assignment(STACK_POINTER, "bp", word_bytes))
    assignment = _assignment(name, _register(first), second, relative)
    return setting(assignment, relative_address=relative)


def _transfer(name: str, operand: str, relative: int | None) -> Instruction:
    flow = Flow.CALL if name == "call" else Flow.JUMP
    if (address := number(operand)) is not None:
        return Instruction(flow, address, is_conditional=name not in ("call", "jmp"))
    slot = Assignment(NOWHERE, "", relative, loads=True) if relative else Assignment(NOWHERE)
    traits = (Trait.BARE_INDIRECT_BRANCH,)
    return Instruction(flow, _register(operand), False, (slot,), relative, traits)


def _assignment(name: str, register: str, source: str, relative: int | None) -> Assignment:
    value = number(source)
    if name in ("mov", "movabs", "lea") and relative is not None and "rip" in source:
        return Assignment(register, "", relative, loads=name != "lea")
    if name in ("mov", "movabs"):
        if value is not None:
            return Assignment(register, "", value)
        return Assignment(register, None if "[" in source else _register(source))
    if name in ("add", "sub") and value is not None:
        return Assignment(register, register, value if name == "add" else -value)
    if name == "lea" and (based := _BASED.fullmatch(source)):
        return Assignment(register, _register(based[1]), _displacement(based[2], based[3]))
    if name == "cmp" and register == STACK_POINTER and value is None:
        return Assignment(register, _register(source))  # A loop of probes ends at that address.
    return Assignment(NOWHERE if name in ("cmp", "test") else register)


def _register(operand: str) -> str:
    """One name for a register of 32 or of 64 bits."""
    return NOWHERE if "[" in operand or not operand else operand.lstrip("er").removesuffix("d")


def _displacement(sign: str | None, digits: str | None) -> int:
    return int(f"{sign}{digits}", 0) if digits else 0
