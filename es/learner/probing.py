"""Finding out what a network's decisions are worth on one project, many in each compile."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from es.compiler.answers import feature_rows
from es.compiler.corpus import Module
from es.compiler.job import Output, Result
from es.learner.fitting import Examples
from es.measure.flips import Trace, growth_by_flip, holders
from es.measure.runner import Task
from es.policy.arithmetic import BoundNetwork
from es.policy.names import Decisions, FunctionKey, stable_name
from es.policy.policy import Network, Policy

TRACED = Output.CALL_SITES | Output.FUNCTION_SIZES
REFERENCE = TRACED | Output.OBSERVATIONS

# Copying more than this much inlining cost never pays, and may make LLVM stop asking.
_MAX_COPIED_COST = 600


@dataclass
class Flip:
    """Decides all calls of a callee one way. At `sites` the network decides otherwise."""

    callee: str
    inline: bool
    sites: list[int] = field(default_factory=list)

    @property
    def tag(self) -> int:
        return zlib.crc32(self.callee.encode(errors="replace"), self.inline)


class Probe:
    """`references` are the modules' results under `network`, with the outputs `REFERENCE`."""

    def __init__(self, network: Network, references: Mapping[Module, Result]) -> None:
        self._network, self._references = network, references
        self._trace = Trace(references)
        self._callers: list[str] = []
        self._modules: list[Module] = []
        flips: dict[tuple[str, bool], Flip] = {}
        tables = []
        for module, result in references.items():
            asked = [site for site in result.call_sites if site.optional]
            if not asked or len(asked) != result.decision_count or not result.observations:
                continue
            self.feature_names = result.observations.feature_names
            tables.append(feature_rows(result.observations))
            for site in asked:
                key = (site.callee, not site.inlined)
                flips.setdefault(key, Flip(*key)).sites.append(len(self._callers))
                self._callers.append(site.caller)
                self._modules.append(module)
        self._untried: list[Flip] = []
        if tables:
            self.rows = np.concatenate(tables)
            self.scores = BoundNetwork(network, self.feature_names).scores(self.rows)
            self._untried = [flip for flip in flips.values() if not self._is_hopeless(flip)]

    def __bool__(self) -> bool:
        return bool(self._callers and self._trace.functions)

    def choose(self, tried: Counter[int], rng: np.random.Generator) -> list[Flip]:
        """Flips of which no two touch one function: doubtful, narrow, seldom tried ones first."""
        regions = [
            holders(self._callers_of(flip), self._trace) | {flip.callee} for flip in self._untried
        ]
        sureness = np.array([np.abs(self.scores[flip.sites]).min() for flip in self._untried])
        widths = np.array([len(region & self._trace.functions) + 1 for region in regions])
        repeats = np.array([tried[flip.tag] for flip in self._untried])
        priorities = rng.gumbel(size=len(regions)) - sureness / 2 - np.log(widths) / 2 - repeats
        taken: set[str] = set()
        chosen, passed_over = [], []
        for index in np.argsort(-priorities, kind="stable"):
            if taken.isdisjoint(regions[index]):
                taken |= regions[index]
                chosen.append(self._untried[index])
            else:
                passed_over.append(self._untried[index])
        self._untried = passed_over
        return chosen

    def tasks(self, flips: Sequence[Flip]) -> list[Task]:
        decided: dict[Module, dict[FunctionKey, bool]] = defaultdict(dict)
        for flip in flips:
            for site in flip.sites:
                decided[self._modules[site]][FunctionKey(stable_name(flip.callee))] = flip.inline
        return [
            (module, module.job(Policy(self._network, Decisions(callees)), TRACED))
            for module, callees in decided.items()
        ]

    def examples(self, flips: Sequence[Flip], results: Mapping[Module, Result]) -> Examples:
        """The bytes that inlining saves at each flipped site, given the flipped modules."""
        after = Trace({m: r if (r := results.get(m)) and r.sizes else reference
                       for m, reference in self._references.items()})  # fmt: skip
        flipped = {flip.callee: self._callers_of(flip) for flip in flips}
        growths = growth_by_flip(self._trace, after, flipped)
        worth = np.zeros(len(self.rows))
        for flip in flips:
            for sites, growth in self._shares(flip, growths.get(flip.callee, {}), after):
                worth[sites] += (-growth if flip.inline else growth) / len(sites)
        told = np.flatnonzero(worth)
        return Examples(self.feature_names, self.rows[told], worth[told])

    def _shares(
        self, flip: Flip, growth: Mapping[str, float], after: Trace
    ) -> Iterator[tuple[list[int], float]]:
        if (flip.callee in self._trace.functions) != (flip.callee in after.functions):
            # The callee came or went, so its calls stand or fall together. That is settled
            # before any is inlined, while it has all its users.
            users = self._column("callee_users")[flip.sites].tolist()
            most: dict[Module, int] = defaultdict(int)
            for site, count in zip(flip.sites, users, strict=True):
                most[self._modules[site]] = max(most[self._modules[site]], count)
            first = [
                s for s, n in zip(flip.sites, users, strict=True) if n == most[self._modules[s]]
            ]
            yield first, sum(growth.values())
        elif growth:
            reach = {caller: holders([caller], self._trace) for caller in self._callers_of(flip)}
            for name, change in growth.items():
                within = [site for site in flip.sites if name in reach[self._callers[site]]]
                yield within or flip.sites, change

    def _callers_of(self, flip: Flip) -> list[str]:
        return list(dict.fromkeys(self._callers[site] for site in flip.sites))

    def _column(self, name: str) -> np.ndarray:
        return self.rows[:, self.feature_names.index(name)]

    def _is_hopeless(self, flip: Flip) -> bool:
        costs = self._column("cost_estimate")[flip.sites].clip(0).tolist()
        copies = dict(zip((self._callers[site] for site in flip.sites), costs, strict=True))
        return flip.inline and sum(copies.values()) - max(costs) > _MAX_COPIED_COST
