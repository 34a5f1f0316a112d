"""Finding out what a network's decisions are worth on one project, many in each compile."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from es.compiler.corpus import Module
from es.compiler.job import Output, Result
from es.policy.arithmetic import BoundNetwork
from es.policy.names import Decisions, FunctionKey, stable_name
from es.policy.policy import Network, Policy
from es.runs.runner import Task
from es.training.estimates import estimated
from es.training.fitting import Examples
from es.training.flips import Trace, growth_by_flip, holders
from es.training.questions import Effect, Questions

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
        self._questions = questions = Questions(references)
        self._trace = questions.trace
        self.rows, self.feature_names = questions.rows, questions.feature_names
        flips: dict[tuple[str, bool], Flip] = {}
        for index, site in enumerate(questions.sites):
            key = (site.callee, not site.inlined)
            flips.setdefault(key, Flip(*key)).sites.append(index)
        self._flips = list(flips.values())
        self._untried = [flip for flip in self._flips if not self._is_hopeless(flip)]
        self._measured: list[Effect] = []
        if flips:
            self.scores = BoundNetwork(network, self.feature_names).scores(self.rows)

    def __bool__(self) -> bool:
        return bool(self._flips and self._trace.functions)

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
            callee = FunctionKey(stable_name(flip.callee))
            for site in flip.sites:
                decided[self._questions.modules[site]][callee] = flip.inline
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
        effects = [self._effect(f, growths[f.callee], after) for f in flips if f.callee in growths]
        self._measured += effects
        return self._questions.examples(effects)

    def estimates(self) -> Examples:
        """The same for the flips that were not measured, judged by those that were."""
        done = {effect.sites[0] for effect in self._measured}
        rest = [flip.sites for flip in self._flips if flip.sites[0] not in done]
        return self._questions.examples(estimated(self._questions, self._measured, rest))

    def _effect(self, flip: Flip, growth: Mapping[str, float], after: Trace) -> Effect:
        came_or_went = (flip.callee in self._trace.functions) != (flip.callee in after.functions)
        callers = [self._questions.sites[site].caller for site in flip.sites]
        reach = {caller: holders([caller], self._trace) for caller in set(callers)}
        at_sites, elsewhere = np.zeros(len(callers)), 0.0
        for name, change in growth.items():
            within = [index for index, caller in enumerate(callers) if name in reach[caller]]
            if within and not (came_or_went and name == flip.callee):
                at_sites[within] += change / len(within)
            else:
                elsewhere += change
        sign = 1 if flip.inline else -1
        return Effect(flip.sites, sign * at_sites, -sign * elsewhere, came_or_went)

    def _callers_of(self, flip: Flip) -> list[str]:
        return list(dict.fromkeys(self._questions.sites[site].caller for site in flip.sites))

    def _is_hopeless(self, flip: Flip) -> bool:
        costs = self._questions.column("cost_estimate")[flip.sites].clip(0).tolist()
        callers = (self._questions.sites[site].caller for site in flip.sites)
        copies = dict(zip(callers, costs, strict=True))
        return flip.inline and sum(copies.values()) - max(costs) > _MAX_COPIED_COST
