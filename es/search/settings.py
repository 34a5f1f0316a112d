"""What a search starts from, what it may spend, and what it must respect."""

from dataclasses import dataclass

from es.jobs import Output
from es.policy.policy import COMPILER, Policy
from es.policy.program import ProgramPolicy, bundled_program_policy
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
    guesses: bool = False  # Whether a program policy makes the first build and orders later ones.
    own_guess: ProgramPolicy | None = None  # By default, that policy is the compiler's bundled one.
    names_guess: bool = False  # Whether --policy has asked for it.
    by_caller: bool = False
    check: UserCommand | None = None
    speed: SpeedLimit | None = None
    max_stack_growth: int | None = None
    max_options: int | None = None  # For the whole program.
    keep_functions: tuple[str, ...] = ()  # Patterns of names.
    scope: Scope | None = None  # The part of the user's build that the result is for.

    def guess_for(self, compiler: str) -> ProgramPolicy | None:
        return (self.own_guess or bundled_program_policy(compiler)) if self.guesses else None

    @property
    def only_guesses(self) -> bool:
        """Whether the user has named a policy that reads the link, and wants no search after it."""
        return (self.names_guess or self.start.lacks_link_facts) and self.budget.max_builds == 0

    @property
    def outputs(self) -> Output:
        """What the project's builds must tell."""
        return Output.FUNCTION_SIZES | Output.CALL_SITES | Output.STACK_FRAMES
