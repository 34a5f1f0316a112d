"""A training run: steps within a budget, each one recorded so that the run can resume."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from es.compiler.corpus import usual_level
from es.compiler.job import Result
from es.compiler.toolchain import Toolchain
from es.errors import InputError
from es.files import write_atomically
from es.policy.file import write_policy
from es.policy.policy import Policy
from es.project.comparison import THRESHOLDS, Comparison, ProjectComparison, link_mode
from es.runs.directory import RunDirectory
from es.runs.runner import JobRunner
from es.training.request import Budget, TrainingRequest
from es.training.state import RunState, from_checkpoint, to_checkpoint
from es.training.steps import Metrics, Steps

__all__ = ["Budget", "Training", "TrainingRequest"]

POLICY_FILE, LAST_POLICY_FILE = "policy.json", "last_policy.json"
# A first budget allows at least this many compiles for each module of a sample.
_COMPILES_PER_MODULE = 10
_LIKELIEST_THRESHOLD = 30
_THRESHOLD_SHARE = 0.15  # Of a budget, at most.


class _OutOfTimeError(Exception):
    pass


def _module_cap(budget: Budget) -> int:
    return max((budget.max_compiles or 1 << 30) // _COMPILES_PER_MODULE, 1)


class Training:
    def __init__(self, request: TrainingRequest, toolchain: Toolchain, runner: JobRunner) -> None:
        self._request, self._toolchain, self._runner = request, toolchain, runner
        self._directory = RunDirectory(request.output_path, request.identity(toolchain))
        self.state: RunState | None = None
        # Compiles after the last step. A longer run would not have made them there.
        self._closing_compiles = 0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if checkpoint := stack.enter_context(self._directory).resume():
                self.state = from_checkpoint(checkpoint)
                self._steps = self._make_steps(self.state.survey.module_cap)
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
        """Leaving it to the compiler is always a rival."""
        best = self._started.best
        return min(self.baseline_bytes, best.linked_bytes) if best else self.baseline_bytes

    @property
    def best_policy(self) -> Policy:
        best = self._started.best
        wins = best and best.linked_bytes < self.baseline_bytes
        return self._steps.policy(best.network if best and wins else None)

    @property
    def next_step_compiles(self) -> int:
        return self._steps.next_cost(self._started)

    def has_outgrown_its_samples(self, budget: Budget) -> bool:
        """Whether a new run with this budget would look at many more modules at a time."""
        wanted = min(
            _module_cap(budget),
            self._request.settings.warm_start.modules_per_round,
            sum(len(corpus.modules) for corpus in self._request.corpora),
        )
        return wanted > 1.5 * self._started.survey.module_cap

    def comparison(self) -> Comparison:
        """The best network on the validation modules, whether or not it beats the compiler."""
        state = self._started
        trained = {corpus.signature for corpus in self._request.corpora}
        return Comparison(
            [
                ProjectComparison(
                    project.modules[0].corpus.name,
                    state.survey.baseline[index],
                    (state.best.builds if state.best else state.survey.baseline)[index],
                    {threshold: builds[index] for threshold, builds in state.thresholds.items()},
                    level=usual_level(project.modules),
                    lto=link_mode(project.modules),
                    trained_on=project.modules[0].corpus.signature in trained,
                    corpus_modules=len(project.modules[0].corpus.modules),
                )
                for index, project in enumerate(self._steps.validation)
            ]
        )

    def run(self, budget: Budget, with_thresholds: bool = False) -> Iterator[Metrics]:
        """Yields each step's metrics once it is saved. The last weights are always validated."""
        began, done_before = time.monotonic(), self._runner.compiles
        if self.state is None:
            self._survey(budget)
        steps, self._closing_compiles = self._steps, 0
        limit = math.inf if budget.max_compiles is None else budget.max_compiles
        deadline = began + (math.inf if budget.max_seconds is None else budget.max_seconds)

        def seconds_for(compiles: int) -> float:
            done = self._runner.compiles - done_before
            return compiles * (time.monotonic() - began) / done if done else 0.0

        def thresholds() -> list[int]:
            shares = [limit / steps.validation_cost]
            shares.append((deadline - began) / max(seconds_for(steps.validation_cost), 1e-9))
            count = int(min(len(THRESHOLDS), _THRESHOLD_SHARE * min(shares))) * with_thresholds
            return sorted(THRESHOLDS, key=lambda t: abs(t - _LIKELIEST_THRESHOLD))[:count]

        while not self._has_all_steps():
            state = self._started
            closing = (len(thresholds()) + (not steps.is_warming(state))) * steps.validation_cost
            if state.compiles + steps.next_cost(state) + closing > limit:
                break
            try:
                with self._until(deadline - seconds_for(closing)):
                    metrics = self._step(state)
            except _OutOfTimeError:
                break
            yield metrics
        self._close(thresholds())

    @property
    def _started(self) -> RunState:
        assert self.state, "`run` comes first"
        return self.state

    def _make_steps(self, module_cap: int) -> Steps:
        return Steps(self._request, self._toolchain, self._runner, module_cap)

    def _survey(self, budget: Budget) -> None:
        self._steps = self._make_steps(_module_cap(budget))
        least = 5 * self._steps.validation_cost
        if self._request.link_command and least > (budget.max_compiles or least):
            raise InputError(
                f"With --link_command each validation compiles every module, so the first step "
                f"can take {least:,} compiles. Raise --max_compiles."
            )
        compiles, failures = self._runner.compiles, self._runner.failures
        state = self._steps.first_state()
        compiles, failures = self._runner.compiles - compiles, self._runner.failures - failures
        self._save(replace(state, compiles=compiles, failures=failures))

    def _has_all_steps(self) -> bool:
        total, learner = self._request.settings.total_steps, self._started.learner
        if total is None or (total and self._steps.is_warming(self._started)):
            return False
        return (learner.step if learner else 0) >= total

    @contextlib.contextmanager
    def _until(self, deadline: float) -> Iterator[None]:
        on_result = self._runner.on_result

        def checked(result: Result) -> None:
            on_result(result)
            if time.monotonic() > deadline:
                raise _OutOfTimeError

        if time.monotonic() > deadline:
            raise _OutOfTimeError
        self._runner.on_result = checked
        try:
            yield
        finally:
            self._runner.on_result = on_result

    def _step(self, state: RunState) -> Metrics:
        runner, began = self._runner, time.monotonic()
        self._steps.catch_up(state)
        compiles, failures, seconds = runner.compiles, runner.failures, runner.compile_seconds
        after, details = self._steps.advance(state)
        failures = runner.failures - failures
        compiles = state.compiles + runner.compiles - compiles
        after = replace(after, compiles=compiles, failures=state.failures + failures)
        baseline = self.baseline_bytes
        metrics = {"step": after.step, "compiles": compiles, "failures": failures, **details}
        metrics["baseline_bytes"] = baseline
        metrics["best_bytes"] = min(baseline, after.best.linked_bytes) if after.best else baseline
        metrics["compile_seconds"] = round(runner.compile_seconds - seconds, 3)
        metrics["seconds"] = round(time.monotonic() - began, 3)
        self._directory.record(metrics)
        self._save(after)
        return metrics

    def _close(self, thresholds: list[int]) -> None:
        state, steps = self._started, self._steps
        if not state.validated:
            self._save(steps.validated(state)[0])
        for threshold in thresholds:
            if threshold not in self._started.thresholds:
                builds = [project.with_threshold(threshold) for project in steps.validation]
                slim = [replace(build, function_bytes={}) for build in builds]
                known = self._started.thresholds
                self._save(replace(self._started, thresholds={**known, threshold: slim}))
        unscheduled = bool(state.learner and state.learner.step % self._validate_every)
        self._closing_compiles = (len(thresholds) + unscheduled) * steps.validation_cost

    @property
    def _validate_every(self) -> int:
        return self._request.settings.validate_every

    def _save(self, state: RunState) -> None:
        self._directory.save(to_checkpoint(state))
        before, self.state = self.state, state
        if before is None or before.best is not state.best:
            self._publish()
        elif before.network is not state.network:
            self._write(LAST_POLICY_FILE, self._steps.policy(state.network))

    def _publish(self) -> None:
        self._write(POLICY_FILE, self.best_policy)
        self._write(LAST_POLICY_FILE, self._steps.policy(self._started.network))
        write_atomically(self._request.output_path / "config.gin", self._request.config_text)

    def _write(self, name: str, policy: Policy) -> None:
        write_policy(policy, self._request.output_path / name)
