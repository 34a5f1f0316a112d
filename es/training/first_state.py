"""The state that a run starts from: its survey and its first network."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.apply import OVERRUNS_EVICTION, reason_not_to_allocate
from es.compilers.clang.corpus import all_modules
from es.compilers.facts import BUILT_WITH_LTO
from es.errors import InputError
from es.jobs import Result
from es.policy.allocation import first_network
from es.policy.arithmetic import Rows
from es.policy.initial import RULE_ONLY, initial_network
from es.policy.policy import COMPILER, INLINING, RAISED_GROWTH_LIMIT, Network, Policy
from es.runs.runner import require_some_success
from es.training.cold_start import with_soft_threshold
from es.training.objective import UNKNOWN, UNUSABLE, ModuleDeck, SizeReward
from es.training.state import RunState
from es.training.survey import Survey, observed_rows, sharing_counts
from es.training.workload import Workload

_SAMPLE_ROWS = 1000
_CRASH = re.compile("PLEASE submit a bug report|ended with signal")


def first_state(workload: Workload) -> tuple[RunState, dict[Module, Result]]:
    """The state before the first step, and the survey's compiles, which that step can reuse."""
    request, settings = workload.request, workload.settings
    if settings.problem != INLINING:
        require_allocation(settings.problem, workload.base, all_modules(request.corpora))
    baseline = [project.summary(project.baseline) for project in workload.validation]
    base_bytes = sum(b.linked_bytes for b in workload.base_builds) if request.base else None
    look = _look_at_inlining if settings.problem == INLINING else _look_at_allocation
    network, results, names, rows = look(workload, workload.round_sample(0))
    survey = Survey(
        module_cap=workload.module_cap,
        feature_names=names,
        sharing=[
            sharing_counts(results[module] for module in modules if module in results)
            for modules in workload.modules_by_corpus
        ],
        typical_bytes=fmean(result.sizes.total for result in results.values() if result.sizes),
        idle_modules=sum(not (r.decision_count or r.failure) for r in results.values()),
        baseline=baseline,
        base_bytes=base_bytes,
    )
    reward, policy = SizeReward.of(workload, survey), workload.policy(network)
    plain = {
        m: part.result
        for project in workload.validation
        if not request.base
        for m, part in zip(project.modules, project.baseline.parts, strict=True)
    }
    sizes = {module: reward.baseline(module, result, policy) for module, result in plain.items()}
    sizes |= {module: UNUSABLE for module, result in results.items() if not result.decision_count}
    deck = ModuleDeck(np.array([sizes.get(module, UNKNOWN) for module in workload.corpus_index]))
    sample_rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    state = RunState(survey=survey, sample_rows=sample_rows, network=network, deck=deck)
    if request.first_network or settings.problem != INLINING:
        state = state.after_validating(workload.validate(network)[0])
    return state, results


_FirstLook = tuple[Network, dict[Module, Result], tuple[str, ...], Rows]


def _look_at_inlining(workload: Workload, sample: list[Module]) -> _FirstLook:
    settings, start = workload.settings, workload.request.first_network
    limit = RAISED_GROWTH_LIMIT if workload.has_parts else None
    results = workload.references(start or replace(RULE_ONLY, growth_limit=limit), sample)
    require_some_success(sample, list(results.values()))
    names, rows = observed_rows(results)
    if start:
        return start, results, names, rows
    network = initial_network(names, rows, settings.hidden_layers, workload.request.seed)
    if not (settings.warm_start.rounds or workload.has_parts):
        network = with_soft_threshold(network)
    return replace(network, growth_limit=limit), results, names, rows


def _look_at_allocation(workload: Workload, sample: list[Module]) -> _FirstLook:
    settings, request = workload.settings, workload.request
    network = request.first_network or first_network(
        settings.problem, settings.hidden_layers, request.seed
    )
    tasks = [(module, workload.job(module, workload.policy(network))) for module in sample]
    results = dict(zip(sample, workload.runner.run(tasks), strict=True))
    for module, result in results.items():
        if result.failure and _CRASH.search(result.failure.message):
            (plain,) = workload.runner.run([(module, workload.job(module, COMPILER))])
            if plain.sizes:
                raise InputError(
                    f"This clang's {settings.problem} channel crashes for {module.target}, as on "
                    f"{module.label}.",
                    "Try another --problem, or another clang.",
                )
    require_some_success(sample, list(results.values()))
    if not any(result.decision_count for result in results.values()):
        raise InputError(
            f"The register allocator asks nothing about {settings.problem} in the {len(sample)} "
            f"modules tried, such as {sample[0].label} for {sample[0].target}.",
            "Use a corpus with larger functions, for a target that has registers.",
        )
    return network, results, (), np.empty((0, 0), np.int64)


def require_allocation(problem: str, base: Policy, modules: Sequence[Module]) -> None:
    """Refuses corpora in which the problem's policy could answer nowhere."""
    reasons = (reason_not_to_allocate(base, problem, module.facts) for module in modules)
    if all(reasons):
        reason = reason_not_to_allocate(base, problem, modules[0].facts)
        fixes = {
            BUILT_WITH_LTO: "The linker then allocates the registers. Use a build without LTO.",
            OVERRUNS_EVICTION: "--problem priority works there.",
        }
        raise InputError(
            f"No module can take a policy for {problem}, such as {modules[0].label} ({reason}).",
            fixes.get(reason or "", "Use a corpus that is built at -Oz or -Os."),
        )
