"""Finds the addresses that a run treats as numbers, as a hash of a pointer does.

What such a run does next depends on where the link has put things, and not only on the code.
"""

from __future__ import annotations

import re
from collections.abc import Collection

import unicorn

from es.safety.execution.image import ImageSymbol
from es.safety.execution.inputs import Values
from es.safety.execution.machine import Emulator
from es.safety.execution.targets import FLAGS

_SCRAMBLES = re.compile(
    r"(?:c\.)?(?:[ius]?div|rem|[ius]?mul|s[ah]r|[al]sr|sr[al]|ro[lr]|ubfx)|.*, [al]sr #"
)
_LEAST_ADDRESS = 1 << 16  # A smaller number is more likely no address at all.


class AddressWatcher(Emulator):
    """A machine that looks at the operands of each division, product and shift to the right."""

    def _add_hooks(self) -> None:
        self.processor.hook(unicorn.UC_HOOK_CODE, self._on_instruction)

    def scrambled(
        self, function: ImageSymbol, values: Values, stubs: Collection[str], limit: int
    ) -> set[int]:
        """Runs the input, and returns the addresses in the image that were such operands."""
        self._scrambled: set[int] = set()
        self.run(function, values, stubs, limit)
        return self._scrambled

    def _on_instruction(self, _engine: int, address: int, _size: int, _data: None) -> None:
        instruction = self.image.code.get(address)
        if instruction and _SCRAMBLES.match(instruction.text):
            operands = map(self.processor.register, instruction.operation.reads.keys() - {FLAGS})
            self._scrambled.update(
                each for each in operands if each >= _LEAST_ADDRESS and self.image.segment_at(each)
            )
