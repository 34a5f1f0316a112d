"""Instructions of 32-bit Arm, in its Thumb and its Arm form."""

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
    signed,
)

_CONDITION = "eq|ne|[chl]s|cc|lo|mi|pl|v[sc]|hi|[gl][et]"
_KNOWN = re.compile(
    rf"(b|blx?|bx|bxns|blxns|cbn?z|tb[bh]|v?push|v?pop|add|sub|addw|subw|mov|movw|movt|adr|ldr)"
    rf"s?({_CONDITION})?(?:\.[nw])?"
)
_FLOAT = re.compile(r"v(?:n?mul|add|sub|div|n?ml[as])\w*\.f\d+")
_FUSED = re.compile(r"vfn?m[as]\w*\.f\d+")
_LITERAL = re.compile(r"\[pc(?:, #(\S+))?\]")
_WRITES_BACK = re.compile(r"\[sp, #(\S+)\]!|\[sp\], #(\S+)")
_READS_ONLY = ("str", "cmp", "cmn", "tst", "teq", "stm", "it")
_PADDING = Instruction(is_padding=True)
_SIMPLE = {
    "nop": _PADDING,
    "nop.w": _PADDING,
    **dict.fromkeys(("udf", "udf.w", "trap"), Instruction(Flow.STOP, is_padding=True)),
    "bti": Instruction(traits=(Trait.LANDING_PAD,)),
    "pac": Instruction(traits=(Trait.SIGNED_RETURN,)),
    "pacbti": Instruction(traits=(Trait.LANDING_PAD, Trait.SIGNED_RETURN)),
}
_HINTS = {0x0F: "bti", 0x1D: "pac", 0x0D: "pacbti"}  # Capstone does not know them by name.


def translate(is_thumb: bool, at: int, end: int, mnemonic: str, operands: str) -> Instruction:
    if mnemonic.startswith("hint"):
        mnemonic = _HINTS.get(number(operands) or 0, "nop")
    if mnemonic in _SIMPLE:
        return _SIMPLE[mnemonic]
    pc, words = at + (4 if is_thumb else 8), operands.split(", ")
    literal = _LITERAL.search(operands)
    relative = (pc & ~3) + int(literal[1] or "0", 0) if literal else None
    if not (known := _KNOWN.fullmatch(mnemonic)):
        return _other(mnemonic, operands, relative)
    name, is_conditional = known[1], bool(known[2]) or known[1].startswith("cb")
    if name[0] in "bct":
        return _transfer(name, words[-1])._replace(is_conditional=is_conditional)
    if name.endswith(("push", "pop")):
        size = sum(8 if word.lstrip("{")[0] == "d" else 4 for word in words)
        moved = moving_stack(size if name.endswith("pop") else -size)
        if name == "pop" and "pc" in operands:
            return Instruction(Flow.RETURN, NOWHERE, is_conditional, (moved,))
        popped = [Assignment(word.strip("{}")) for word in words] if name == "pop" else []
        return setting(moved, *popped)
    if words[0] == "pc":
        return _writing_pc(name, words, relative)._replace(is_conditional=is_conditional)
    if name == "ldr" and relative is not None:
        return setting(Assignment(words[0], "", relative, loads=True), relative_address=relative)
    if name == "ldr":
        return _other(mnemonic, operands, None)
    return _arithmetic(name, words, pc)


def _transfer(name: str, operand: str) -> Instruction:
    if name.startswith("bx") and operand == "lr":
        return Instruction(Flow.RETURN)
    address = None if name.startswith("tb") else number(operand)
    flow = Flow.CALL if name.startswith("bl") else Flow.JUMP
    return Instruction(flow, operand if address is None else address)


def _writing_pc(name: str, words: list[str], relative: int | None) -> Instruction:
    if words[1] in ("lr", "[sp]"):
        return Instruction(Flow.RETURN)
    if relative is not None:
        loaded = Assignment(NOWHERE, "", relative, loads=True)
        return Instruction(Flow.JUMP, NOWHERE, assignments=(loaded,))
    return Instruction(Flow.JUMP, words[1] if name == "mov" else "pc")


def _arithmetic(name: str, words: list[str], pc: int) -> Instruction:
    register, value = words[0], number(words[-1])
    if name == "adr" and value is not None:
        address = (pc & ~3) + value
        return setting(Assignment(register, "", address), relative_address=address)
    if name == "movt" and value is not None:
        return setting(Assignment(register, register, signed(value << 16)))
    if name.startswith("mov") and len(words) == 2:
        return setting(Assignment(register, words[1] if value is None else "", value or 0))
    if name.startswith("mov") or len(words) > 3:
        return setting(Assignment(register))
    base, sign = words[-2], -1 if name.startswith("sub") else 1
    if value is not None and base == "pc":
        address = (pc & ~3) + sign * value
        return setting(Assignment(register, "", address), relative_address=address)
    if value is not None:
        return setting(Assignment(register, base, sign * value))
    if "pc" in (base, words[-1]):
        added = Assignment(register, words[-1] if base == "pc" else base, pc)
        return Instruction(assignments=(added,), traits=(Trait.RELATIVE_REFERENCE,))
    return setting(Assignment(register, base, 0, words[-1], sign))


def _other(mnemonic: str, operands: str, relative: int | None) -> Instruction:
    if _FUSED.fullmatch(mnemonic):
        return Instruction(traits=(Trait.FUSED_OPERATION,))
    if _FLOAT.fullmatch(mnemonic):
        return Instruction(traits=(Trait.FLOAT_OPERATION,))
    first = operands.partition(",")[0]
    is_read = mnemonic.startswith(_READS_ONLY) or first == STACK_POINTER
    assignments = [] if is_read else [Assignment(first)]
    if moved := _WRITES_BACK.search(operands):
        assignments.append(moving_stack(int(moved[1] or moved[2], 0)))
    return setting(*assignments, relative_address=relative)
