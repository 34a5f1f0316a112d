"""The inlining lever: a search over which functions to inline, by name."""

from dataclasses import dataclass, field, replace

from es.policy.policy import COMPILER, Policy
from es.runs.directory import Checkpoint
from es.search.inlining.moves import regions_toward
from es.search.inlining.round import Adviser, Obedience, Round
from es.search.inlining.state import InliningState, decode, encode
from es.search.inlining.tidy import TIDY_BUILDS, tidy
from es.search.passes import (
    Steps,
    View,
)

_FRUITLESS_RESTARTS = 2
_FRUITLESS_ROUNDS = 8
_BUILDS_WORTH_TIDYING = 40


@dataclass(frozen=True, kw_only=True)
class InliningPass:
    """A pass that flips many decisions in each build, and judges each by its own functions."""

    seed: int = 0
    by_caller: bool = False
    least_gain: int = 1  # The bytes that each changed decision must save.
    restarts: bool = True  # Without them, a stalled search waits for other passes to change things.
    adviser: Adviser = lambda graph: {}  # The moves that it favours are tried early.
    earlier: Policy = COMPILER  # If it was not taken whole, it is tried region by region.
    _obedience: Obedience = field(default_factory=Obedience)
    promise: float = 0.001
    name = "inlining"

    def start(self, view: View, stored: Checkpoint) -> InliningState:
        if "progress" in stored.values:
            return decode(stored, view)
        if not self.earlier.decisions or view.best.policy == self.earlier:
            return InliningState()
        return InliningState(regions=regions_toward(self.earlier.decisions.choices(), view.best))

    def can_go_on(self, state: InliningState, view: View) -> bool:
        patience = _FRUITLESS_RESTARTS if self.restarts else _FRUITLESS_ROUNDS
        has_converged = state.stalled and state.fruitless_restarts >= patience
        return not has_converged and view.meter.allows(2)

    def round(self, state: InliningState, view: View) -> Steps[InliningState]:
        if state.stalled and not self.restarts:
            state = replace(state, stalled=False, fruitless_restarts=state.fruitless_restarts + 1)
        this_round = Round(
            state,
            view,
            seed=self.seed,
            by_caller=self.by_caller,
            least_gain=self.least_gain,
            obedience=self._obedience,
            adviser=self.adviser,
        )
        return (yield from this_round.play())

    def reserve(self, view: View) -> int:
        builds = view.meter.affordable_builds()
        if view.best.policy.has_options:  # Tidying then takes all of its builds, or does nothing.
            return TIDY_BUILDS * (builds >= _BUILDS_WORTH_TIDYING)
        return min(builds // 8, TIDY_BUILDS)

    def finish(self, view: View) -> Steps[None]:
        return tidy(view, view.states[self.name].banned)

    def checkpoint(self, state: InliningState) -> Checkpoint:
        return encode(state)
