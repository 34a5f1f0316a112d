"""Instructions of AArch64."""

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

_FLOAT = re.compile(r"f(?:n?mul|add|sub|div)")
_FUSED = re.compile(r"fn?m(?:add|sub)|fml[as]")
_WRITES_BACK = re.compile(r"\[sp, #(\S+)\]!|\[sp\], #(\S+)")
_SLOT = re.compile(r"x\d+, \[(x\d+)(?:, #(\w+))?\]")
_SIGNING = Instruction(traits=(Trait.LANDING_PAD, Trait.SIGNED_RETURN))
_SIMPLE = {
    **dict.fromkeys(("ret", "retaa", "retab", "eret"), Instruction(Flow.RETURN)),
    **dict.fromkeys(("brk", "udf"), Instruction(Flow.STOP, is_padding=True)),
    **dict.fromkeys(("paciasp", "pacibsp"), _SIGNING),
    **dict.fromkeys(("csdb", "sb", "isb"), Instruction(traits=(Trait.SPECULATION_BARRIER,))),
    "bti": Instruction(traits=(Trait.LANDING_PAD,)),
    "nop": Instruction(is_padding=True),
}


def translate(at: int, end: int, mnemonic: str, operands: str) -> Instruction:
    if mnemonic in _SIMPLE:
        return _SIMPLE[mnemonic]
    words = operands.split(", ")
    value = number(words[-1].rstrip("]!"))
    if mnemonic in ("b", "bl") or mnemonic.startswith(("b.", "cbz", "cbnz", "tbz", "tbnz")):
        flow = Flow.CALL if mnemonic == "bl" else Flow.JUMP
        return Instruction(flow, value or 0, is_conditional=mnemonic not in ("b", "bl"))
    if mnemonic.startswith(("br", "blr")):
        return Instruction(Flow.CALL if mnemonic.startswith("blr") else Flow.JUMP, words[0])
    if _FUSED.fullmatch(mnemonic):
        return Instruction(traits=(Trait.FUSED_OPERATION,))
    if _FLOAT.fullmatch(mnemonic):
        return Instruction(traits=(Trait.FLOAT_OPERATION,))
    if "[" in operands:
        return _memory_access(mnemonic, operands)
    register = _register(words[0])
    if mnemonic in ("adr", "adrp", "ldr") and value is not None:
        assignment = Assignment(register, "", value, loads=mnemonic == "ldr")
        # A page's address may happen to lie within the function.
        return setting(assignment, relative_address=-1 if mnemonic == "adrp" else value)
    return setting(_arithmetic(mnemonic, register, words, value))


def _memory_access(mnemonic: str, operands: str) -> Instruction:
    if mnemonic == "str" and operands.startswith("x30, [x18]"):
        return Instruction(traits=(Trait.SHADOW_STACK,))
    first = _register(operands.partition(",")[0])
    if mnemonic == "ldr" and (slot := _SLOT.fullmatch(operands)):
        return setting(Assignment(first, slot[1], int(slot[2] or "0", 0), loads=True))
    assignments = [Assignment(first)] if mnemonic.startswith("ld") else []
    if moved := _WRITES_BACK.search(operands):
        assignments.append(moving_stack(int(moved[1] or moved[2], 0)))
    return setting(*assignments)


def _arithmetic(mnemonic: str, register: str, words: list[str], value: int | None) -> Assignment:
    if mnemonic == "mov":
        return Assignment(register, _register(words[1]) if value is None else "", value or 0)
    if mnemonic in ("add", "sub") and (amount := number(words[2])) is not None:
        amount <<= 12 * (len(words) > 3)
        return Assignment(register, _register(words[1]), amount if mnemonic == "add" else -amount)
    if mnemonic == "cmp" and register == STACK_POINTER:
        return Assignment(register, words[1])  # A loop of probes ends at that address.
    return Assignment(NOWHERE if mnemonic in ("cmp", "cmn", "tst", "ccmp") else register)


def _register(operand: str) -> str:
    """One name for a register of 32 or of 64 bits."""
    return f"x{operand[1:]}" if operand.startswith("w") else operand
