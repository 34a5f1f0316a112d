"""One run that trains a program policy: its steps, its validations and its files."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from es.comparison import gain
from es.compilers.base import Compiler
from es.files import write_atomically
from es.learner.blackbox import BlackboxLearner, groups_of, state_from_arrays, state_to_arrays
from es.policy.program import ProgramPolicy, write_program_policy
from es.runs.budget import Budget
from es.runs.directory import Checkpoint
from es.search.guess.program import WholeProgram, results_of
from es.training.program.objective import ProgramObjective
from es.training.program.request import ProgramRequest
from es.training.run import CONFIG_FILE, LAST_POLICY_FILE, POLICY_FILE, STEP_POLICIES

_BUILDS_OF_A_RESULT = 3  # As a rule: two applications and one repair.


class Validation(NamedTuple):
    """The size of each validation program under the weights of one step."""

    step: int
    weights: list[float]
    sizes: list[int]


class ProgramTraining:
    """A run, which starts or resumes. `best` has the greatest mean gain on `validation`."""

    first: Validation
    best: Validation

    def __init__(
        self,
        request: ProgramRequest,
        compiler: Compiler,
        programs: Sequence[WholeProgram],
        validation: Sequence[WholeProgram],
    ) -> None:
        self._request, self.validation = request, validation
        self._directory = request.directory(compiler)
        seen = {*request.first_policy.trained_on, *(each.signature for each in programs)}
        self._start = replace(request.first_policy, trained_on=tuple(sorted(seen)))
        per_group = request.settings.modules_per_perturbation
        self._objective = ProgramObjective(self._start, programs, per_group)
        self.is_resumed = False

    def __enter__(self) -> Self:
        request, state = self._request, None
        self._directory.__enter__()
        try:
            if checkpoint := self._directory.resume():
                values, state = checkpoint.values, state_from_arrays(checkpoint.arrays)
                self.first, self.best = Validation(*values["first"]), Validation(*values["best"])
                self._objective.compiles, self.is_resumed = values["compiles"], True
            self._learner = BlackboxLearner(
                request.settings.optimizer,
                self._objective,
                self._start.weights,
                request.seed,
                state=state,
            )
        except BaseException:
            self._directory.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.__exit__()

    @property
    def step(self) -> int:
        return self._learner.state.step

    @property
    def compiles(self) -> int:
        return self._objective.compiles

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "best")

    @property
    def best_policy(self) -> ProgramPolicy:
        return self._start.with_weights(self.best.weights)

    @property
    def baseline_bytes(self) -> int:
        return sum(each.project.baseline.linked_bytes for each in self.validation)

    def mean_gain(self, validated: Validation) -> float:
        """Each program counts alike, as it does in the reward."""
        plain = (each.project.baseline.linked_bytes for each in self.validation)
        return statistics.fmean(map(gain, plain, validated.sizes))

    def run(self, budget: Budget) -> Iterator[dict[str, Any]]:
        """Yields the metrics of each step, once it is on disk."""
        settings, seconds = self._request.settings, budget.max_seconds
        deadline = time.monotonic() + (np.inf if seconds is None else seconds)
        if not self.has_begun:
            self.first = self.best = self._validated()
            yield self._saved({}, self.first)
        while self.step != settings.total_steps and time.monotonic() < deadline:
            if budget.max_compiles and self.compiles + self.next_compiles() > budget.max_compiles:
                break
            validated = None
            (step,) = self._learner.steps(1)
            if self.step % settings.validate_every == 0:
                validated = self._validated()
                self.best = max(self.best, validated, key=self.mean_gain)
            yield self._saved({"mean_reward": step.mean_reward, **step.diagnostics}, validated)

    def finish(self) -> None:
        """Tries the last weights too. The checkpoint stays as it is, so a resume is exact."""
        if self.step % self._request.settings.validate_every:
            self.best = max(self.best, self._validated(), key=self.mean_gain)
        write_program_policy(self.best_policy, self._directory.path / POLICY_FILE)

    def next_compiles(self) -> int:
        """Those of the next step, and of a validation after it."""
        request, state = self._request, self._learner.state
        asked = request.settings.optimizer.ask(state.optimizer, np.random.default_rng(0))
        groups = groups_of(asked, state.weights)
        drawn = self._objective.drawn(request.seed, state.step, len(groups))
        built = [program for programs in drawn for program in programs] * len(groups[0])
        built += [*self.validation] * _BUILDS_OF_A_RESULT
        return sum(len(program.project.contributing_modules) for program in built)

    def _validated(self) -> Validation:
        weights = self._learner.state.weights.tolist()
        results = results_of(self._start.with_weights(weights), self.validation)
        self._objective.compiles += sum(each.compiles for each in results)
        return Validation(self.step, weights, [each.linked_bytes for each in results])

    def _saved(self, figures: dict[str, Any], validated: Validation | None) -> dict[str, Any]:
        metrics = {
            "step": self.step,
            "phase": "optimizer",
            "compiles": self.compiles,
            **figures,
            "baseline_bytes": self.baseline_bytes,
            "best_bytes": sum(self.best.sizes),
        }
        if validated:
            metrics |= {
                "validation_bytes": sum(validated.sizes),
                "mean_gain": self.mean_gain(validated),
            }
        folder, state = self._directory.path, self._learner.state
        self._directory.record(metrics)
        values = {"compiles": self.compiles, "first": self.first, "best": self.best}
        self._directory.save(Checkpoint(values, state_to_arrays(state)))
        write_atomically(folder / CONFIG_FILE, self._request.config_text)
        write_program_policy(self.best_policy, folder / POLICY_FILE)
        last = self._start.with_weights(state.weights.tolist())
        write_program_policy(last, folder / LAST_POLICY_FILE)
        if self._request.keeps_step_policies:
            (folder / STEP_POLICIES).mkdir(exist_ok=True)
            write_program_policy(last, folder / STEP_POLICIES / f"step-{self.step:06}.json")
        return metrics
