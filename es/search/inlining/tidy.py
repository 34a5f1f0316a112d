"""Leaving out the decisions that the compiler would make by itself."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from es.policy.names import EVERY_CALLER, Choice, Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.search.passes import (
    Rejection,
    Steps,
    Trial,
    View,
    build,
    keep,
)

TIDY_BUILDS = 2


def without_idle_decisions(built: Build, baseline: Build) -> Policy:
    """The build's policy, less the decisions that cannot have changed it, going by their costs.

    No threshold is negative, and none is taken to pass the highest cost that the baseline inlined.
    """
    if all(site.cost is None for site in built.every_site()):
        return built.policy
    choices, highest = built.choices, _highest_inlined_cost(baseline)
    costs = defaultdict(list)
    for site in built.every_site():
        for choice in ((EVERY_CALLER, site.callee), (site.caller, site.callee)):
            if site.decidable and choice in choices:
                costs[choice].append(math.nan if site.cost is None else site.cost)

    def is_idle(choice: Choice, inline: bool) -> bool:
        caller, callee = choice
        if caller != EVERY_CALLER and (EVERY_CALLER, callee) in choices:
            return False
        if not _costs_decide(built.policy):
            return not costs[choice]
        return all(cost < 0 if inline else cost > highest for cost in costs[choice])

    needed = {choice: inline for choice, inline in choices.items() if not is_idle(choice, inline)}
    return replace(built.policy, decisions=Decisions.of(needed))


def tidy(view: View, banned: Collection[FunctionKey]) -> Steps[None]:
    """Builds without the doubtful decisions too, and puts back those that are missed.

    These builds give every module the whole policy, so they also measure just what will ship.
    """
    project, best, limits = view.project, view.best, view.limits
    lean = without_idle_decisions(best, project.baseline)
    yield from keep(Trial.of(lean, best), replace(best, policy=lean))
    needed, by_cost = lean.decisions.choices(), _costs_decide(best.policy)
    if not needed or not view.meter.allows(1 if by_cost else 2, whole=True):
        return
    undecided: Build | Rejection = project.baseline
    if not by_cost:
        policy = replace(best.policy, decisions=Decisions())
        (undecided,) = yield from build(Trial.of(policy, best, protected=False))
    if not isinstance(undecided, Build):
        return
    usual = CallGraph(undecided)
    graph, highest = CallGraph(best), _highest_inlined_cost(project.baseline)

    def is_doubtful(choice: Choice, inline: bool) -> bool:
        sites = graph.sites(choice)
        if not by_cost or any(site.cost is None for site in sites):
            return not sites or usual.outcome(choice) == inline
        # Between no threshold and the highest, the outcome depends on where the call stands.
        if inline:
            return all((site.cost or 0) <= highest for site in sites)
        return all((site.cost or 0) >= 0 for site in sites)

    dropped = {choice for choice, inline in needed.items() if is_doubtful(choice, inline)}
    while view.meter.allows(1, whole=True):
        choices = {choice: inline for choice, inline in needed.items() if choice not in dropped}
        trial = Trial.of(replace(lean, decisions=Decisions.of(choices)), None, protected=False)
        (built,) = yield from build(trial)
        missed: set[Choice] = set()
        if isinstance(built, Build):
            after = CallGraph(built)
            missed = {c for c in dropped if any(s.inlined != needed[c] for s in after.sites(c))}
            is_allowed = not limits.functions_at_fault(built) and not any(
                f in limits.fixed_decisions or f in banned for _, f in missed
            )
            if is_allowed and (built.linked_bytes <= best.linked_bytes or not dropped):
                if built.linked_bytes < project.baseline.linked_bytes:
                    yield from keep(trial, built)
                return
        if not dropped:
            return
        dropped = dropped - missed if missed else set()


def _costs_decide(policy: Policy) -> bool:
    """Whether calls without a decision are left to the compiler's usual thresholds."""
    return replace(policy, decisions=Decisions()).is_compiler


def _highest_inlined_cost(baseline: Build) -> int:
    sites = baseline.every_site()
    return max((site.cost or 0 for site in sites if site.inlined and site.decidable), default=0)
