"""The questions of one project's build, and what each answer is worth, measured or estimated."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.compilers.facts import Linkage
from es.jobs import Result
from es.policy.policy import OZ_RULE
from es.project.build import Site
from es.project.catalog import Catalog
from es.training.fitting import Examples
from es.training.flips import UnlinkedBuild
from es.training.histories import Histories
from es.training.links import KnownLink

Sites = Sequence[int]  # Calls of one callee that were all decided alike.

_LEAST_SAMPLES = 12
_SMALL_BODY = 30  # Bytes. Errors grow with a body's size, but do not shrink below this one's.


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

    def __init__(self, results: Mapping[Module, Result], link: KnownLink | None = None) -> None:
        self.catalog = Catalog(list(results))
        self.link = link and link.within(self.catalog)
        self.build = self.build_of(results)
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
        self.lengths = [len(table) for table in tables]  # How many questions each module asked.
        self.histories: Histories | None = None  # A probe sets them for a network with memory.
        self.rows = np.concatenate(tables) if tables else np.empty((0, 0), np.int64)

    def build_of(self, results: Mapping[Module, Result]) -> UnlinkedBuild:
        return UnlinkedBuild(self.catalog, results.values(), self.link)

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
        return Examples(self.feature_names, self.rows, worth, self.histories).taken(worth != 0)

    def _copies(self, module: int) -> list[float]:
        """How many times the link holds each call, or the body that took its place."""
        held = self.build.copies.items()
        emitted = {f: self.build.share(f) / len(each) for f, each in held if module in each}
        bodies = defaultdict(float, emitted)
        copies = []
        for site in reversed(self.build.sites[module]):
            if site.decidable:
                # A call that stays is asked about again wherever its caller is inlined.
                copies.append(bodies[site.caller] if site.inlined else emitted.get(site.caller, 0))
            if site.inlined:
                bodies[site.callee] += bodies[site.caller]
        return copies[::-1]


def estimated(
    questions: Questions, measured: Sequence[Effect], flips: Sequence[Sites]
) -> list[Effect]:
    """Estimates each flip's effect from the measured ones, at calls that `-Oz` would not inline.

    A compile can try only flips that touch few functions, and those are the ones that pay. Fitted
    to them alone, a network never meets the much-used callee that it must not inline.

    The effect of a smaller callee depends on what folds around it, which no regression can see.
    """
    model = _Model(questions)
    known = [effect for effect in measured if model.covers(effect.sites)]
    if len(known) < _LEAST_SAMPLES:
        return []
    growth = _least_squares(
        [model.terms(effect.sites).sum(axis=0) for effect in known],
        [effect.growth.sum() for effect in known],
        [model.spread(effect.sites) for effect in known],
    )
    outcomes = defaultdict(list)
    for effect in known:
        outcomes[model.kind(effect.sites)].append(effect.removes_callee)

    def effect_of(sites: Sites) -> Effect:
        chance = fmean(outcomes[model.kind(sites)] or [0])
        return Effect(sites, model.terms(sites) @ growth, chance * model.body(sites), chance > 0.5)

    return [effect_of(sites) for sites in flips if model.covers(sites)]


class _Model:
    """The terms of the regression, and a callee's size where the build has no copy of it."""

    def __init__(self, questions: Questions) -> None:
        self._questions, self._bytes = questions, questions.build.sizes
        self._costs = questions.column(OZ_RULE.feature)

    def covers(self, sites: Sites) -> bool:
        return bool(
            self._costs[sites].min() >= OZ_RULE.below and self._questions.copies[sites].any()
        )

    def body(self, sites: Sites) -> float:
        """The callee's bytes, or what they would be."""
        size = self._bytes.get(self._questions.sites[sites[0]].callee)
        return size or max(float(self._body_terms(sites[0]) @ self._body_fit), 1)

    def terms(self, sites: Sites) -> np.ndarray:
        ones = np.ones(len(sites))
        columns = [ones, self.body(sites) * ones, self._costs[sites]]
        return self._questions.copies[sites][:, None] * np.column_stack(columns)

    def spread(self, sites: Sites) -> float:
        return float(self._questions.copies[sites].sum() * np.sqrt(self.body(sites) + _SMALL_BODY))

    def kind(self, sites: Sites) -> tuple[bool, ...]:
        """The facts that predict whether inlining its last call removes the callee."""
        questions = self._questions
        site, users = questions.sites[sites[0]], questions.column("callee_users")[sites]
        linkage = questions.catalog.linkage.get(site.callee)
        is_local = linkage is Linkage.LOCAL
        # LLVM counts one more user for a function that other modules can see.
        is_only_called = all(
            users[positions].max() <= len(positions) + (not is_local)
            for positions in questions.by_module(sites).values()
        )
        can_leave = linkage in (Linkage.LOCAL, Linkage.INLINE)
        if questions.link:
            can_leave = site.callee in questions.link.droppable
        return (
            site.inlined,
            site.callee in self._bytes,
            not site.inlined and is_only_called and can_leave,
            linkage is Linkage.AVAILABLE_EXTERNALLY,
        )

    def _body_terms(self, site: int) -> np.ndarray:
        return np.array([1, self._costs[site], self._questions.column("call_penalty")[site]])

    @cached_property
    def _body_fit(self) -> np.ndarray:
        samples = {
            site.callee: index
            for index, site in enumerate(self._questions.sites)
            if site.callee in self._bytes and self._costs[index] >= OZ_RULE.below
        }
        if not samples:
            return np.zeros(3)
        return _least_squares(
            [self._body_terms(index) for index in samples.values()],
            [self._bytes[callee] for callee in samples],
            [self._costs[index] + _SMALL_BODY for index in samples.values()],
        )


def _least_squares(
    rows: Sequence[np.ndarray], values: Sequence[float], spreads: Sequence[float]
) -> np.ndarray:
    scale = 1 / np.array(spreads)
    return np.linalg.lstsq(np.array(rows) * scale[:, None], np.array(values) * scale)[0]
