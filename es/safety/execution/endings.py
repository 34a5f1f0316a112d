"""Which functions of an image never return, as a handler of fatal errors does not.

A compiler puts any code it likes after a call of one, so a made-up return from it would run code
that differs from build to build.
"""

from __future__ import annotations

from es.safety.execution.image import ImageSymbol, LoadedImage
from es.safety.execution.instructions import Control, PlacedOperation


def never_returning(image: LoadedImage) -> frozenset[ImageSymbol]:
    """The functions with no way out but a call, a trap, or a jump to another such function."""
    exits = {function: _exits(function, image) for function in image.functions}
    found = {function for function in exits if not function.is_fragment}
    while returning := {function for function in found if not exits[function] <= found}:
        found -= returning
    return frozenset(found)


def never_returned_from(image: LoadedImage) -> set[int]:
    """Callees that some function ends with, and that no call has code of its own to return to."""
    calls = [each for each in image.code.values() if each.operation.flow is Control.CALL]
    entered = {each.destination for each in image.code.values()} | image.functions.by_start.keys()
    lasts = {each.address for each in map(_last_instruction, image.functions) if each}
    final = {each.destination for each in calls if each.address in lasts}
    followed = {
        each.destination
        for each in calls
        if each.address not in lasts and each.address + each.size not in entered
    }
    return {callee for callee in final - followed if callee is not None}


def _last_instruction(function: ImageSymbol) -> PlacedOperation | None:
    real = (each for each in reversed(function.instructions) if not each.operation.padding)
    return next(real, None)


def _exits(function: ImageSymbol, image: LoadedImage) -> set[ImageSymbol | None]:
    """The functions that it jumps to. None stands for a return, or for any unknown way out."""
    last = _last_instruction(function)
    ends = (Control.CALL, Control.JUMP, Control.TRAP)
    if last is None or last.operation.flow not in ends or last.operation.conditional:
        return {None}
    found: set[ImageSymbol | None] = set()
    for each in function.instructions:
        flow, destination = each.operation.flow, each.destination
        if flow in (Control.RETURN, Control.UNKNOWN):
            found.add(None)
        elif flow in (Control.JUMP, Control.BRANCH):
            found.add(None if destination is None else image.functions.at(destination))
    return found - {function}
