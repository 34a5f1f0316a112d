"""A training run: steps within a budget, each one recorded so that the run can resume."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from es.comparison import (
    LIKELIEST_THRESHOLD,
    THRESHOLDS,
    Comparison,
    ProjectComparison,
    threshold_summary,
)
from es.compilers.base import Compiler
from es.errors import InputError
from es.files import make_output_folder, write_atomically
from es.jobs import Output, Result
from es.policy.file import write_policy
from es.policy.policy import INLINING, Policy
from es.runs.budget import Budget
from es.runs.runner import JobRunner
from es.training.allocation import AllocationWorkload
from es.training.best_trajectories import BestTrajectories
from es.training.first_state import first_state
from es.training.phase import Phase
from es.training.request import TrainingRequest
from es.training.schedule import Schedule
from es.training.state import OPTIMIZER, Metrics, RunState, from_checkpoint, to_checkpoint
from es.training.workload import Workload

POLICY_FILE, LAST_POLICY_FILE = "policy.json", "last_policy.json"
CONFIG_FILE, STEP_POLICIES = "config.gin", "policies"
_TRAJECTORY_SECONDS = 60  # Between two writes of the best trajectories, which may be large.
# A first budget allows at least this many compiles for each module of a sample.
_COMPILES_PER_MODULE = 10
_THRESHOLD_SHARE = 0.15  # Of a budget, at most.


class _OutOfTimeError(Exception):
    """Ends a step that has passed the deadline. Nothing of that step is kept."""


def _module_cap(budget: Budget) -> int:
    return max((budget.max_compiles or 1 << 30) // _COMPILES_PER_MODULE, 1)


class Training:
    """A training run in its folder. Entering it locks the folder and loads any saved state."""

    def __init__(self, request: TrainingRequest, toolchain: Compiler, runner: JobRunner) -> None:
        def on_result(result: Result) -> None:
            runner.on_result(result)
            if time.monotonic() > self._step_deadline:
                raise _OutOfTimeError

        self._request, self._toolchain, self._step_deadline = request, toolchain, math.inf
        self._runner = replace(runner, on_result=on_result, compiles=0, failures=0)
        self._trajectories = BestTrajectories(request.corpora, request.output_path)
        if request.settings.problem == INLINING and request.dumps_trajectories and not request.base:
            self._runner.outputs = Output.TRAJECTORY
            self._runner.on_success = self._trajectories.note
        self._trajectories_due = 0.0
        self._directory = request.directory(toolchain)
        self.state: RunState | None = None
        # Compiles after the last step. A longer run would not have made them there.
        self._closing_compiles = 0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if checkpoint := stack.enter_context(self._directory).resume():
                self.state = from_checkpoint(checkpoint)
                self._choose_modules(self.state.survey.module_cap)
                self.workload.held = self.state.held
                self._publish()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.__exit__()

    @property
    def compiles(self) -> int:
        return (self.state.compiles if self.state else 0) + self._closing_compiles

    @property
    def has_gained(self) -> bool:
        """Whether the best network does better than having none."""
        state = self.started
        if state.best and state.best.own_reward is not None:
            return state.best.own_reward > 0
        return state.best_bytes < (state.survey.base_bytes or state.baseline_bytes)

    @property
    def best_policy(self) -> Policy:
        best = self.started.best if self.has_gained else None
        return self.workload.policy(
            *((best.network, best.choices, best.held) if best else (None, None, None))
        )

    def has_outgrown_its_samples(self, budget: Budget) -> bool:
        """Whether a new run with this budget would look at many more modules at a time."""
        wanted = min(
            _module_cap(budget),
            self._request.settings.modules_per_round,
            sum(len(corpus.modules) for corpus in self._request.corpora),
        )
        return wanted > 1.5 * self.started.survey.module_cap

    def comparison(self) -> Comparison:
        """The best network on the validation modules, whether or not it beats the compiler.

        One that loses to a base policy gives way to that, since the result then holds the base.
        """
        state, workload = self.started, self.workload
        builds = state.best.builds if state.best else state.survey.baseline
        if self._request.base and not self.has_gained:
            built = zip(workload.validation, workload.base_builds, strict=True)
            builds = [project.summary(build) for project, build in built]
        trained = {corpus.signature for corpus in self._request.corpora}
        return Comparison(
            [
                ProjectComparison.of(
                    project,
                    state.survey.baseline[index],
                    builds[index],
                    {threshold: each[index] for threshold, each in state.thresholds.items()},
                    trained_on=project.modules[0].corpus.signature in trained,
                )
                for index, project in enumerate(self.workload.validation)
            ]
        )

    def run(self, budget: Budget, with_thresholds: bool = False) -> Iterator[Metrics]:
        """Yields each step's metrics once it is saved. The last weights are always validated."""
        began, done_before = time.monotonic(), self._runner.compiles
        if self.state is None:
            self._survey(budget)
        validation_cost, self._closing_compiles = self.workload.validation_cost, 0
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

        while phase := self.schedule.next_phase(self.started):
            state = self.started
            closing = (len(thresholds()) + (not phase.always_validates)) * validation_cost
            if state.compiles + phase.most_compiles(state) + closing > limit:
                break
            self._step_deadline = deadline - seconds_for(closing)
            try:
                if time.monotonic() > self._step_deadline:
                    break
                metrics = self._step(phase, state)
            except _OutOfTimeError:
                break
            finally:
                self._step_deadline = math.inf
            yield metrics
        self._close(thresholds())

    @property
    def started(self) -> RunState:
        assert self.state, "`run` comes first"
        return self.state

    def _choose_modules(self, module_cap: int) -> None:
        kind = Workload if self._request.settings.problem == INLINING else AllocationWorkload
        self.workload = kind(self._request, self._toolchain, self._runner, module_cap)
        self.schedule = Schedule(self.workload)

    def _survey(self, budget: Budget) -> None:
        self._choose_modules(_module_cap(budget))
        least = 5 * self.workload.validation_cost
        if self.workload.validates_whole and least > (budget.max_compiles or least):
            cause = "--link_command" if self._request.link_command else "facts of the link"
            raise InputError(
                f"With {cause} each validation compiles every module, so the first step "
                f"can take {least:,} compiles. Raise --max_compiles."
            )
        state, self.schedule.references.compiled = first_state(self.workload)
        self._save(replace(state, compiles=self._runner.compiles, failures=self._runner.failures))

    def _step(self, phase: Phase, state: RunState) -> Metrics:
        runner, began = self._runner, time.monotonic()
        # A resumed run repeats some compiles. They are not counted, so that budgets end alike.
        self.workload.prepare()
        phase.catch_up(state)
        before = replace(runner)
        after, details = phase.step(state)
        after = self.schedule.after_step(phase, state, after)
        failures = runner.failures - before.failures
        compiles = state.compiles + runner.compiles - before.compiles
        after = replace(
            after, step=state.step + 1, compiles=compiles, failures=state.failures + failures
        )
        metrics: Metrics = {"step": after.step, "compiles": compiles, "failures": failures}
        metrics["phase"] = phase.name
        if phase.name == OPTIMIZER:
            metrics["optimizer_step"] = after.steps_of(OPTIMIZER)
        metrics |= {**details, "baseline_bytes": after.baseline_bytes}
        metrics["best_bytes"] = after.best_bytes
        metrics["compile_seconds"] = round(runner.compile_seconds - before.compile_seconds, 3)
        metrics["seconds"] = round(time.monotonic() - began, 3)
        if self._request.keeps_step_policies:
            make_output_folder(self._request.output_path / STEP_POLICIES)
            name = f"{STEP_POLICIES}/step-{after.step:06}.json"
            self._write(name, self.workload.policy(after.network))
        if time.monotonic() > self._trajectories_due:
            self._trajectories.save()
            self._trajectories_due = time.monotonic() + _TRAJECTORY_SECONDS
        self._directory.record(metrics)
        self._save(after)
        return metrics

    def _close(self, thresholds: list[int]) -> None:
        state, workload = self.started, self.workload
        if not state.validated:
            self._save(state.after_validating(workload.validate(state.network)[0]))
        for threshold in thresholds:
            if threshold not in self.started.thresholds:
                builds = [threshold_summary(each, threshold) for each in workload.protections]
                known = self.started.thresholds
                self._save(replace(self.started, thresholds={**known, threshold: builds}))
        self._trajectories.save()
        unscheduled = self.schedule.is_between_validations(state)
        self._closing_compiles = (len(thresholds) + unscheduled) * workload.validation_cost

    def _save(self, state: RunState) -> None:
        self._directory.save(to_checkpoint(state))
        before, self.state = self.state, state
        self.workload.held = state.held
        if before is None or before.best is not state.best:
            self._publish()
        elif before.network is not state.network:
            self._write(LAST_POLICY_FILE, self.workload.policy(self.started.network))

    def _publish(self) -> None:
        self._write(POLICY_FILE, self.best_policy)
        self._write(LAST_POLICY_FILE, self.workload.policy(self.started.network))
        write_atomically(self._request.output_path / CONFIG_FILE, self._request.config_text)

    def _write(self, name: str, policy: Policy) -> None:
        write_policy(policy, self._request.output_path / name)
