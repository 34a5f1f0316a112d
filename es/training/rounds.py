"""Steps that are rounds: probe many parts of each module, change the network, and validate it."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from es.compilers.base import Corpus, Module
from es.compilers.clang.answers import feature_rows
from es.compilers.facts import reason_to_leave_alone
from es.jobs import ObjectSizes, Result
from es.policy.names import Decisions, stable_name
from es.policy.policy import OZ_RULE, Network
from es.runs.runner import Task
from es.training.draws import random_stream
from es.training.fitting import Examples, Fit
from es.training.objective import reward_spread
from es.training.phase import Phase
from es.training.probing import REFERENCE, Flip, Probe
from es.training.state import WARM_START, Metrics, RoundMemory, RunState
from es.training.workload import Workload

_MAX_EXAMPLES = 60_000
# Past this many bytes a weight grows as its square root, so that one call cannot rule the fit.
_FULL_WEIGHT = 500.0
# Estimates speed up the start. Later they hold the network back, most of all on unseen code.
_ESTIMATED_ROUNDS = 3
_SETBACK = 0.01  # A round that loses this share against the best keeps only its measurements.
_MATURE_ROUNDS = 10  # The rounds after which a run is mature.
_MATURE_INERTIA = 6.0  # By then, most flips that were not measured would lose.
_MATURE_SMOOTHING = 0.4  # The share of the fit's noise and decay that a mature run keeps.
_URGENCY = 5.0  # So that reversed decisions are probed first.
_KNOWN_CALLEE = "link_twins"  # It is 0 only for a callee that has no facts.


@dataclass
class References:
    """The compiles under the current network, with which a round compares its probes.

    The survey provides those of the first round, and each validation provides some for the next.
    """

    workload: Workload
    compiled: dict[Module, Result] | None = None  # By the last survey or validation.

    def reused(self, state: RunState) -> list[Module]:
        """The round's modules that the survey or the last validation compiled."""
        sample = self.workload.round_sample(state.step)
        return [m for m in sample if not state.step or m in self.workload.validation_modules]

    def catch_up(self, state: RunState) -> None:
        """After a resume, repeats the compiles that an unbroken run would have in memory."""
        if self.compiled is None:
            self.compiled = self.workload.references(state.network, self.reused(state))

    def probes(self, state: RunState) -> list[Probe]:
        """A probe for each project that has anything to measure."""
        workload, reused = self.workload, set(self.reused(state))
        sample, policy = workload.round_sample(state.step), workload.policy(state.network)
        fresh = workload.references(state.network, [m for m in sample if m not in reused])
        known = (self.compiled or {}) | fresh
        projects: dict[Corpus, dict[Module, Result]] = defaultdict(dict)
        for module in sample:
            result = known.get(module)
            if result and result.sizes and not reason_to_leave_alone(policy, module.facts):
                projects[module.corpus][module] = without_protected_calls(result, policy.decisions)
        steps = workload.settings.unrolled_steps
        probes = (
            Probe(state.network, each, policy.decisions, steps, workload.links.get(corpus))
            for corpus, each in projects.items()
        )
        return list(filter(None, probes))


@dataclass(frozen=True)
class ProbeRound:
    """One round's experiments on all projects."""

    workload: Workload
    state: RunState
    probes: Sequence[Probe]
    rng: np.random.Generator
    probes_per_module: int
    compiled: dict[Module, list[ObjectSizes]] = field(default_factory=dict)  # The probes so far.

    @property
    def maturity(self) -> float:
        """From 0 in a first round to 1 in the late ones, which make smaller and surer changes."""
        if not self.workload.has_parts:
            return 0.0
        if self.workload.request.first_network:
            return 1.0
        return min(self.state.step / _MATURE_ROUNDS, 1.0)

    def measure(self, choose: Callable[[Probe], list[Flip]]) -> RoundMemory:
        """Compiles each module once with the chosen flips, and returns what that measured."""
        chosen = [(probe, choose(probe)) for probe in self.probes]
        results = self._run([task for probe, flips in chosen for task in probe.tasks(flips)])
        found = [self.weighted(probe.examples(flips, results)) for probe, flips in chosen]
        return RoundMemory(Examples.joined(found), [f.tag for _, flips in chosen for f in flips])

    def learn(
        self,
        confidence: Callable[[Network, Probe], np.ndarray],
        fit: Callable[[Network, Examples], Network],
    ) -> RunState:
        """Probes and fits in turn, so that a probe can test the changes that the last fit made.

        `confidence` says how sure a network is of each of a probe's decisions.
        """
        network, found = self.state.network, []
        repeats = Counter(self.state.memory.tried if self.state.memory else ())

        def choose(probe: Probe) -> list[Flip]:
            return probe.choose(repeats, self.rng, confidence(network, probe))

        for left in reversed(range(self.probes_per_module)):
            found.append(self.measure(choose))
            memory = self.remembered(found)
            if self.workload.has_parts or not left:
                guesses = [*self._estimates(), *self.anchors()]
                network = fit(network, Examples.joined([memory.examples, *guesses]))
        return replace(self.state, network=network, memory=memory)

    def remembered(self, new: Sequence[RoundMemory]) -> RoundMemory:
        """Joins the new measurements to those of earlier rounds, whose weight it lowers."""
        examples = Examples.joined([each.examples for each in new])
        tried = [tag for each in new for tag in each.tried]
        if earlier := self.state.memory:
            worth = earlier.examples.worth * self.workload.settings.warm_start.memory
            examples = Examples.joined([replace(earlier.examples, worth=worth), examples])
            tried = [*earlier.tried, *tried]
        return RoundMemory(examples.taken(slice(-_MAX_EXAMPLES, None)), tried[-_MAX_EXAMPLES:])

    def _estimates(self) -> list[Examples]:
        """Estimates for unmeasured flips. Later rounds keep only the clear losses."""
        if self.state.step < _ESTIMATED_ROUNDS and self.maturity < 1:
            return [self.weighted(probe.estimates()) for probe in self.probes]
        return [self.weighted(p.clear_losses()) for p in self.probes if self.workload.has_parts]

    def anchors(self) -> list[Examples]:
        """The network's own decisions at a small weight, so that unprobed ones do not drift."""
        inertia = self.workload.settings.warm_start.inertia * _MATURE_INERTIA**self.maturity
        return [
            Examples(
                p.feature_names, p.rows, np.where(p.scores > 0, inertia, -inertia), p.histories
            )
            for p in self.probes
        ]

    def _run(self, tasks: Sequence[Task]) -> Mapping[Module, Result]:
        jobs = [(module, self.workload.on_base(module, job)) for module, job in tasks]
        results = dict(zip((m for m, _ in tasks), self.workload.runner.run(jobs), strict=True))
        for module, result in results.items():
            self.compiled.setdefault(module, []).extend(filter(None, [result.sizes]))
        return results

    def weighted(self, examples: Examples) -> Examples:
        """The examples with their worth turned from bytes into weights."""
        sizes = np.abs(examples.worth)
        worth = np.sign(examples.worth) * np.minimum(sizes, np.sqrt(sizes * _FULL_WEIGHT))
        # A call that -Oz leaves alone may have copies in modules or projects that were not seen.
        costs = examples.rows[:, examples.feature_names.index(OZ_RULE.feature)]
        worth[(worth < 0) & (costs >= OZ_RULE.below)] *= self.workload.settings.warm_start.caution
        return replace(examples, worth=worth)


