"""Counts of what becomes code in each function, and of the constants of a module.

The counts follow what a code generator does, so that each has about one price in bytes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from es.compilers.clang.facts import function_bodies
from es.env.ir import BINARY, CALLS, CASTS, NAME, blocks, unquoted
from es.env.prediction.layout import Types
from es.env.prediction.registers import SAVED_REGISTERS, Pressure, pressure
from es.env.prediction.values import BLOCK_OPERATIONS, FunctionValues, ValueOperation, is_integer

Counts = dict[str, float]
Term = str | tuple[str, float]  # A name by itself adds one to its count.
Terms = Iterator[Term]
_DEFINED_ELSEWHERE = re.compile(rb"\ndefine available_externally [^\n]*")
_CONSTANT = re.compile(rf"^@{NAME} = (?!external|available_)[a-z_ ]*?constant (.*)", re.MULTILINE)
_FLOAT = re.compile(rb"\n  (?!store|call|tail|invoke)[^\n]*?[ (](-?\d\.\d+e[-+]\d+|0x[0-9A-F]{16})")
_VECTOR = re.compile(rb"<(?:float|double|i64) [^>%]*>|splat \(.*?\)")
_NEGATION = re.compile(rb"= fneg (\w+)|@llvm\.fabs\.(\w+)")
_ZEROS = ("0", "null", "false", "zeroinitializer", "0.000000e+00")
_SIMPLE = {"add": "add", "sub": "add", "and": "logic", "or": "logic", "xor": "logic"}
_GROUPS = {
    **_SIMPLE,
    **dict.fromkeys(("shl", "lshr", "ashr"), "shift"),
    **dict.fromkeys(("udiv", "sdiv", "urem", "srem"), "division"),
    **dict.fromkeys(("fadd", "fsub", "fmul", "fdiv"), "floating"),
    **dict.fromkeys(("smin", "smax", "umin", "umax"), "extreme"),
    **dict.fromkeys(("fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext"), "conversion"),
    **dict.fromkeys(("zext", "sext"), "extension"),
    **dict.fromkeys(("fshl", "fshr"), "shift"),
}
_TAKES_MEMORY = {"add", "logic", "floating", "icmp", "fcmp", "extension", "conversion", "mul"}
_SHORT_REACH = 128  # Of a short jump or displacement, in bytes.
_BYTES_PER_TERM = 2.2


def function_features(ir: bytes) -> dict[str, Counts]:
    """The counts of each function that becomes code, by its symbol."""
    ir = _DEFINED_ELSEWHERE.sub(b"", ir)
    types = _types(b"\n".join(re.findall(rb"(?m)^%.*", ir)))
    return {name: _of_function(body, types) for name, body in function_bodies(ir)}


def data_features(ir: bytes) -> Counts:
    """The counts for the bytes that belong to no function: constants, and shared unwind entries."""
    head, _, code = ir.partition(b"\ndefine ")
    text = unquoted(head)
    types, counts = Types(text), defaultdict[str, float](float)
    for definition in _CONSTANT.findall(text):
        # Position-independent code keeps a constant that holds addresses among its variables.
        counts["addresses" if "@" in definition else "constants"] += types.layout(definition).size
    counts["has code"], counts["has exceptions"] = bool(code), b" personality " in code
    for name, pattern in (("floats", _FLOAT), ("vectors", _VECTOR), ("negations", _NEGATION)):
        counts[name] = len(set(pattern.findall(code)))
    return counts


@lru_cache(maxsize=16)
def _types(definitions: bytes) -> Types:
    return Types(unquoted(definitions))


@lru_cache(maxsize=4096)  # A pass leaves most functions as they were.
def _of_function(body: bytes, types: Types) -> Counts:
    values = FunctionValues(blocks(body), types)
    counts, lengths = defaultdict[str, float](float), []
    demand, merged = pressure(values), _merged_tails(values)
    for block in values.blocks:
        terms: list[Term] = []
        for each in block:
            own = list(_of_operation(each, values, demand))
            terms += [("merged", len(own))] if id(each) in merged else own
        lengths.append(_BYTES_PER_TERM * len(terms))
        _add(counts, iter(terms))
    _add(counts, _of_jumps(values, lengths))
    _add(counts, _of_frame(values, demand))
    return {name: count for name, count in counts.items() if count}


def _add(counts: Counts, terms: Terms) -> None:
    for term in terms:
        name, amount = (term, 1.0) if isinstance(term, str) else term
        counts[name] += amount


def _constant_kind(value: str) -> str | None:
    if value.startswith("%") or value in ("undef", "poison"):
        return None
    if value in _ZEROS:
        return "zero"
    if value.startswith("@"):
        return "global"
    if not is_integer(value):
        return "small" if value == "true" else "floating"
    size = abs(int(value))
    return "small" if size < _SHORT_REACH else "large" if size < 1 << 32 else "huge"


def _of_operation(each: ValueOperation, values: FunctionValues, demand: Pressure) -> Terms:
    if each.is_call:
        yield from _of_call(each, values, demand)
    elif each.name in ("load", "store"):
        yield from _of_access(each, values)
    elif each.name == "getelementptr":
        yield from _of_step(each, values)
    elif each.name in BLOCK_OPERATIONS:
        yield from _of_short_copy(each, values)
    elif each.name == "phi":
        yield from _of_phi(each, values)
    elif each.name == "switch":
        cases = each.instruction.text.count("label ") - 1
        yield "switch of many", cases > 3
        yield "case of many" if cases > 3 else "case", cases
    elif each.name not in ("alloca", "br"):
        yield from _of_computation(each, values, demand)
    elif each.values and (source := values.sources.get(each.values[0])):
        yield f"branch on {source.name if source.name in ('icmp', 'fcmp', 'select') else 'value'}"
    if each.type in ("i32", "i8", "i16") and each.name not in ("br", "phi", "ret", "alloca"):
        # The later registers take a prefix, which wide operations have in any case.
        yield "narrow among many", min(max(demand.most_live - 3, 0) / 8, 1)


def _of_step(each: ValueOperation, values: FunctionValues) -> Terms:
    if not values.is_only_address(each):
        yield "address"
        yield from _of_address(each.result, values)
    if any(value.startswith("%") for value in each.values[1:]):
        is_scaled = re.match(r"[a-z ]*(?:[%{]|\[\d+ x [%[])", each.instruction.text)
        yield "index of structures" if is_scaled else "index"


def _of_short_copy(each: ValueOperation, values: FunctionValues) -> Terms:
    yield f"short {each.name}"
    for pointer in each.values[: 1 if each.name == "memset" else 2]:
        for _ in range(0, int(each.values[2]), 16):
            yield "block move"
            yield from _of_address(pointer, values)


def _of_address(pointer: str, values: FunctionValues) -> Terms:
    base, offset, indices = values.address(pointer)
    if base in values.slots:
        yield "on the stack"
        # Small variables are put within reach first.
        larger = values.frame_bytes if values.slots[base] > 16 else 8 * len(values.slots)
        yield "far on the stack", max(1 - _SHORT_REACH / max(larger, 1), 0)
    elif not base.startswith("%"):
        yield "at a global"
    elif offset:
        yield "short offset" if -_SHORT_REACH <= offset < _SHORT_REACH else "long offset"
    if indices:
        yield "indexed"


def _of_access(each: ValueOperation, values: FunctionValues) -> Terms:
    pointer, user = each.values[-1], values.only_user(each)
    if each.name == "store":
        stored = values.sources.get(each.values[0])
        read = stored and stored.name in _SIMPLE and values.sources.get(stored.values[0])
        if read and read.name == "load" and read.values == [pointer]:
            yield "update in place"
            return
        yield f"store {each.type}"
        if kind := _constant_kind(each.values[0]):
            yield f"store {kind}{' byte' * (each.type == 'i8')}"
        elif each.values[0] in values.slots:
            yield "address"
    elif user and _GROUPS.get(user.name, user.name) in _TAKES_MEMORY:
        yield "load as an operand"
    elif user and user.name in CALLS and user.instruction.call_parts()[0].endswith(each.result):
        yield "load of a callee"
    else:
        yield f"load {each.type}"
    yield from _of_address(pointer, values)


def _of_call(each: ValueOperation, values: FunctionValues, demand: Pressure) -> Terms:
    is_direct = "@" in each.instruction.call_parts()[0]
    yield "invoke" if each.name == "invoke" else "call" if is_direct else "indirect call"
    yield "not in tail position", not values.is_tail_call(each)
    arguments = each.values[:3] if each.name in BLOCK_OPERATIONS else each.values
    yield "variable arguments", "...)" in each.instruction.text
    yield "argument on the stack", max(len(arguments) - SAVED_REGISTERS, 0)
    for position, value in enumerate(arguments[: None if is_direct else -1]):
        source = values.sources.get(value)
        if kind := _constant_kind(value):
            yield f"argument {kind}"
        elif value in values.slots:
            yield "argument on the frame"
            yield from _of_address(value, values)
        elif demand.across_calls.intersection(values.registers(value)):
            yield "argument that is saved"
        elif source is None:
            yield "argument in place" if value == f"%{position}" else "argument moved"
        else:
            yield "argument from a call" if source.is_call else "argument made there"


def _of_phi(each: ValueOperation, values: FunctionValues) -> Terms:
    yield "phi"
    for value in dict.fromkeys(each.values):
        source = values.sources.get(value)
        if kind := _constant_kind(value):
            yield f"phi of {kind}"
        elif len(values.users[value]) > 1 and not (source and each.result in source.values):
            yield "phi of a shared value"
        elif source and source.is_call:
            yield "phi of a call"


def _of_computation(each: ValueOperation, values: FunctionValues, demand: Pressure) -> Terms:
    group, users = _GROUPS.get(each.name, each.name), values.users[each.result]
    if each.name in CASTS and values.registers(each.result) != (each.result,):
        yield "free cast"
        return
    is_typed = group in ("add", "logic", "shift", "icmp", "floating", "extension", "fmuladd")
    yield f"{group} {each.type}" if is_typed else group
    if each.name in ("icmp", "fcmp"):
        yield (
            "condition as a value",
            any(u.name not in ("br", "select", "or", "and") for u in users),
        )
        yield "condition elsewhere", sum(user.block != each.block for user in users)
    if (each.name in BINARY or group == "shift") and each.result in demand.destroyed_too_soon:
        yield "copy of an operand"
    is_plain = group in ("add", "logic", "icmp", "select", "ret", "floating", "fcmp", "fmuladd")
    if is_plain or group in ("mul", "division", "extreme"):
        for kind in filter(None, map(_constant_kind, each.values)):
            yield f"{group if group in ('icmp', 'select', 'ret') else 'operand'} {kind}"
    elif group == "shift" and each.values[-1].startswith("%"):
        yield "shift by a variable"


def _merged_tails(values: FunctionValues) -> set[int]:
    """The operations with which a block ends just as another does that goes to the same place."""
    seen, merged = set(), set()
    for block, text in zip(values.blocks, values.function, strict=True):
        if len(following := text.successors()) > 1:
            continue
        tail: tuple[object, ...] = (*following, block[-1].name)
        own = {each.result for each in block}
        for each in reversed(block[:-1]):
            callee = each.instruction.call_parts()[0] if each.is_call else ""
            shared = (v for v in each.values if v not in own and not each.is_call)
            if (tail := (tail, each.name, callee, *shared)) in seen and each.name != "phi":
                merged.add(id(each))
            seen.add(tail)
    return merged


def _of_jumps(values: FunctionValues, lengths: list[float]) -> Terms:
    starts, position = {}, 0.0
    for block, length in zip(values.function, lengths, strict=True):
        starts[block.label], position = position, position + length + 1
    entering = Counter(label for block in values.function for label in block.successors())
    for block, length in zip(values.function, lengths, strict=True):
        end, leaving = starts[block.label] + length + 1, block.successors()
        if block.instructions[-1].opcode != "br":
            continue
        gaps = [starts[label] - end for label in leaving]
        # Blocks are laid out anew, so a distance only makes a long jump more likely.
        yield "long jump", min(max(map(abs, gaps)) / (2 * _SHORT_REACH), 1)
        yield "jump in a long function", min(position / (8 * _SHORT_REACH), 1)
        yield "loop", min(gaps) < -0.5
        if len(leaving) > 1:
            yield "branch"
            yield "critical edge", sum(entering[label] > 1 for label in leaving)
        elif length:
            yield "jump to a join", 1 - 1 / entering[leaving[0]]


def _of_frame(values: FunctionValues, demand: Pressure) -> Terms:
    operations = [each for block in values.blocks for each in block]
    calls = [e for e in operations if e.is_call and not values.is_tail_call(e)]
    saved = min(max(demand.most_across_a_call, demand.most_live - 9), SAVED_REGISTERS)
    yield "function"
    yield from (f"saves register {number}" for number in range(saved))
    yield "has calls", bool(calls)
    yield "has a frame", bool(values.slots or demand.spilt)
    yield "has a large frame", values.frame_bytes >= _SHORT_REACH
    yield "spilt", len(demand.spilt)
    yield "use of a spilt value", sum(demand.uses[value] for value in demand.spilt)
    for value in demand.across_calls:
        source = values.sources.get(value)
        yield f"saved {'parameter' if not source else 'result' if source.is_call else 'value'}"
    if any(each.name == "invoke" for each in operations):
        yield "has exceptions"
        yield "call among invokes", sum(each.name != "invoke" for each in calls)
        yield "handler", sum(each.instruction.text.count("catch ") for each in operations)
