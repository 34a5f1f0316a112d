"""Instructions of RISC-V."""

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

_FLOAT = re.compile(r"f(?:mul|add|sub|div)\.[hsd]")
_FUSED = re.compile(r"fn?m(?:add|sub)\.[hsd]")
_BRANCH = re.compile(r"b(?:eq|ne|[lg][te]u?)z?")
_ADDRESS = re.compile(r"(\S+)\((\w+)\)")
_STORES = frozenset({"sb", "sh", "sw", "sd", "swsp", "sdsp"})
_LINK_REGISTERS = ("ra", "t0")  # Outlined code and the routines that save registers return by t0.
_SIMPLE = {
    **dict.fromkeys(("ret", "mret", "sret", "uret"), Instruction(Flow.RETURN)),
    "unimp": Instruction(Flow.STOP, is_padding=True),
    "nop": Instruction(is_padding=True),
}
_SHADOW_PUSHES = (b"\x81\x60", b"\x73\x40\x10\xce")  # c.sspush ra, and sspush ra.


def translate(at: int, end: int, mnemonic: str, operands: str) -> Instruction:
    name, words = mnemonic.removeprefix("c."), operands.replace(" ", "").split(",")
    if name in _SIMPLE:
        return _SIMPLE[name]
    value = number(words[-1]) if "(" not in operands else None
    if _BRANCH.fullmatch(name):
        # A loop of probes ends at the address that it compares with.
        probes = (Assignment(STACK_POINTER, words[1]),) if words[0] == STACK_POINTER else ()
        return Instruction(Flow.JUMP, at + (value or 0), True, probes)
    if name in ("j", "jal"):
        is_call = name == "jal" and words[0] != "zero"
        return Instruction(Flow.CALL if is_call else Flow.JUMP, at + (value or 0))
    if name in ("jr", "jalr"):
        return _through_register(name, words, value)
    if _FUSED.fullmatch(name):
        return Instruction(traits=(Trait.FUSED_OPERATION,))
    if _FLOAT.fullmatch(name):
        return Instruction(traits=(Trait.FLOAT_OPERATION,))
    if name == "auipc":
        if words[0] == "zero":
            return Instruction(traits=(Trait.LANDING_PAD,))
        address = at + signed((value or 0) << 12)
        return setting(Assignment(words[0], "", address), relative_address=-1)
    if name in _STORES:
        is_shadow = words[0] == "ra" and words[1].endswith("(gp)")
        return Instruction(traits=(Trait.SHADOW_STACK,) if is_shadow else ())
    return setting(_assignment(name, words, value))


def unknown_to_capstone(code: bytes, word_bytes: int, has_zcmp: bool) -> Instruction | None:
    """Pushes of the shadow stack, and Zcmp's pushes and pops, which it takes for other things."""
    if code in _SHADOW_PUSHES:
        return Instruction(traits=(Trait.SHADOW_STACK,))
    bits = int.from_bytes(code, "little")
    if not (has_zcmp and len(code) == 2 and bits & 0xF903 == 0xB802):
        return None
    listed = bits >> 4 & 15
    saved = (13 if listed == 15 else listed - 3) * word_bytes
    size = -(-saved // 16) * 16 + (bits >> 2 & 3) * 16
    kind = bits >> 9 & 3  # Push, pop, and two pops that return.
    flow = Flow.RETURN if kind > 1 else Flow.NEXT
    return Instruction(flow, assignments=(moving_stack(size if kind else -size),))


def _through_register(name: str, words: list[str], offset: int | None) -> Instruction:
    is_call = name == "jalr" and words[0] != "zero"
    base = words[-1] if offset is None else words[-2]
    if based := _ADDRESS.fullmatch(base):
        offset, base = int(based[1], 0), based[2]
    if not is_call and base in _LINK_REGISTERS and not offset:
        return Instruction(Flow.RETURN)
    target = Assignment(NOWHERE, base, offset or 0)
    return Instruction(Flow.CALL if is_call else Flow.JUMP, NOWHERE, assignments=(target,))


def _assignment(name: str, words: list[str], value: int | None) -> Assignment:
    register = words[0]
    if name in ("li", "lui") and value is not None:
        return Assignment(register, "", signed(value << 12) if name == "lui" else value)
    if name == "mv":
        return Assignment(register, _source(words[1]))
    if name in ("addi", "addiw", "addi16sp", "addi4spn") and value is not None:
        return Assignment(register, _source(words[-2]), value)
    if name in ("add", "sub"):
        return Assignment(register, words[-2], 0, words[-1], 1 if name == "add" else -1)
    if name == "slli" and value is not None:
        return Assignment(register, "", 0, words[-2], 1 << value)
    if name in ("lw", "ld") and (based := _ADDRESS.fullmatch(words[1])):
        return Assignment(register, based[2], int(based[1], 0), loads=True)
    return Assignment(register)


def _source(register: str) -> str:
    return "" if register == "zero" else register
