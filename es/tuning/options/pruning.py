"""Finding the options that earn nothing, in fewer builds than there are options."""

from collections.abc import Sequence


class Pruner:
    """A queue of options, the least promising first, that hands out groups to leave out.

    A group that is not missed goes. One that is missed is halved, until one option is left, which
    has then earned its place.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.waiting = list(names)
        self.savings: dict[str, int] = {}  # The bytes that were lost without each kept option.
        self._size = max(len(names) // 4, 1)

    @property
    def group(self) -> list[str]:
        return self.waiting[: self._size]

    def tell(self, growth: int) -> None:
        """Takes the bytes that leaving out `group` added."""
        group = self.group
        if growth <= 0:
            del self.waiting[: len(group)]
            self._size = max(min(2 * self._size, len(self.waiting) // 3), 1)
        elif len(group) == 1:
            self.savings[self.waiting.pop(0)] = growth
        else:
            self._size = len(group) // 2
