"""A rough allocation of registers: how many a function saves, and which values it spills."""

import re
from collections import Counter
from dataclasses import dataclass, field

from es.env.ir import CASTS, NAME
from es.env.prediction.values import FunctionValues, ValueOperation

SAVED_REGISTERS, ALL_REGISTERS = 6, 14  # As on x86-64. A model learns what each count costs.
_FLOATING = ("float", "double", "vector")
_PHI_BLOCK = re.compile(rf", %({NAME}) \]")


@dataclass
class Pressure:
    """What the live values of a function ask of the registers."""

    most_live: int = 0
    most_across_a_call: int = 0
    across_calls: set[str] = field(default_factory=set)
    spilt: set[str] = field(default_factory=set)
    destroyed_too_soon: set[str] = field(default_factory=set)  # Results whose operands live on.
    uses: Counter[str] = field(default_factory=Counter)


def pressure(values: FunctionValues) -> Pressure:
    needs = [[_needed(values, each) for each in block] for block in values.blocks]
    found = Pressure()
    found.uses.update(name for block in needs for each in block for name in each)
    floats = {name for name, each in values.sources.items() if _is_floating(each)}
    for block, needed, live in zip(values.blocks, needs, _live_at_ends(values, needs), strict=True):
        for operation, operands in zip(reversed(block), reversed(needed), strict=True):
            live.discard(operation.result)
            whole = live - floats
            if operation.is_call:
                found.across_calls |= live
                found.spilt |= live & floats
                found.most_across_a_call = max(found.most_across_a_call, len(whole))
            found.most_live = max(found.most_live, len(whole) + 1)
            room = SAVED_REGISTERS if operation.is_call else ALL_REGISTERS - 1
            if len(held := whole - found.spilt) > room:
                found.spilt.update(sorted(held, key=lambda v: (found.uses[v], v))[:-room])
            if operands and live.issuperset(operands):
                found.destroyed_too_soon.add(operation.result)
            live.update(operands)
    return found


def _needed(values: FunctionValues, operation: ValueOperation) -> tuple[str, ...]:
    """The registers that it reads. A phi reads them in the blocks before it."""
    is_free = operation.result and values.registers(operation.result) != (operation.result,)
    if is_free or operation.name == "phi":
        return ()
    return tuple(name for value in operation.values for name in values.registers(value))


def _live_at_ends(values: FunctionValues, needs: list[list[tuple[str, ...]]]) -> list[set[str]]:
    numbers = {block.label: number for number, block in enumerate(values.function)}
    at_start: list[set[str]] = []
    at_end: list[set[str]] = [set() for _ in needs]
    defined = [{each.result for each in block} for block in values.blocks]
    for block, needed, own in zip(values.blocks, needs, defined, strict=True):
        at_start.append({name for each in needed for name in each} - own)
        for phi in (each for each in block if each.name == "phi"):
            labels = _PHI_BLOCK.findall(phi.instruction.text)
            for value, label in zip(phi.values, labels, strict=False):
                at_end[numbers.get(label, 0)].update(values.registers(value))
    following = [[numbers[to] for to in block.successors()] for block in values.function]
    changed = True
    while changed:
        changed = False
        for number in reversed(range(len(needs))):
            at_end[number].update(*(at_start[each] for each in following[number]))
            if new := at_end[number] - defined[number] - at_start[number]:
                at_start[number] |= new
                changed = True
    return at_end


def _is_floating(operation: ValueOperation) -> bool:
    if operation.name in CASTS:
        return operation.instruction.text.endswith(("float", "double", ">"))
    if operation.name == "select":
        return bool(re.search(r", (?:float|double|<)", operation.instruction.text))
    return operation.type in _FLOATING and operation.name not in ("fcmp", "getelementptr")
