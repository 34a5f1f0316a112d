"""Leaving out the decisions that the compiler would make by itself."""

import math
from collections import defaultdict
from dataclasses import replace

from es.tuning.budget import Budget
from es.tuning.builder import Builder
from es.tuning.catalog import EVERY_CALLER, Choice
from es.tuning.graph import CallGraph
from es.tuning.limits import Limits
from es.tuning.snapshot import Snapshot

TIDY_BUILDS = 2


def necessary(builder: Builder, snapshot: Snapshot) -> dict[Choice, bool]:
    """Without those that the costs show to be idle, so that the build stays the same.

    No threshold is negative, and none is taken to pass the highest cost that the baseline inlined.
    """
    choices, highest = snapshot.choices, _highest_inlined_cost(builder)
    costs = defaultdict(list)
    for site in snapshot.every_site():
        for choice in ((EVERY_CALLER, site.callee), (site.caller, site.callee)):
            if site.optional and choice in choices:
                costs[choice].append(math.nan if site.cost is None else site.cost)

    def is_idle(choice: Choice, inline: bool) -> bool:
        caller, callee = choice
        if caller != EVERY_CALLER and (EVERY_CALLER, callee) in choices:
            return False
        if builder.template.network:
            return not costs[choice]
        return all(cost < 0 if inline else cost > highest for cost in costs[choice])

    return {choice: inline for choice, inline in choices.items() if not is_idle(choice, inline)}


def tidied(builder: Builder, best: Snapshot, budget: Budget, limits: Limits) -> Snapshot:
    """Builds without the doubtful decisions too, and puts back those that are missed.

    These builds give every module the whole policy, so they also measure just what will ship.
    """
    needed, graph = necessary(builder, best), CallGraph(best)
    fallback, cost = replace(best, choices=needed), len(builder.open)
    if not needed or not budget.allows(cost * (1 + bool(builder.template.network))):
        return fallback
    usual = (
        CallGraph(builder.build({}, best))
        if builder.template.network
        else CallGraph(builder.baseline)
    )
    highest = _highest_inlined_cost(builder)

    def is_doubtful(choice: Choice, inline: bool) -> bool:
        sites = graph.sites(choice)
        if builder.template.network or any(site.cost is None for site in sites):
            return not sites or usual.outcome(choice) == inline
        # Between no threshold and the highest, the outcome depends on where the call stands.
        if inline:
            return all((site.cost or 0) <= highest for site in sites)
        return all((site.cost or 0) >= 0 for site in sites)

    dropped = {choice for choice, inline in needed.items() if is_doubtful(choice, inline)}
    while budget.allows(cost):
        choices = {choice: inline for choice, inline in needed.items() if choice not in dropped}
        trial = builder.build_whole(choices)
        after = CallGraph(trial)
        missed = {c for c in dropped if any(s.inlined != needed[c] for s in after.sites(c))}
        is_sound = not (trial.failures or limits.offenders(trial))
        is_allowed = is_sound and all(limits.is_free(callee) for _, callee in missed)
        if is_allowed and (trial.total <= best.total or not dropped):
            is_better = trial.total < builder.baseline.total and not builder.complaint(trial)
            return trial if is_better else fallback
        if not dropped:
            break
        dropped = dropped - missed if missed else set()
    return fallback


def _highest_inlined_cost(builder: Builder) -> int:
    sites = builder.baseline.every_site()
    return max((site.cost or 0 for site in sites if site.inlined and site.optional), default=0)
