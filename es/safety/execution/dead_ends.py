"""Telling that a call through a pointer never returns, which only its type in the source says.

A compiler puts any code it likes after such a call. So it is one if both images go on with code
that other paths lead to, and if runs that agree show those two places to be different ones.
"""

from __future__ import annotations

from collections.abc import Iterator

from es.safety.execution.image import LoadedImage
from es.safety.execution.instructions import Control
from es.safety.execution.records import Outcome

Places = tuple[int, int]  # In the plain image and in the other.


class DeadEnds:
    """What the runs of a plain image and another show about their calls through pointers."""

    def __init__(self, plain: LoadedImage, other: LoadedImage) -> None:
        self._ours, self._theirs = _shared_returns(plain), _shared_returns(other)
        self._images = plain, other
        self._reached: set[tuple[frozenset[int], frozenset[int]]] = set()

    def note_agreement(self, ours: Outcome, theirs: Outcome) -> None:
        self._reached.add(
            (self._ours.intersection(ours.blocks), self._theirs.intersection(theirs.blocks))
        )

    def suspected(self, ours: Outcome, theirs: Outcome) -> Iterator[Places]:
        """Where the two runs went on after each call that may never return."""
        for a, b in zip(ours.events, theirs.events, strict=False):
            if a.action != b.action:
                break
            is_shared = a.returns_to in self._ours and b.returns_to in self._theirs
            if is_shared and not all(map(_is_skipped, self._images, (a.returns_to, b.returns_to))):
                yield a.returns_to, b.returns_to

    def are_unlike(self, places: Places) -> bool:
        """Whether some runs that agree have reached only one of the two."""
        return any((places[0] in ours) != (places[1] in theirs) for ours, theirs in self._reached)


def _shared_returns(image: LoadedImage) -> frozenset[int]:
    """The places that follow a call through a pointer, and that a branch leads to as well."""
    code = image.code.values()
    calls = (e for e in code if e.operation.flow is Control.CALL and e.destination is None)
    return frozenset({e.address + e.size for e in calls} & {e.destination or 0 for e in code})


def _is_skipped(image: LoadedImage, place: int) -> bool:
    """Whether the branch before the call leads to this place after it, as in `if (f) f();`."""
    function = image.functions.at(place - 1)
    before = (each for each in function.instructions if each.address < place) if function else ()
    jumps = [each for each in before if each.operation.flow not in (Control.NEXT, Control.CALL)]
    return bool(jumps) and jumps[-1].destination == place
