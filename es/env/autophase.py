"""The 56 counts of Autophase, under CompilerGym's names and in its order.

They are from Huang et al., "AutoPhase: Compiler Phase-Ordering for HLS with Deep Reinforcement
Learning" (FCCM 2019).
"""

import re
from collections import Counter
from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from es.compilers.clang.facts import function_bodies
from es.env.ir import BINARY, CASTS, NAME, BasicBlock, IrInstruction, blocks, flattened, unquoted

NAMES = (
    *("BBNumArgsHi", "BBNumArgsLo", "onePred", "onePredOneSuc", "onePredTwoSuc", "oneSuccessor"),
    *("twoPred", "twoPredOneSuc", "twoEach", "twoSuccessor", "morePreds", "BB03Phi", "BBHiPhi"),
    *("BBNoPhi", "BeginPhi", "BranchCount", "returnInt", "CriticalCount", "NumEdges"),
    *("const32Bit", "const64Bit", "numConstZeroes", "numConstOnes", "UncondBranches"),
    *("binaryConstArg", "NumAShrInst", "NumAddInst", "NumAllocaInst", "NumAndInst", "BlockMid"),
    *("BlockLow", "NumBitCastInst", "NumBrInst", "NumCallInst", "NumGetElementPtrInst"),
    *("NumICmpInst", "NumLShrInst", "NumLoadInst", "NumMulInst", "NumOrInst", "NumPHIInst"),
    *("NumRetInst", "NumSExtInst", "NumSelectInst", "NumShlInst", "NumStoreInst", "NumSubInst"),
    *("NumTruncInst", "NumXorInst", "NumZExtInst", "TotalBlocks", "TotalInsts", "TotalMemInst"),
    *("TotalFuncs", "ArgsPhi", "testUnary"),
)
_BY_OPCODE = {name[3:-4].lower(): name for name in NAMES if re.fullmatch(r"Num\w+Inst", name)}
_MEMORY = {"getelementptr", "load", "store", "call", "invoke", "alloca"}
_UNARY = {"fneg", "alloca", "load", "va_arg", "extractvalue", *CASTS}
_BY_PREDECESSORS = {1: "onePred", 2: "twoPred", 3: "morePreds"}
_BY_SUCCESSORS = {1: "oneSuccessor", 2: "twoSuccessor"}
_BY_BOTH = {
    (1, 1): "onePredOneSuc",
    (1, 2): "onePredTwoSuc",
    (2, 1): "twoPredOneSuc",
    (2, 2): "twoEach",
}
_BY_WIDTH = {32: "const32Bit", 64: "const64Bit"}
_BY_VALUE = {0: "numConstZeroes", 1: "numConstOnes"}
_FUNCTION = re.compile(rb"^de(?:fine|clare) ", re.MULTILINE)
_ALIAS = re.compile(rb"^(@[^\n]*?) = [a-z_ ]*(?:alias|ifunc) ", re.MULTILINE)
_INTEGER_CALL = re.compile(rf"(?:^| )i\d+ (?:~ )?(@{NAME})$")


def features(ir: bytes) -> NDArray[np.float32]:
    """The counts for a module, or for any part of one that holds whole functions."""
    counts = Counter[str | None]({"TotalFuncs": len(_FUNCTION.findall(ir))})
    aliases = set(map(unquoted, _ALIAS.findall(ir)))
    for _, body in function_bodies(b"\n" + ir):
        function = blocks(body)
        edges_into = Counter(label for block in function for label in block.successors())
        for block in function:
            counts.update(_of_edges(block, edges_into))
            counts.update(_of_contents(block))
            for instruction in block.instructions:
                counts.update(_of_instruction(instruction, aliases))
    return np.array([counts[name] for name in NAMES], np.float32)


def _of_edges(block: BasicBlock, edges_into: Counter[str]) -> Iterator[str | None]:
    """Yields a name each time that its count rises by one. None stands for no count."""
    entering, leaving = edges_into[block.label], block.successors()
    yield _BY_PREDECESSORS.get(min(entering, 3))
    yield _BY_SUCCESSORS.get(len(leaving))
    yield _BY_BOTH.get((entering, len(leaving)))
    for label in leaving:
        yield "NumEdges"
        if len(leaving) > 1 and edges_into[label] > 1:
            yield "CriticalCount"


def _of_contents(block: BasicBlock) -> Iterator[str]:
    phis = [each for each in block.instructions if each.opcode == "phi"]
    arguments = sum(len(phi.operands()) for phi in phis)
    yield "TotalBlocks"
    yield "BBHiPhi" if len(phis) > 3 else "BB03Phi" if phis else "BBNoPhi"
    yield from ["ArgsPhi"] * arguments
    if phis:
        yield "BeginPhi"
    if arguments:
        yield "BBNumArgsHi" if arguments > 5 else "BBNumArgsLo"
    if len(block.instructions) <= 500:
        yield "BlockLow" if len(block.instructions) < 15 else "BlockMid"


def _of_instruction(instruction: IrInstruction, aliases: Container[str]) -> Iterator[str | None]:
    opcode = instruction.opcode
    yield "TotalInsts"
    yield _BY_OPCODE.get(opcode)
    for bits, value in instruction.integers():
        yield _BY_WIDTH.get(bits)
        yield _BY_VALUE.get(value)
    if opcode in _MEMORY:
        yield "TotalMemInst"
    if opcode in _UNARY:
        yield "testUnary"
    if opcode == "br":
        yield "BranchCount"
        yield "UncondBranches" if instruction.text.startswith("label ") else None
    elif opcode in BINARY:
        values = (operand.split()[-1] for operand in instruction.operands())
        yield None if all(value[0] == "%" for value in values) else "binaryConstArg"
    elif opcode == "call":
        callee = _INTEGER_CALL.search(flattened(instruction.call_parts()[0]))
        yield "returnInt" if callee and callee[1] not in aliases else None
