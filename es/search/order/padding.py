"""An order in which sections need less padding to be aligned."""

from collections import deque
from collections.abc import Callable

from es.search.order.blocks import Block, Layout, runs_of


def end_of(layout: Layout) -> int:
    """The address after the last block, if the first stays where it is."""
    end = layout[0].address
    for block in layout:
        end += -end % block.alignment + block.size
    return end


def tightly_packed(layout: Layout) -> Layout:
    """The shortest of a few orders. On a tie, it is the one that is nearest to the given one."""
    by_turn = _packed(layout, lambda block: block.address)
    return min(layout, by_turn, _packed(layout, lambda block: -block.alignment), key=end_of)


def _packed(layout: Layout, preference: Callable[[Block], int]) -> Layout:
    """Of the blocks that need the least padding at each step, it takes the lowest `preference`."""
    packed = list(layout)
    for run in runs_of(layout):
        end, waiting = end_of(packed[: run.start]), dict[int, deque[Block]]()
        for place in run:
            waiting.setdefault(layout[place].alignment, deque()).append(layout[place])
        for place in run:
            firsts = (queue[0] for queue in waiting.values() if queue)
            *_, alignment = min((-end % b.alignment, preference(b), b.alignment) for b in firsts)
            block = packed[place] = waiting[alignment].popleft()
            end += -end % alignment + block.size
    return packed
