"""A rough measure of what inlining a call costs, whichever compiler built it."""

from collections.abc import Sequence

from es.policy.names import FunctionKey
from es.project.build import Site
from es.project.project import Project

# LLVM's cost counts 5 for an instruction. At this cost, a body is about as large as a call.
EVEN_COST = -20
_COST_OF_A_STATEMENT, _STATEMENTS_OF_A_CALL = 4, 4  # For a compiler that reports no cost.


def usual_cost(project: Project, function: FunctionKey, sites: Sequence[Site]) -> float:
    """What the compiler takes a call's inlining to cost."""
    if (statements := project.catalog.statements.get(function)) is not None:
        return EVEN_COST + _COST_OF_A_STATEMENT * (statements - _STATEMENTS_OF_A_CALL)
    return sum(site.plain_cost for site in sites) / len(sites)
