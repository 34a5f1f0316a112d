"""Counting the instructions of textual IR, by kind."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

OPCODES = (
    *("ret", "br", "switch", "indirectbr", "invoke", "resume", "unreachable", "cleanupret"),
    *("catchret", "catchswitch", "callbr", "fneg", "add", "fadd", "sub", "fsub", "mul", "fmul"),
    *("udiv", "sdiv", "fdiv", "urem", "srem", "frem", "shl", "lshr", "ashr", "and", "or", "xor"),
    *("alloca", "load", "store", "getelementptr", "fence", "cmpxchg", "atomicrmw", "trunc"),
    *("zext", "sext", "fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext", "ptrtoint"),
    *("ptrtoaddr", "inttoptr", "bitcast", "addrspacecast", "cleanuppad", "catchpad", "icmp"),
    *("fcmp", "phi", "call", "select", "va_arg", "extractelement", "insertelement"),
    *("shufflevector", "extractvalue", "insertvalue", "landingpad", "freeze"),
)
# LLVM indents an instruction by two spaces, and the rest of a long one by more.
_INSTRUCTION = re.compile(
    rb'\n  (?:%(?:"[^"\n]*"|[^ \n]+) = )?(?:(?:must|no)?tail )?([a-z_]+)', re.ASCII
)
_SPELT = [opcode.encode() for opcode in OPCODES]


def instruction_counts(ir: bytes) -> NDArray[np.float32]:
    """The number of instructions of each kind, in the order of `OPCODES`."""
    found = Counter(_INSTRUCTION.findall(ir))
    return np.array([found[opcode] for opcode in _SPELT], np.float32)


def instruction_count(ir: bytes) -> int:
    return int(instruction_counts(ir).sum(dtype=np.float64))
