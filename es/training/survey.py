"""A run's first look at a sample of the modules."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.errors import InputError
from es.jobs import Result
from es.policy.arithmetic import Rows
from es.project.build import BuildSummary


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The facts about the corpora that a run measures once, before its first step."""

    module_cap: int  # The most modules in any sample. A small first budget lowers it.
    feature_names: Sequence[str]
    sharing: Sequence[Mapping[str, int]]  # The `sharing_counts` of each training corpus.
    typical_bytes: float  # The mean size of a module.
    idle_modules: int  # How many of the surveyed modules have no decision to make.
    baseline: Sequence[BuildSummary]  # One for each validation project.
    base_bytes: int | None = None  # Their size under the base policy, if there is one.


def observed_rows(results: Mapping[Module, Result]) -> tuple[tuple[str, ...], Rows]:
    """The features' names, and every question that was asked."""
    seen = [r.observations for r in results.values() if r.observations and r.observations.data]
    if not seen:
        module = next(iter(results))
        raise InputError(
            f"clang has no inlining decision to make in {len(results)} modules tried, such as "
            f"{module.label} at -{module.level}. Make the corpus from a build at -Oz or -Os."
        )
    return seen[0].feature_names, np.concatenate([feature_rows(each) for each in seen])


def sharing_counts(results: Iterable[Result]) -> dict[str, int]:
    """How many of one project's modules hold or call each function, where several do."""
    counts: Counter[str] = Counter()
    for result in results:
        held = result.sizes.groups if result.sizes else ()
        counts.update({*held, *(site.callee for site in result.call_sites)})
    return {name: count for name, count in sorted(counts.items()) if count > 1}
