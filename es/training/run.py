"""A training run: steps within a budget, each one recorded so that the run can resume."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, Self

from es.compiler.job import Result
from es.compiler.toolchain import Toolchain
from es.errors import InputError
from es.files import write_atomically
from es.policy.file import write_policy
from es.policy.policy import Policy
from es.project.comparison import (
    LIKELIEST_THRESHOLD,
    THRESHOLDS,
    Comparison,
    ProjectComparison,
    threshold_summary,
)
from es.project.project import Project
from es.runs.budget import Budget
from es.runs.directory import RunDirectory
from es.runs.runner import JobRunner
from es.training.evolution import EvolutionPhase
from es.training.first_state import first_state
from es.training.request import TrainingRequest
from es.training.state import Metrics, RunState, from_checkpoint, to_checkpoint
from es.training.warm_phase import WarmPhase
from es.training.workload import Workload

POLICY_FILE, LAST_POLICY_FILE = "policy.json", "last_policy.json"
# A first budget allows at least this many compiles for each module of a sample.
_COMPILES_PER_MODULE = 10
_THRESHOLD_SHARE = 0.15  # Of a budget, at most.


class Phase(Protocol):
    """One way to improve the network. A step takes a state to the next one."""

    def most_compiles(self, state: RunState) -> int: ...
    def step(self, state: RunState) -> tuple[RunState, Metrics]: ...


class _OutOfTimeError(Exception):
    """Ends a step that has passed the deadline. Nothing of that step is kept."""


def _module_cap(budget: Budget) -> int:
    return max((budget.max_compiles or 1 << 30) // _COMPILES_PER_MODULE, 1)


class Training:
    """A training run in its folder. Entering it locks the folder and loads any saved state."""

    def __init__(self, request: TrainingRequest, toolchain: Toolchain, runner: JobRunner) -> None:
        def on_result(result: Result) -> None:
            runner.on_result(result)
            if time.monotonic() > self._step_deadline:
                raise _OutOfTimeError

        self._request, self._toolchain, self._step_deadline = request, toolchain, math.inf
        self._runner = replace(runner, on_result=on_result, compiles=0, failures=0)
        self._directory = RunDirectory(request.output_path, request.identity(toolchain))
        self.state: RunState | None = None
        # Compiles after the last step. A longer run would not have made them there.
        self._closing_compiles = 0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if checkpoint := stack.enter_context(self._directory).resume():
                self.state = from_checkpoint(checkpoint)
                self._choose_modules(self.state.survey.module_cap)
                self._publish()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.__exit__()

    @property
    def compiles(self) -> int:
        return (self.state.compiles if self.state else 0) + self._closing_compiles

    @property
    def baseline_bytes(self) -> int:
        return sum(build.linked_bytes for build in self._started.survey.baseline)

    @property
    def best_bytes(self) -> int:
        """The size under the best network, or under plain clang if that is smaller."""
        best = self._started.best
        return min(self.baseline_bytes, best.linked_bytes) if best else self.baseline_bytes

    @property
    def best_policy(self) -> Policy:
        best = self._started.best
        wins = best and best.linked_bytes < self.baseline_bytes
        if best and best.own_reward is not None:
            wins = best.own_reward > 0
        return self._workload.policy(best.network if best and wins else None)

    @property
    def next_step_compiles(self) -> int:
        return self._phase.most_compiles(self._started)

    def has_outgrown_its_samples(self, budget: Budget) -> bool:
        """Whether a new run with this budget would look at many more modules at a time."""
        wanted = min(
            _module_cap(budget),
            self._request.settings.warm_start.modules_per_round,
            sum(len(corpus.modules) for corpus in self._request.corpora),
        )
        return wanted > 1.5 * self._started.survey.module_cap

    @property
    def validation_projects(self) -> list[Project]:
        return self._workload.validation

    def comparison(self) -> Comparison:
        """The best network on the validation modules, whether or not it beats the compiler."""
        state = self._started
        trained = {corpus.signature for corpus in self._request.corpora}
        return Comparison(
            [
                ProjectComparison.of(
                    project,
                    state.survey.baseline[index],
                    (state.best.builds if state.best else state.survey.baseline)[index],
                    {threshold: builds[index] for threshold, builds in state.thresholds.items()},
                    trained_on=project.modules[0].corpus.signature in trained,
                )
                for index, project in enumerate(self._workload.validation)
            ]
        )

    def run(self, budget: Budget, with_thresholds: bool = False) -> Iterator[Metrics]:
        """Yields each step's metrics once it is saved. The last weights are always validated."""
        began, done_before = time.monotonic(), self._runner.compiles
        if self.state is None:
            self._survey(budget)
        validation_cost, self._closing_compiles = self._workload.validation_cost, 0
        limit = math.inf if budget.max_compiles is None else budget.max_compiles
        deadline = began + (math.inf if budget.max_seconds is None else budget.max_seconds)

        def seconds_for(compiles: int) -> float:
            done = self._runner.compiles - done_before
            return compiles * (time.monotonic() - began) / done if done else 0.0

        def thresholds() -> list[int]:
            shares = [limit / validation_cost]
            shares.append((deadline - began) / max(seconds_for(validation_cost), 1e-9))
            count = int(min(len(THRESHOLDS), _THRESHOLD_SHARE * min(shares))) * with_thresholds
            return sorted(THRESHOLDS, key=lambda t: abs(t - LIKELIEST_THRESHOLD))[:count]

        while not self._has_all_steps():
            state = self._started
            closing = (len(thresholds()) + (not self._warm.is_due(state))) * validation_cost
            if state.compiles + self.next_step_compiles + closing > limit:
                break
            self._step_deadline = deadline - seconds_for(closing)
            try:
                if time.monotonic() > self._step_deadline:
                    break
                metrics = self._step(state)
            except _OutOfTimeError:
                break
            finally:
                self._step_deadline = math.inf
            yield metrics
        self._close(thresholds())

    @property
    def _started(self) -> RunState:
        assert self.state, "`run` comes first"
        return self.state

    @property
    def _phase(self) -> Phase:
        return self._warm if self._warm.is_due(self._started) else EvolutionPhase(self._workload)

    def _choose_modules(self, module_cap: int) -> None:
        self._workload = Workload(self._request, self._toolchain, self._runner, module_cap)
        self._warm = WarmPhase(self._workload)

    def _survey(self, budget: Budget) -> None:
        self._choose_modules(_module_cap(budget))
        least = 5 * self._workload.validation_cost
        if self._request.link_command and least > (budget.max_compiles or least):
            raise InputError(
                f"With --link_command each validation compiles every module, so the first step "
                f"can take {least:,} compiles. Raise --max_compiles."
            )
        state, self._warm.compiled = first_state(self._workload)
        self._save(replace(state, compiles=self._runner.compiles, failures=self._runner.failures))

    def _has_all_steps(self) -> bool:
        total, learner = self._request.settings.total_steps, self._started.learner
        if total is None or (total and self._warm.is_due(self._started)):
            return False
        return (learner.step if learner else 0) >= total

    def _step(self, state: RunState) -> Metrics:
        runner, began = self._runner, time.monotonic()
        # A resumed run repeats some compiles. They are not counted, so that budgets end alike.
        self._workload.prepare()
        self._warm.catch_up(state)
        before = replace(runner)
        after, details = self._phase.step(state)
        failures = runner.failures - before.failures
        compiles = state.compiles + runner.compiles - before.compiles
        after = replace(
            after, step=state.step + 1, compiles=compiles, failures=state.failures + failures
        )
        baseline = self.baseline_bytes
        metrics = {"step": after.step, "compiles": compiles, "failures": failures, **details}
        metrics["baseline_bytes"] = baseline
        metrics["best_bytes"] = min(baseline, after.best.linked_bytes) if after.best else baseline
        metrics["compile_seconds"] = round(runner.compile_seconds - before.compile_seconds, 3)
        metrics["seconds"] = round(time.monotonic() - began, 3)
        self._directory.record(metrics)
        self._save(after)
        return metrics

    def _close(self, thresholds: list[int]) -> None:
        state, workload = self._started, self._workload
        if not state.validated:
            self._save(state.after_validating(workload.validate(state.network)[0]))
        for threshold in thresholds:
            if threshold not in self._started.thresholds:
                builds = [threshold_summary(fences, threshold) for fences in workload.fences]
                known = self._started.thresholds
                self._save(replace(self._started, thresholds={**known, threshold: builds}))
        unscheduled = bool(state.learner and state.learner.step % workload.settings.validate_every)
        self._closing_compiles = (len(thresholds) + unscheduled) * workload.validation_cost

    def _save(self, state: RunState) -> None:
        self._directory.save(to_checkpoint(state))
        before, self.state = self.state, state
        if before is None or before.best is not state.best:
            self._publish()
        elif before.network is not state.network:
            self._write(LAST_POLICY_FILE, self._workload.policy(state.network))

    def _publish(self) -> None:
        self._write(POLICY_FILE, self.best_policy)
        self._write(LAST_POLICY_FILE, self._workload.policy(self._started.network))
        write_atomically(self._request.output_path / "config.gin", self._request.config_text)

    def _write(self, name: str, policy: Policy) -> None:
        write_policy(policy, self._request.output_path / name)
