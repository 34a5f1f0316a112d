"""Decisions by callee as function attributes, which any clang takes without a plugin.

They move only the inliner's threshold, so `noinline` and target-feature checks still hold.
"""

import re
from collections.abc import Iterable

THRESHOLD_ATTRIBUTE = {
    True: "function-inline-threshold=100000",
    False: "function-inline-threshold=-100000",
}
# Questions carry no names, but an attribute on a callee sets its cost_estimate. No real call
# costs this much, so these costs tell a network's answerer of a decision by name.
MARKED_COSTS = {-1_000_000_007: True, 1_000_000_007: False}
MARKING_ATTRIBUTE = {
    inline: f"function-inline-cost={cost}" for cost, inline in MARKED_COSTS.items()
}
# Without the full cost, the inliner gives up at its usual threshold before it reads ours. It also
# changes a few other decisions, so every route gives it to the same modules.
FULL_COST = "-inline-cost-full"


def removal_flags(rows: Iterable[tuple[str, str]]) -> list[str]:
    """LLVM ends the name at the first colon, and a flag file has no way to quote a word."""
    plain = [f"{name}:{attribute}" for name, attribute in rows if re.fullmatch(r"[\w.$]+", name)]
    return [word for row in plain for word in ("-mllvm", f"-force-remove-attribute={row}")]


def attribute_file(rows: Iterable[tuple[str, str]]) -> bytes:
    """The side file that gives each function its attribute. Names in the IR are UTF-8."""
    # LLVM ends the name at the first comma, and would read the rest as an attribute.
    return "".join(f"{name},{attribute}\n" for name, attribute in rows if "," not in name).encode()
