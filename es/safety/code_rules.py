"""Rules that set each function's machine code against the plain build's."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from es.binaries.code.instruction import Trait
from es.binaries.code.program import Program
from es.binaries.code.walk import INDIRECT
from es.safety.violation import FLOAT, TIMING, Violation

# What the compiler calls for arithmetic without an FPU, and the functions that it may evaluate.
_SOFT_FLOAT_ROUTINE = re.compile(r"__aeabi_[df](?:add|r?sub|mul|div)|__(?:add|sub|mul|div)[sdtx]f3")
_MATHS_ROUTINE = re.compile(
    r"(?:a?(?:sin|cos|tan)h?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow|cbrt|erf|fma|sincos)[fl]?"
)
_CANARY_CHECK = "__stack_chk_fail"
# Calls of _FORTIFY_SOURCE that check the size of a buffer. The others do not depend on inlining.
_SIZE_CHECK = re.compile(r"__(?!v?(?:f|d|as)?w?printf_|v?syslog_|longjmp_|fdelt_)(\w+)_chk")
_THUNKS = {
    Trait.BARE_RETURN: r"__x86_return_thunk",
    Trait.BARE_INDIRECT_BRANCH: r"__x86_indirect_thunk|__llvm_(?:retpoline|lvi_thunk)",
}


def lost_hardening(plain: Program, tuned: Program) -> Iterator[Violation]:
    """Landing pads, canaries, checks, protected returns and thunks that a function has lost."""
    bare = [trait for trait, thunk in _THUNKS.items() if plain.has_symbol(thunk)]
    for name, before, after in _pairs(plain, tuned):
        usual, now = plain.bodies[before], tuned.bodies[after]
        losses = [f"has a new {t.value}" for t in bare if now.traits[t] and not usual.traits[t]]
        has_lost_pad = usual.starts_with_landing_pad and not now.starts_with_landing_pad
        if has_lost_pad and after in tuned.entries:
            losses.append("has lost its landing pad")
        if any(depth for _, depth in now.calls):  # A leaf keeps its return address in a register.
            kept = (Trait.SIGNED_RETURN, Trait.SHADOW_STACK)
            losses += [
                f"has lost its {t.value}" for t in kept if usual.traits[t] > 0 == now.traits[t]
            ]
        called, left = _own_calls(plain, before, tuned), _own_calls(tuned, after, plain)
        if called[_CANARY_CHECK] and not left[_CANARY_CHECK]:
            losses.append("has lost its stack canary")
        for check in filter(None, map(_SIZE_CHECK.fullmatch, sorted(called - left))):
            # Two calls may have been merged into one.
            if not left[check[0]] or left[check[1]] > called[check[1]]:
                losses.append(f"has lost its check of a buffer's size in {check[1]}")
        yield from (Violation(f"{name} {loss}.", frozenset({name})) for loss in losses)


def _own_calls(program: Program, function: int, other: Program) -> Counter[str]:
    """Its calls, with those of the callees that the other build has inlined away.

    So a buffer takes its checks along, into a caller or out of it.
    """
    found, seen, waiting = Counter[str](), {function}, [function]
    while waiting:
        found.update(names := list(program.callees(waiting.pop())))
        apart = (name for name in names if name not in other.by_name)
        new = {callee for name in apart for callee in program.by_name.get(name, ())} - seen
        seen |= new
        waiting += new
    return found


def new_branches(plain: Program, tuned: Program) -> Iterator[Violation]:
    """A function without a conditional branch gains none, but those of callees that it takes in.

    A shared library's function may have branches, and a header may hold its body.
    """

    def is_imported(callee: int | str) -> bool:
        return isinstance(callee, str) and callee != INDIRECT and callee not in plain.by_name

    branching = _reaching(plain, {f for f in plain.bodies if _branches(plain, f)})
    importing = _reaching(
        plain, {f for f, body in plain.bodies.items() if any(is_imported(c) for c, _ in body.calls)}
    )
    branching_now = _reaching(tuned, {f for f in tuned.bodies if _branches(tuned, f)})
    for name, before, after in _pairs(plain, tuned):
        if _branches(plain, before):
            continue
        gone = Counter(plain.callees(before)) - Counter(tuned.callees(after))
        inlined = [f for callee in gone for f in plain.by_name.get(callee, ())]
        if any(map(is_imported, gone)) or not importing.isdisjoint(inlined):
            continue
        if before not in branching:
            has_gained = after in branching_now
        else:
            has_gained = bool(_branches(tuned, after)) and branching.isdisjoint(inlined)
        if has_gained:
            message = f"{name} had no conditional branch, and now has one."
            yield Violation(message, frozenset({name}), TIMING)


def _branches(program: Program, function: int) -> int:
    return program.bodies[function].traits[Trait.CONDITIONAL_BRANCH]


def _reaching(program: Program, functions: set[int]) -> set[int]:
    """The functions, and all that call them at any distance."""
    callers: dict[int | str, list[int]] = {}
    for function, body in program.bodies.items():
        for callee, _ in body.calls:
            callers.setdefault(callee, []).append(function)
    found, waiting = set(functions), list(functions)
    while waiting:
        new = set(callers.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def self_contained(program: Program) -> set[str]:
    """Functions that the program may copy elsewhere: their address is taken, and they can move."""
    movable = (f for f in program.address_taken if _can_move(program, f))
    return {name for function in movable for name in program.names(function)}


def new_references(
    plain: Program, tuned: Program, only_called: Mapping[str, bool]
) -> Iterator[Violation]:
    """Finds functions that could be copied elsewhere, and that now refer to something outside.

    `only_called` has the functions whose address no source takes, and whether each is static.
    Firmware's low addresses often equal a length or a mask, and Thumb code calls by address too.
    """
    for name, before, after in _pairs(plain, tuned):
        if before in plain.address_taken and _can_move(plain, before):
            has_new_table = tuned.names_constants(after) and not plain.names_constants(before)
            is_tied = has_new_table or not _can_move(tuned, after)
            is_unused = after not in tuned.address_taken  # Also by assembly, or a prebuilt file.
            names = plain.names(before)
            if is_tied and not all(
                n in only_called and (only_called[n] or is_unused) for n in names
            ):
                message = (
                    f"{name} could run from a copy, and now refers to something outside itself."
                )
                yield Violation(message, frozenset({name}))


def _can_move(program: Program, function: int) -> bool:
    return not program.bodies[function].traits[Trait.RELATIVE_REFERENCE]


def misaligned_handlers(plain: Program, tuned: Program) -> Iterator[Violation]:
    """RISC-V's `mtvec` takes only multiples of four, and no compiler aligns a handler by itself."""
    for name, before, after in _pairs(plain, tuned) if plain.trap_handlers else ():
        if before in plain.trap_handlers and not before % 4 and after % 4:
            yield Violation(
                f"The trap handler {name} no longer lies at a multiple of four. With "
                "__attribute__((aligned(4))) on it, the search can save more."
            )


