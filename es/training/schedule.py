"""Which phase takes a run's next step."""

from dataclasses import replace

from es.policy.policy import INLINING
from es.training.allocation import AllocationWorkload, ChoicePhase, FunctionRewards
from es.training.evolution import EvolutionPhase
from es.training.objective import SizeObjective
from es.training.parts import PartsPhase
from es.training.phase import Phase
from es.training.ppo import PpoPhase, PpoRounds
from es.training.rounds import References, WarmPhase
from es.training.state import WARM_START, RunState
from es.training.workload import Workload

_GAIN_DECAY = 0.5  # The share of a phase's recent gain that outlasts its next validation.
_EXPECTED_GAIN = 0.003  # The share of the size that the optimizer's first round should gain.
_LEAST_GAIN = 0.002  # An allocator's network must gain this share of the size between validations.


class Schedule:
    """The phases of one run. The choice among them depends on nothing but the run's state."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._settings = workload, workload.settings
        self.references = References(workload)
        self._warm = WarmPhase(workload, self.references)
        self.choices: Phase | None = None
        if isinstance(workload, AllocationWorkload) and workload.makes_choices:
            self.choices = ChoicePhase(workload)
        self.learning = self._learning_phase()

    def next_phase(self, state: RunState) -> Phase | None:
        """The phase that takes the next step. It is None once the run has nothing left to do."""
        total, learning = self._settings.total_steps, self.learning
        can_learn = total is None or state.steps_of(learning.name) < total
        if state.search:
            return self.choices if state.search.open_sources else None
        if self.choices and state.gains.get(learning.name, _LEAST_GAIN) < _LEAST_GAIN:
            return self.choices
        if total != 0 and self._is_warm_start_open(state):
            return learning if can_learn and self._overtakes_warm_start(state) else self._warm
        return learning if can_learn else None

    def after_step(self, phase: Phase, before: RunState, after: RunState) -> RunState:
        """Counts the step, and credits the phase with what it gained."""
        name, gains, stale = phase.name, dict(after.gains), after.stale_rounds
        if after.validated and after.best:
            earlier = before.best.linked_bytes if before.best else before.baseline_bytes
            gain = earlier - after.best.linked_bytes
            kept = _GAIN_DECAY if name in gains and phase.always_validates else 0.0
            gains[name] = kept * gains.get(name, 0.0) + (1 - kept) * gain / max(earlier, 1)
        if name == WARM_START:
            stale = 0 if after.best is not before.best else stale + 1
            stale = stale if after.memory else self._settings.warm_start.patience
        steps = {**after.phase_steps, name: after.steps_of(name) + 1}
        return replace(after, phase_steps=steps, gains=gains, stale_rounds=stale)

    def is_between_validations(self, state: RunState) -> bool:
        """Whether a longer run would not have validated the last step's network."""
        if self.learning.always_validates or state.search:
            return False
        return bool(state.steps_of(self.learning.name) % self._settings.validate_every)

    def _learning_phase(self) -> Phase:
        workload, is_ppo = self._workload, self._settings.method == "ppo"
        if workload.has_parts and self._settings.problem == INLINING:
            return (PpoRounds if is_ppo else PartsPhase)(workload, self.references)
        if is_ppo:
            return PpoPhase(workload)
        return EvolutionPhase(workload, FunctionRewards if workload.has_parts else SizeObjective)

    def _is_warm_start_open(self, state: RunState) -> bool:
        warm, learning = self._settings.warm_start, self.learning
        has_ended = state.steps_of(learning.name) and not isinstance(learning, PartsPhase)
        if has_ended or self._settings.problem != INLINING:
            return False
        return state.steps_of(WARM_START) < warm.rounds and state.stale_rounds < warm.patience

    def _overtakes_warm_start(self, state: RunState) -> bool:
        """Whether the optimizer is next: first when the warm start slows, then if it gains more."""
        if not isinstance(self.learning, PartsPhase):
            return False
        if (gain := state.gains.get(self.learning.name)) is None:
            return state.gains.get(WARM_START, _EXPECTED_GAIN) < _EXPECTED_GAIN
        return gain >= state.gains[WARM_START]
