"""A way in which a build breaks one of the rules for what a result may change."""

from typing import NamedTuple

# The rules that --allow can lift, by the names that it takes.
STACK, RAM, FLOAT, TIMING = LIFTABLE_RULES = ("stack", "ram", "float", "timing")


class Violation(NamedTuple):
    """What changed, in a sentence, and the names of the functions that are to blame."""

    message: str
    functions: frozenset[str] = frozenset()
    rule: str | None = None  # The name that lifts it, if any does.