def changed_arithmetic(
    plain: Program, tuned: Program, may_fuse: Mapping[str, bool]
) -> Iterator[Violation]:
    """An operation that is fused, split, or done by the compiler may round another way.

    In a function that may not fuse, only the calls of the maths library can. Its other operations
    are exact, however often the compiler merges or repeats them. They still count unless that
    library is a shared one, since a static link can hide its calls behind stubs.
    """
    for name in sorted(may_fuse.keys() & plain.by_name.keys()):
        counts_all = may_fuse[name] or not _imports_maths(plain, name)
        if _arithmetic(plain, name, counts_all) != _arithmetic(tuned, name, counts_all):
            message = f"{name} does other floating-point operations, so it may round otherwise."
            yield Violation(message, frozenset({name}), FLOAT)


def _imports_maths(program: Program, name: str) -> bool:
    callees = (callee for f in program.by_name[name] for callee, _ in program.bodies[f].calls)
    imports = any(isinstance(each, str) and _MATHS_ROUTINE.fullmatch(each) for each in callees)
    return imports and not program.has_symbol("__wrap_")


def _arithmetic(program: Program, name: str, counts_all: bool) -> Counter[object]:
    counts: Counter[object] = Counter()
    for function in program.by_name.get(name, ()):
        traits, callees = program.bodies[function].traits, list(program.callees(function))
        counts.update(each for each in callees if _MATHS_ROUTINE.fullmatch(each))
        counts[Trait.FUSED_OPERATION] += traits[Trait.FUSED_OPERATION]
        if counts_all:
            counts[Trait.FLOAT_OPERATION] += traits[Trait.FLOAT_OPERATION]
            counts.update(each for each in callees if _SOFT_FLOAT_ROUTINE.fullmatch(each))
    return +counts


def _pairs(plain: Program, tuned: Program) -> Iterator[tuple[str, int, int]]:
    """The functions that both files have. Namesakes keep their order, if there are as many."""
    for name in sorted(plain.by_name.keys() & tuned.by_name.keys()):
        before, after = sorted(plain.by_name[name]), sorted(tuned.by_name[name])
        if len(before) == len(after):
            yield from ((name, usual, now) for usual, now in zip(before, after, strict=True))
