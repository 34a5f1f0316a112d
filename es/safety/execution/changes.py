"""Which functions of an image have other code than their namesakes in the plain one."""

from __future__ import annotations

import re

from es.safety.execution.image import ImageSymbol, LoadedImage


def changed_functions(plain: LoadedImage, other: LoadedImage) -> list[ImageSymbol]:
    """The functions of `other` that have no namesake with the same code, addresses apart."""
    return [
        function
        for function in other.functions
        if not any(
            _outline(plain, namesake) == _outline(other, function)
            for namesake in plain.functions.namesakes(function)
        )
    ]


_ADDRESS_PART = re.compile(r"(?<=rip [-+] )\w+|(?<=pc, #)\w+|0x[0-9a-f]{5,}")
_MAKES_ADDRESS = re.compile(r"(?:adrp?|mov[wt]|auipc|(?:c\.)?lui) ")


def _outline(image: LoadedImage, function: ImageSymbol) -> list[object]:
    """The function's instructions, without what changes when other code moves."""
    outline: list[object] = []
    partial: set[str] = set()  # The registers that hold the upper part of an address.
    for _, _, text, operation, destination in function.instructions:
        if destination is not None:
            callee = image.functions.at(destination)
            where = destination - function.start if callee is function else callee and callee.name
            outline.append((text.split()[0], *operation.reads, where))
        elif _MAKES_ADDRESS.match(text):
            outline.append(text.partition(",")[0])
            partial.update(operation.writes)
        elif not partial.isdisjoint((*operation.reads, *operation.bases)) or "gp" in text:
            outline.append(re.sub(r"(?<!\w)-?(?:0x[0-9a-f]+|\d+)", "", text))
            partial.difference_update(operation.writes)
        else:
            outline.append(_ADDRESS_PART.sub("", text))
            partial.difference_update(operation.writes)
    return outline
