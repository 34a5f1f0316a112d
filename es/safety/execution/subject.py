"""What all the machines that run one image know about it."""

from __future__ import annotations

from collections.abc import Sequence

from es.safety.execution import library, strings
from es.safety.execution.image import LoadedImage
from es.safety.execution.instructions import Control, PlacedOperation
from es.safety.execution.memory import AddressMap
from es.safety.execution.signatures import Signatures, unread_writes


class Subject:
    """An image with what is inferred about it. One that is compared shares the `plain` one's map
    of memory, and its knowledge of the calls that end a run."""

    def __init__(self, image: LoadedImage, plain: Subject | None = None) -> None:
        self.image = image
        self.layout: AddressMap = plain.layout if plain else AddressMap(image)
        self.signatures = Signatures(image)
        own = {name for function in self.signatures.never_returning for name in function.names}
        self.never_returning: set[str] = plain.never_returning if plain else own
        self.dead_ends = frozenset[int]()  # What follows calls through pointers that never return.
        self.library = frozenset(name for name in image.functions.by_name if library.stand_in(name))
        self.string_members = frozenset(e.name for e in image.imports if strings.stand_in(e.name))
        self.block_ends: dict[int, int] = {}  # For each block that has run.
        self._sure_arguments: dict[tuple[int, ...], dict[str, int]] = {}

    def instructions(self, block: int) -> list[PlacedOperation]:
        return list(self.image.block(block, self.block_ends[block]))

    def sure_arguments(self, blocks: Sequence[int]) -> dict[str, int]:
        """The registers that surely hold arguments of the unknown callee of these blocks."""
        key = tuple(blocks[-5:])
        if key not in self._sure_arguments:
            target = self.image.target
            found = unread_writes(self._path_to_call(key))
            count = max((n for n, r in enumerate(target.arguments, 1) if r in found), default=0)
            # On 32 bits, an argument of 64 bits may leave the register before it unused.
            gaps = target.arguments[1 : max(count - 2, 0) : 2] if target.word == 4 else ()
            sure = [r for r in target.arguments[:count] if r in found or r not in gaps]
            sure += [r for r in target.other_arguments if r in found]
            self._sure_arguments[key] = {r: min(found.get(r, 4), 4) for r in sure}
        return self._sure_arguments[key]

    def _path_to_call(self, blocks: tuple[int, ...]) -> list[PlacedOperation]:
        path: list[PlacedOperation] = []
        for block in reversed(blocks):
            code, owner = self.instructions(block), self.image.functions.at(block)
            if code and path:
                flow = code[-1].operation.flow
                following = self.image.functions.at(path[0].address)
                shared = any(each and each.is_fragment for each in (owner, following))
                within = owner is following and flow in (Control.NEXT, Control.JUMP)
                direct = flow is Control.RETURN or code[-1].destination == path[0].address
                if not within and not (shared and direct and flow is not Control.BRANCH):
                    break
                if flow is Control.RETURN and not (owner and owner.is_fragment):
                    break
            path = code + path
        return path
