"""The seeded random draws that a run makes."""

from collections.abc import Sequence

import numpy as np

from es.compilers.base import Module


def random_stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Random numbers that depend on nothing but these three arguments."""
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
