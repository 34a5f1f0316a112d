"""The first phase of a run: rounds of the warm start, each followed by a validation."""

from dataclasses import dataclass, replace

from es.compiler.apply import reason_to_leave_alone
from es.compiler.corpus import Module
from es.compiler.job import Result
from es.training.draws import random_stream
from es.training.fenced import without_held_questions
from es.training.probing import REFERENCE
from es.training.state import Metrics, RunState
from es.training.warm_start import warm_round
from es.training.workload import Workload


@dataclass
class WarmPhase:
    """The warm start as steps of a run.

    A round compares its probes with reference compiles under the current network. The survey
    provides those of the first round, and each validation provides some for the next.
    """

    workload: Workload
    compiled: dict[Module, Result] | None = None  # By the last survey or validation.

    def is_due(self, state: RunState) -> bool:
        warm = self.workload.settings.warm_start
        return not state.learner and state.step < warm.rounds and state.stale_rounds < warm.patience

    def most_compiles(self, state: RunState) -> int:
        sample = self.workload.round_sample(state.step)
        probes = self.workload.settings.warm_start.probes_per_round * len(sample)
        return len(sample) - len(self._reused(state)) + probes + self.workload.validation_cost

    def catch_up(self, state: RunState) -> None:
        """After a resume, repeats the compiles that an unbroken run would have in memory."""
        if self.compiled is None and self.is_due(state):
            self.compiled = self.workload.references(state.network, self._reused(state))

    def step(self, state: RunState) -> tuple[RunState, Metrics]:
        workload, warm = self.workload, self.workload.settings.warm_start
        references = self._references(state)
        rng = random_stream(workload.request.seed, "warm start", state.step)
        held = workload.policy(state.network).decisions
        network, memory = warm_round(
            warm, state.network, references, state.memory, workload.runner, rng, state.step, held
        )
        validated, compiled = workload.validate(network, REFERENCE)
        after = replace(state, network=network, memory=memory).after_validating(validated)
        stale = 0 if after.best is validated else state.stale_rounds + 1
        after = replace(after, stale_rounds=stale if memory else warm.patience)
        self.compiled = compiled if self.is_due(after) else None
        metrics = {"phase": "warm_start", "examples": len(memory.examples.worth) if memory else 0}
        return after, {**metrics, "validation_bytes": validated.linked_bytes}

    def _reused(self, state: RunState) -> list[Module]:
        """The round's modules that the survey or the last validation compiled."""
        sample = self.workload.round_sample(state.step)
        return [m for m in sample if not state.step or m in self.workload.validation_modules]

    def _references(self, state: RunState) -> dict[Module, Result]:
        sample, reused = self.workload.round_sample(state.step), self._reused(state)
        fresh = self.workload.references(state.network, [m for m in sample if m not in reused])
        known, policy = (self.compiled or {}) | fresh, self.workload.policy(state.network)
        return {
            module: without_held_questions(result, policy.decisions)
            for module in sample
            if (result := known.get(module))
            and result.sizes
            and not reason_to_leave_alone(policy, module.facts)
        }
