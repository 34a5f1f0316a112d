"""Finding out what a network's decisions are worth on one project, many in each compile."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from es.compilers.base import Module
from es.jobs import Output, Result
from es.policy.arithmetic import BoundNetwork
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Network, Policy
from es.project.call_graph import disjoint
from es.runs.runner import Task
from es.search.link_features import TRACED
from es.training.fitting import Examples
from es.training.flips import Growth, UnlinkedBuild, growth_by_flip
from es.training.histories import Histories
from es.training.links import KnownLink
from es.training.questions import Effect, Questions, estimated

REFERENCE = TRACED | Output.OBSERVATIONS

# Copying more than this much inlining cost never pays, and may make LLVM stop asking.
_MAX_COPIED_COST = 600
_CLEAR_LOSS = 40  # Bytes, beyond the error of an estimate.


@dataclass(eq=False)
class Flip:
    """One decision for all calls of a callee. At `sites` the network decides otherwise."""

    callee: FunctionKey
    inline: bool
    sites: list[int] = field(default_factory=list)
    touched: Set[FunctionKey] = frozenset()  # The callee, and all whose code the flip changes.

    @property
    def tag(self) -> int:
        """A number by which later rounds know that this flip was tried."""
        return zlib.crc32(self.callee.name.encode(errors="replace"), self.inline)


class Probe:
    """One round's experiments on one project.

    `references` are the modules' results under `network`, with the outputs `REFERENCE`. A
    network with memory learns through `unrolled_steps` questions at a time.
    """

    def __init__(
        self,
        network: Network,
        references: Mapping[Module, Result],
        protected: Decisions | None = None,
        unrolled_steps: int = 1,
        link: KnownLink | None = None,
    ) -> None:
        self._protected = protected or Decisions()
        self._network, self._references = network, references
        self._questions = questions = Questions(references, link)
        self._build, self._graph = questions.build, questions.build.graph
        self.rows, self.feature_names = questions.rows, questions.feature_names
        flips: dict[tuple[FunctionKey, bool], Flip] = {}
        for index, site in enumerate(questions.sites):
            key = (site.callee, not site.inlined)
            flips.setdefault(key, Flip(*key)).sites.append(index)
        self._flips = list(flips.values())
        self._untried = [flip for flip in self._flips if not self._is_hopeless(flip)]
        for flip in self._untried:
            flip.touched = self._graph.with_inlined_into(self._callers_of(flip)) | {flip.callee}
        self._measured: list[Effect] = []
        if flips:
            bound, lengths = BoundNetwork(network, self.feature_names), questions.lengths
            states = bound.states(self.rows, lengths)
            self.scores = bound.scores(self.rows, states)
            if network.memory:
                questions.histories = Histories.in_states(
                    self.rows, lengths, unrolled_steps, states
                )
        self.histories = questions.histories

    def __bool__(self) -> bool:
        return bool(self._flips and self._build.sizes)

    def scores_under(self, network: Network) -> np.ndarray:
        """The scores that other weights give to the same questions."""
        bound = BoundNetwork(network, self.feature_names)
        return bound.scores(self.rows, bound.states(self.rows, self._questions.lengths))

    def choose(
        self,
        tried: Counter[int],
        rng: np.random.Generator,
        confidence: np.ndarray | None = None,
        first: Sequence[Flip] = (),
    ) -> list[Flip]:
        """Chooses flips for one compile, so that no two touch one function. `first` goes first.

        Doubtful, narrow and seldom tried ones come next. `confidence` says, for each call, how
        unlikely it is to be reversed, as a logit does. By default it is the size of its score.
        """
        flips = self._untried
        confidence = np.abs(self.scores) if confidence is None else confidence
        sureness = np.array([confidence[flip.sites].min() for flip in flips])
        widths = np.array([len(flip.touched & self._build.sizes.keys()) + 1 for flip in flips])
        repeats = np.array([tried[flip.tag] for flip in flips])
        priorities = rng.gumbel(size=len(flips)) - sureness / 2 - np.log(widths) / 2 - repeats
        ranked = [flips[index] for index in np.argsort(-priorities, kind="stable")]
        chosen = disjoint([*first, *ranked], lambda flip: flip.touched)
        taken = set(chosen)
        self._untried = [flip for flip in ranked if flip not in taken]
        return chosen

    def sample(self, rng: np.random.Generator) -> tuple[list[Flip], list[Flip]]:
        """The flips that a draw from the network makes: those that fit one compile, and the rest.

        All calls of a callee share one draw, since it leaves the image only if all are inlined.
        """
        flips = [self._flips[index] for index in rng.permutation(len(self._flips))]
        drawn = [f for f in flips if rng.logistic() > np.abs(self.scores[f.sites]).min()]
        fitting = disjoint((flip for flip in drawn if flip.touched), lambda flip: flip.touched)
        taken = set(fitting)
        return fitting, [flip for flip in drawn if flip not in taken]

    def tasks(self, flips: Sequence[Flip]) -> list[Task]:
        decided: dict[Module, dict[FunctionKey, bool]] = defaultdict(dict)
        for flip in flips:
            for site in flip.sites:
                decided[self._questions.modules[site]][flip.callee] = flip.inline
        return [
            (module, module.job(Policy(self._network, self._with_protected(callees)), TRACED))
            for module, callees in decided.items()
        ]

    def examples(self, flips: Sequence[Flip], results: Mapping[Module, Result]) -> Examples:
        """The bytes that inlining saves at each flipped site. `results` may span projects."""
        compiled = {m: r for m, r in results.items() if r.sizes and m in self._references}
        after = self._questions.build_of({**self._references, **compiled})
        flipped = {flip.callee: self._callers_of(flip) for flip in flips}
        growths = growth_by_flip(self._build, after, flipped)
        effects = [self._effect(f, growths[f.callee], after) for f in flips if f.callee in growths]
        self._measured += effects
        return self._questions.examples(effects)

    def paying(self) -> list[Flip]:
        """The flips that were measured to save bytes."""
        saved = {each.sites[0]: each.freed - each.growth.sum() for each in self._measured}
        return [f for f in self._flips if saved.get(f.sites[0], 0) * (1 if f.inline else -1) > 0]

    def estimates(self, flips: Sequence[Flip] | None = None) -> Examples:
        """Examples for the flips that were not measured, estimated from those that were."""
        return self._questions.examples(self._estimated(self._flips if flips is None else flips))

    def clear_losses(self) -> Examples:
        """The estimates for the callees that are not inlined, and would clearly lose by it."""
        effects = self._estimated([flip for flip in self._flips if flip.inline])
        return self._questions.examples(
            e for e in effects if e.growth.sum() > 2 * e.freed + _CLEAR_LOSS
        )

    def _estimated(self, flips: Sequence[Flip]) -> list[Effect]:
        done = {effect.sites[0] for effect in self._measured}
        rest = [flip.sites for flip in flips if flip.sites[0] not in done]
        return estimated(self._questions, self._measured, rest)

    def _effect(self, flip: Flip, growth: Growth, after: UnlinkedBuild) -> Effect:
        came_or_went = (flip.callee in self._build.sizes) != (flip.callee in after.sizes)
        callers = [self._questions.sites[site].caller for site in flip.sites]
        reach = {caller: self._graph.with_inlined_into([caller]) for caller in set(callers)}
        at_sites, elsewhere = np.zeros(len(callers)), 0.0
        for function, change in growth.items():
            within = [index for index, caller in enumerate(callers) if function in reach[caller]]
            if within and not (came_or_went and function == flip.callee):
                at_sites[within] += change / len(within)
            else:
                elsewhere += change
        sign = 1 if flip.inline else -1
        return Effect(flip.sites, sign * at_sites, -sign * elsewhere, came_or_went)

    def _with_protected(self, callees: Mapping[FunctionKey, bool]) -> Decisions:
        return Decisions({**callees, **self._protected.callees}, self._protected.pairs)

    def _callers_of(self, flip: Flip) -> list[FunctionKey]:
        return list(dict.fromkeys(self._questions.sites[site].caller for site in flip.sites))

    def _is_hopeless(self, flip: Flip) -> bool:
        costs = self._questions.column("cost_estimate")[flip.sites].clip(0).tolist()
        callers = (self._questions.sites[site].caller for site in flip.sites)
        copies = dict(zip(callers, costs, strict=True))
        return flip.inline and sum(copies.values()) - max(costs) > _MAX_COPIED_COST
