"""Finds the addresses that a run treats as numbers, as a hash of a pointer does.

What such a run does next depends on where the link has put things, and not only on the code.
"""

from __future__ import annotations

import re
from collections.abc import Collection

import unicorn

from es.safety.execution.explorer import MAX_TRACED_BLOCKS
from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import Values
from es.safety.execution.machine import Emulator
from es.safety.execution.targets import FLAGS

_SCRAMBLES = re.compile(r"(?:c\.)?(?:[ius]?div|rem|[ius]?mul|s[ah]r|[al]sr|sr[al]|ro[lr]|ubfx)")
_SHIFTED_OPERAND = re.compile(r"(\w+), [al]sr #")
_LEAST_ADDRESS = 1 << 16  # A smaller number is more likely no address at all.


class AddressWatcher(Emulator):
    """A machine that looks at the operands of each division, product and shift to the right."""

    def _add_hooks(self) -> None:
        self.processor.hook(unicorn.UC_HOOK_CODE, self._on_instruction)

    def scrambled(self, function: ImageSymbol, values: Values, stubs: Collection[str]) -> set[int]:
        """Runs the input, and returns the addresses in the image that were such operands."""
        self._scrambled: set[int] = set()
        self.run(function, values, stubs, MAX_TRACED_BLOCKS)
        return self._scrambled

    def _on_instruction(self, _engine: int, address: int, _size: int, _data: None) -> None:
        if not (instruction := self.image.code.get(address)):
            return
        operands = {n: size for n, size in instruction.operation.reads.items() if n != FLAGS}
        if shifted := _SHIFTED_OPERAND.search(instruction.text):
            operands = dict(self.target.aliases.get(shifted[1], ()))
        # Above a narrow operand, a register may still hold the rest of an address.
        if (shifted or _SCRAMBLES.match(instruction.text)) and min(
            operands.values(), default=0
        ) > 2:
            held = map(self.processor.register, operands)
            self._scrambled.update(
                n for n in held if n >= _LEAST_ADDRESS and self.image.segment_at(n)
            )
