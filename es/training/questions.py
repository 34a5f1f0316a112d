"""The questions of one project's build, and how a callee's worth is shared out among them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.jobs import Result
from es.project.build import Site
from es.project.catalog import Catalog
from es.training.fitting import Examples
from es.training.flips import UnlinkedBuild


class Effect(NamedTuple):
    """What inlining some calls of one callee does to the linked size."""

    sites: Sequence[int]
    growth: np.ndarray  # For each site, in the functions that hold it.
    freed: float  # Elsewhere: mostly the callee itself.
    removes_callee: bool


class Questions:
    """The call sites that a network decided in a sample of one project.

    `sites`, `modules`, `copies` and `rows` have one entry for each.
    """

    def __init__(self, results: Mapping[Module, Result]) -> None:
        self.catalog = Catalog(list(results))
        self.build = UnlinkedBuild(self.catalog, results.values())
        self.sites: list[Site] = []
        self.modules: list[Module] = []
        self.feature_names: Sequence[str] = ()
        copies: list[float] = []
        tables = []
        for index, (module, result) in enumerate(results.items()):
            asked = [site for site in self.build.sites[index] if site.decidable]
            if not asked or len(asked) != result.decision_count or not result.observations:
                continue
            self.feature_names = result.observations.feature_names
            tables.append(feature_rows(result.observations))
            self.sites += asked
            self.modules += [module] * len(asked)
            copies += self._copies(index)
        self.copies = np.array(copies)
        self.rows = np.concatenate(tables) if tables else np.empty((0, 0), np.int64)

    def column(self, name: str) -> np.ndarray:
        return self.rows[:, self.feature_names.index(name)]

    def by_module(self, sites: Sequence[int]) -> dict[Module, list[int]]:
        """The positions in `sites` of each module's calls."""
        positions = defaultdict(list)
        for position, site in enumerate(sites):
            positions[self.modules[site]].append(position)
        return positions

    def examples(self, effects: Iterable[Effect]) -> Examples:
        worth, users = np.zeros(len(self.rows)), self.column("callee_users")
        for effect in effects:
            sites = np.array(effect.sites)
            if not effect.removes_callee:
                worth[sites] += effect.freed / len(sites) - effect.growth
                continue
            # A module's calls stand or fall together. That is settled before any is inlined,
            # while the callee has all its users.
            modules = self.by_module(effect.sites)
            for positions in modules.values():
                own = sites[positions]
                first = own[users[own] == users[own].max()]
                saved = effect.freed / len(modules) - effect.growth[positions].sum()
                worth[first] += saved / len(first)
        told = np.flatnonzero(worth)
        return Examples(self.feature_names, self.rows[told], worth[told])

    def _copies(self, module: int) -> list[float]:
        """How many times the link holds each call, or the body that took its place."""
        emitted = {f: 1 / len(each) for f, each in self.build.copies.items() if module in each}
        bodies = defaultdict(float, emitted)
        copies = []
        for site in reversed(self.build.sites[module]):
            if site.decidable:
                # A call that stays is asked about again wherever its caller is inlined.
                copies.append(bodies[site.caller] if site.inlined else emitted.get(site.caller, 0))
            if site.inlined:
                bodies[site.callee] += bodies[site.caller]
        return copies[::-1]
