"""The steps of training. Each takes a state to the next, and depends on nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from es.compiler.corpus import Module, all_modules, usual_level
from es.compiler.job import Result
from es.compiler.toolchain import Toolchain
from es.learner.blackbox import BlackboxLearner, Context
from es.optimizers import Vector
from es.policy.initial import RULE_ONLY, initial_network
from es.policy.policy import Network, Policy, TrainedOn
from es.project.link import Linker
from es.project.project import Project, reason_to_leave_alone
from es.runs.runner import JobRunner, require_some_success
from es.training.cold_start import graded
from es.training.coordinates import Coordinates
from es.training.objective import UNKNOWN, UNUSABLE, SizeObjective
from es.training.probing import REFERENCE
from es.training.request import TrainingRequest
from es.training.stages import training_modules
from es.training.state import Candidate, RunState, Survey
from es.training.survey import observed_rows, sample_evenly, sharing_counts, stream
from es.training.warm_start import warm_round

Metrics = dict[str, Any]
_SAMPLE_ROWS = 1000


class Steps:
    def __init__(
        self, request: TrainingRequest, toolchain: Toolchain, runner: JobRunner, module_cap: int
    ) -> None:
        self._request, self._settings, self._runner = request, request.settings, runner
        self._module_cap = module_cap
        self._linker = linker = Linker(toolchain, request.link_command)
        self._trained_on = TrainedOn(
            toolchain.version,
            request.corpora[0].modules[0].target,
            usual_level(all_modules(request.corpora)),
            tuple(corpus.signature for corpus in request.corpora),
        )
        judged = [corpus.modules for corpus in request.eval_corpora or request.corpora]
        if not request.link_command:  # The user's link needs every module.
            cap = min(self._settings.validation_modules, module_cap)
            judged = sample_evenly(judged, cap, stream(request.seed, "validation"))
        self.validation = [Project(m, runner, linker, by_function=True) for m in judged if m]
        self._traced: tuple[Network, dict[Module, Result]] | None = None

    def policy(self, network: Network | None) -> Policy:
        return Policy(network, trained_on=self._trained_on)

    @cached_property
    def _projects(self) -> list[list[Module]]:
        # The user's link belongs to the corpus that is validated on.
        linker = Linker(self._linker.toolchain) if self._request.eval_corpora else self._linker
        return [training_modules(corpus, self._runner, linker) for corpus in self._request.corpora]

    @cached_property
    def _modules(self) -> list[Module]:
        return [module for project in self._projects for module in project]

    @cached_property
    def _project_of(self) -> dict[Module, int]:
        return {module: index for index, project in enumerate(self._projects) for module in project}

    @cached_property
    def _validated_modules(self) -> set[Module]:
        return {module for project in self.validation for module in project.modules}

    @property
    def validation_cost(self) -> int:
        return len(self._validated_modules)

    def first_state(self) -> RunState:
        baseline = [project.baseline for project in self.validation]
        start = self._request.start.network if self._request.start else None
        sample = self._round_sample(0)
        results = self._compile_traced(start or RULE_ONLY, sample)
        require_some_success(sample, list(results.values()))
        names, rows = observed_rows(results)
        seed = self._request.seed
        network = start or initial_network(names, rows, self._settings.hidden_layers, seed)
        if not start and not self._settings.warm_start.rounds:
            network = graded(network)
        self._traced = (network, results)
        sharing = [
            sharing_counts(r for module, r in results.items() if self._project_of[module] == index)
            for index in range(len(self._projects))
        ]
        typical = fmean(result.sizes.total for result in results.values() if result.sizes)
        idle = sum(not (r.decision_count or r.failure) for r in results.values())
        state = RunState(
            Survey(self._module_cap, names, sharing, typical, idle, baseline),
            rows[:: len(rows) // _SAMPLE_ROWS + 1],
            network,
            np.full(len(self._modules), UNKNOWN),
        )
        self._note_baselines(state, results)
        return self.validated(state)[0] if start else state

    def is_warming(self, state: RunState) -> bool:
        warm = self._settings.warm_start
        return not state.learner and state.step < warm.rounds and state.stale_rounds < warm.patience

    def next_cost(self, state: RunState) -> int:
        """The most compiles that the next step can take."""
        if self.is_warming(state):
            probes = self._settings.warm_start.probes_per_round * len(
                self._round_sample(state.step)
            )
            return self._reference_cost(state) + probes + self.validation_cost
        learner, objective = self.learner(state)
        due = (learner.state.step + 1) % self._settings.validate_every == 0
        return objective.most_compiles(learner.next_batch_size()) + due * self.validation_cost

    def catch_up(self, state: RunState) -> None:
        """After a resume, repeats the compiles whose results a run left alone has in memory."""
        _ = self._projects, [project.baseline_results for project in self.validation]
        if self.is_warming(state) and not self._traced:
            sample = self._round_sample(state.step)
            known = [m for m in sample if not state.step or m in self._validated_modules]
            self._traced = (state.network, self._compile_traced(state.network, known))

    def advance(self, state: RunState) -> tuple[RunState, Metrics]:
        take = self._warm_round if self.is_warming(state) else self._optimizer_step
        after, metrics = take(state)
        return replace(after, step=state.step + 1), metrics

    def validated(self, state: RunState) -> tuple[RunState, Metrics]:
        builds = [project.with_policy(self.policy(state.network)) for project in self.validation]
        candidate = Candidate(state.network, builds)
        is_best = state.best is None or candidate.linked_bytes < state.best.linked_bytes
        state = replace(state, validated=True, best=candidate if is_best else state.best)
        return state, {"validation_bytes": candidate.linked_bytes}

    def _warm_round(self, state: RunState) -> tuple[RunState, Metrics]:
        sample = self._round_sample(state.step)
        known = self._traced[1] if self._traced and self._traced[0] == state.network else {}
        shared = [m for m in sample if not state.step or m in self._validated_modules]
        known = {module: known[module] for module in shared if module in known}
        known |= self._compile_traced(state.network, [m for m in sample if m not in shared])
        policy = self.policy(state.network)
        references = {
            module: result
            for module in sample
            if (result := known.get(module))
            and result.sizes
            and not reason_to_leave_alone(module, result, policy)
        }
        rng = stream(self._request.seed, "warm start", state.step)
        warm = self._settings.warm_start
        network, experience = warm_round(
            warm, state.network, references, state.experience, self._runner, rng, state.step
        )
        with self._runner.keeping(REFERENCE) as traced:
            after, metrics = self.validated(replace(state, network=network, experience=experience))
        self._traced = (network, traced)
        stale = 0 if after.best is not state.best else state.stale_rounds + 1
        after = replace(after, stale_rounds=stale if experience else warm.patience)
        counted = len(experience.examples.worth) if experience else 0
        return after, {"phase": "warm_start", "examples": counted, **metrics}

    def _optimizer_step(self, state: RunState) -> tuple[RunState, Metrics]:
        self._traced = None
        learner, objective = self.learner(state)
        step = next(learner.steps())
        moments, first = learner.state.moments, state.first_moments
        if moments and first is None:
            first = np.array([moments.mean, moments.std])
        drift = _drift(first, moments.mean, moments.std) if moments else None
        after = replace(
            state,
            network=self.coordinates(state).network_at(step.weights, drift),
            baselines=objective.baselines,
            cursor=objective.cursor,
            validated=False,
            experience=None,
            learner=learner.state,
            first_moments=first,
        )
        metrics: Metrics = {"phase": "optimizer", "optimizer_step": learner.state.step}
        metrics |= {"mean_reward": step.mean_reward, "best_reward": step.best_reward}
        metrics |= {"skipped": step.skipped, **step.diagnostics}
        if learner.state.step % self._settings.validate_every == 0:
            after, validation = self.validated(after)
            metrics |= validation
        return after, metrics

    def learner(self, state: RunState) -> tuple[BlackboxLearner, SizeObjective]:
        coordinates = self.coordinates(state)

        def policy_at(point: Vector, context: Context) -> Policy:
            drift = _drift(state.first_moments, context.input_mean, context.input_std)
            return self.policy(coordinates.network_at(point, drift))

        objective = self._objective(state, policy_at, state.baselines.copy())
        start = coordinates.point(state.best.network if state.best else state.network)
        optimizer, seed = self._settings.optimizer, self._request.seed
        return BlackboxLearner(optimizer, objective, start, seed, state=state.learner), objective

    def _objective(self, state: RunState, policy_at: Any, baselines: Vector) -> SizeObjective:
        linked = self._settings.reward == "linked"
        return SizeObjective(
            self._modules,
            self._runner,
            policy_at,
            lambda module: state.survey.sharing[self._project_of[module]] if linked else {},
            state.survey.typical_bytes,
            baselines,
            state.cursor,
            self._settings.modules_per_perturbation,
            state.network if self._settings.normalise_inputs else None,
        )

    def coordinates(self, state: RunState) -> Coordinates:
        return Coordinates(state.network, self._settings.hidden_scale)

    def _note_baselines(self, state: RunState, surveyed: Mapping[Module, Result]) -> None:
        objective = self._objective(state, None, state.baselines)
        known = {m: r for project in self.validation for m, r in project.baseline_results.items()}
        for index, module in enumerate(self._modules):
            result = surveyed.get(module)
            if result and not result.decision_count:
                state.baselines[index] = UNUSABLE
            elif module in known:
                objective.note_baseline(index, known[module], self.policy(state.network))

    def _round_sample(self, step: int) -> list[Module]:
        cap = min(self._settings.warm_start.modules_per_round, self._module_cap)
        samples = sample_evenly(self._projects, cap, stream(self._request.seed, "round", step))
        return [module for sample in samples for module in sample]

    def _reference_cost(self, state: RunState) -> int:
        """The survey, and after it each validation, serves as the next round's reference."""
        sample = self._round_sample(state.step)
        return sum(m not in self._validated_modules for m in sample) if state.step else 0

    def _compile_traced(self, network: Network, modules: Sequence[Module]) -> dict[Module, Result]:
        tasks = [(module, module.job(Policy(network), REFERENCE)) for module in modules]
        return dict(zip(modules, self._runner.run(tasks), strict=True))


def _drift(
    first: Vector | None, mean: Vector | None, std: Vector | None
) -> tuple[Vector, Vector] | None:
    """The scale and shift that give today's inputs the moments that they had at first."""
    if first is None or mean is None or std is None:
        return None
    scale = first[1] / std
    return scale, first[0] - mean * scale
