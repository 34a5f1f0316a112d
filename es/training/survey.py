"""A first look at a capped sample of modules, and the seeded draws that a run makes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from es.compiler.answers import feature_rows
from es.compiler.corpus import Module
from es.compiler.job import Result
from es.errors import InputError
from es.policy.arithmetic import Rows


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Random numbers that depend on nothing but these three."""
    key = (int.from_bytes(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def sample_evenly(
    projects: Sequence[Sequence[Module]], cap: int, rng: np.random.Generator
) -> list[list[Module]]:
    """At most `cap` modules, in their order. What small projects leave goes to the others."""
    samples: list[list[Module]] = [[] for _ in projects]
    by_size = sorted(range(len(projects)), key=lambda index: len(projects[index]))
    for done, index in enumerate(by_size):
        modules = projects[index]
        count = min(len(modules), cap // (len(projects) - done))
        samples[index] = [modules[i] for i in np.sort(rng.choice(len(modules), count, False))]
        cap -= count
    return samples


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
