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

    def groups(self, most: int) -> list[list[str]]:
        """The groups to try at once. There are several only where options are tried alone."""
        return [self.group] if self._size > 1 else [[name] for name in self.waiting[:most]]

    def go_singly(self) -> None:
        """Hands out no group until the next option goes, which gives every option a figure."""
        self._size = 1

    def measure_again(self) -> None:
        """Puts the kept options at the end of the queue. Their figures hold until then."""
        self.waiting += [name for name in self.savings if name not in self.waiting]

    def tell(self, growth: int, group: Sequence[str] = ()) -> None:
        """Takes the bytes that leaving out the group added. By default that is `self.group`."""
        group = group or self.group
        if growth > 0 and len(group) > 1:
            self._size = len(group) // 2
            return
        self.waiting = [name for name in self.waiting if name not in group]
        if growth > 0:
            self.savings[group[0]] = growth
        else:
            self.savings = {n: saved for n, saved in self.savings.items() if n not in group}
            self._size = max(min(2 * self._size, len(self.waiting) // 3), 1)
