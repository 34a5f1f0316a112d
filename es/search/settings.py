"""What a search starts from, what it may spend, and what it must respect."""

from dataclasses import dataclass

from es.jobs import Output
from es.policy.policy import COMPILER, Policy
from es.policy.scope import Scope
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.search.speed import SpeedLimit

INLINING, OPTIONS, ALLOCATION, ORDER = LEVERS = ("inlining", "options", "allocation", "order")


@dataclass(frozen=True, kw_only=True)
class TuningSettings:
    """The settings of one search."""

    budget: Budget
    seed: int = 0
    levers: tuple[str, ...] = (INLINING,)
    allow: frozenset[str] = frozenset()  # The names that --allow gave.
    start: Policy = COMPILER
    adviser: Policy = COMPILER  # Its network orders the first moves.
    by_caller: bool = False
    check: UserCommand | None = None
    speed: SpeedLimit | None = None
    max_stack_growth: int | None = None
    max_options: int | None = None  # For the whole program.
    keep_functions: tuple[str, ...] = ()  # Patterns of names.
    scope: Scope | None = None  # The part of the user's build that the result is for.

    @property
    def outputs(self) -> Output:
        """What the project's builds must tell."""
        return Output.FUNCTION_SIZES | Output.CALL_SITES | Output.STACK_FRAMES