@dataclass(frozen=True)
class RoundPhase(Phase):
    """A phase whose steps are rounds. Subclasses choose the flips, and learn from them."""

    references: References
    always_validates = True

    @abstractmethod
    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        """The round's state with a new network, which is not yet validated."""

    @property
    def probes_per_module(self) -> int:
        return self.workload.settings.warm_start.probes_per_round

    def most_compiles(self, state: RunState) -> int:
        sample = len(self.workload.round_sample(state.step))
        probes = self.probes_per_module * sample
        return sample - len(self.references.reused(state)) + probes + self.workload.validation_cost

    def catch_up(self, state: RunState) -> None:
        self.references.catch_up(state)

    def step(self, state: RunState) -> tuple[RunState, Metrics]:
        purpose = self.name.replace("_", " ")
        rng = random_stream(self.workload.request.seed, purpose, state.step)
        after, metrics = state, Metrics()
        if probes := self.references.probes(state):
            round_ = ProbeRound(self.workload, state, probes, rng, self.probes_per_module)
            after, metrics = self.improve(round_)
        validated, compiled = self.workload.validate(after.network, REFERENCE)
        metrics["examples"] = len(after.memory.examples.worth) if after.memory else 0
        metrics |= validated.metrics | reward_spread(state.module_costs(validated))
        best = state.best if self.workload.has_parts else None
        if best and state.step and validated.linked_bytes > (1 + _SETBACK) * best.linked_bytes:
            return replace(after, network=state.network), metrics
        self.references.compiled = compiled
        return after.after_validating(validated), metrics


def without_protected_calls(result: Result, protected: Decisions) -> Result:
    """The result as if the network had not been asked about the calls that protections decide.

    Nor does it decide for a callee of which the link shows nothing.
    """
    names = {callee.name for _, callee in protected.choices()}
    asked = [site for site in result.call_sites if site.optional]
    if not result.observations or len(asked) != result.decision_count:
        return result
    rows, features = feature_rows(result.observations), result.observations.feature_names
    is_free = np.array([not names or stable_name(s.callee) not in names for s in asked], bool)
    if _KNOWN_CALLEE in features:
        is_free &= rows[:, features.index(_KNOWN_CALLEE)] > 0
    if is_free.all():
        return result
    rows, stays_optional = rows[is_free], iter(is_free.tolist())
    return replace(
        result,
        decision_count=len(rows),
        observations=replace(result.observations, data=rows.tobytes()),
        call_sites=tuple(
            site._replace(optional=next(stays_optional)) if site.optional else site
            for site in result.call_sites
        ),
    )


class WarmPhase(RoundPhase):
    """Rounds that probe the most doubtful decisions, and fit the network to all that is known.

    This is policy iteration on rewards by function, which tell far more than a total.
    """

    name = WARM_START

    def improve(self, round_: ProbeRound) -> tuple[RunState, Metrics]:
        usual, share = Fit(), _MATURE_SMOOTHING**round_.maturity
        fit = Fit(input_noise=usual.input_noise * share, weight_decay=usual.weight_decay * share)
        return round_.learn(_confidence, partial(fit, rng=round_.rng)), {}


def _confidence(network: Network, probe: Probe) -> np.ndarray:
    """How sure the network is of each call. Decisions that the last fit reversed come lowest."""
    scores = probe.scores_under(network)
    is_kept = (scores > 0) == (probe.scores > 0)
    return np.where(is_kept, np.abs(scores), -_URGENCY)
