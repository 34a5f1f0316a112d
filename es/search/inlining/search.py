"""The inlining lever: a search over which functions to inline, by name."""

import contextlib
from dataclasses import dataclass, field, replace

from es.errors import InputError
from es.policy.names import FunctionKey
from es.policy.policy import COMPILER, Policy
from es.project.call_graph import CallGraph
from es.runs.directory import Checkpoint
from es.search.inlining import state as stored
from es.search.inlining.moves import regions_toward
from es.search.inlining.obedience import Obedience
from es.search.inlining.round import Round
from es.search.inlining.state import InliningState
from es.search.inlining.tidy import TIDY_BUILDS, tidied
from es.search.trials import Trials

_FRUITLESS_RESTARTS = 2
_FRUITLESS_ROUNDS = 8
_BUILDS_WORTH_ADVICE = 32


@dataclass(frozen=True, kw_only=True)
class InliningPass:
    """A pass that flips many decisions in each build, and judges each by its own functions."""

    seed: int = 0
    by_caller: bool = False
    least_gain: int = 1  # The bytes that each changed decision must save.
    restarts: bool = True  # Without them, a stalled search waits for other passes to change things.
    adviser: Policy = COMPILER  # Moves that its network would make are tried early.
    _obedience: Obedience = field(default_factory=Obedience)
    name = "inlining"
    promise = 0.003

    def start(self, trials: Trials, earlier: Policy) -> InliningState:
        """An earlier policy that was not taken whole is tried region by region."""
        if not earlier.decisions or trials.best.policy == earlier:
            return InliningState()
        return InliningState(regions=regions_toward(earlier.decisions.choices(), trials.best))

    def can_go_on(self, state: InliningState, trials: Trials) -> bool:
        patience = _FRUITLESS_RESTARTS if self.restarts else _FRUITLESS_ROUNDS
        has_converged = state.stalled and state.fruitless_restarts >= patience
        return not has_converged and trials.meter.allows(2)

    def is_midway(self, state: InliningState) -> bool:
        return state.detour is not None

    def round(self, state: InliningState, trials: Trials) -> InliningState:
        if state.rounds == 1:  # After the first, so that a result is on disk early.
            state = replace(state, advice=self._advice(trials))
        if state.stalled and not self.restarts:
            state = replace(state, stalled=False, fruitless_restarts=state.fruitless_restarts + 1)
        return Round(
            state,
            trials,
            seed=self.seed,
            by_caller=self.by_caller,
            least_gain=self.least_gain,
            obedience=self._obedience,
        ).play()

    def reserve(self, trials: Trials) -> int:
        return min(trials.meter.affordable_builds() // 8, TIDY_BUILDS)

    def finish(self, state: InliningState, trials: Trials) -> None:
        trials.best = tidied(trials, state.banned)

    def encode(self, state: InliningState) -> Checkpoint:
        return stored.encode(state)

    def decode(self, checkpoint: Checkpoint, trials: Trials) -> InliningState:
        return stored.decode(checkpoint, trials)

    def _advice(self, trials: Trials) -> dict[FunctionKey, float]:
        project, adviser = trials.project, self.adviser
        applies = adviser.network and any(adviser.applies_to(m.source) for m in project.modules)
        applies = applies and not project.is_lto
        if not applies or trials.meter.affordable_builds() < _BUILDS_WORTH_ADVICE:
            return {}
        with contextlib.suppress(InputError):  # Not every clang can run a network.
            advised = project.build(replace(trials.best.policy, network=adviser.network))
            calls = {} if advised.failures else CallGraph(advised).calls_to
            return {
                callee: sum(votes) / len(votes)
                for callee, sites in calls.items()
                if (votes := [1 if site.inlined else -1 for site in sites if site.decidable])
            }
        return {}
