"""The state that a run starts from: its survey and its first network."""

from statistics import fmean

import numpy as np

from es.compiler.corpus import Module
from es.compiler.job import Result
from es.policy.initial import RULE_ONLY, initial_network
from es.runs.runner import require_some_success
from es.training.cold_start import with_soft_threshold
from es.training.objective import UNKNOWN, UNUSABLE, ModuleDeck, SizeReward
from es.training.state import RunState
from es.training.survey import Survey, observed_rows, sharing_counts
from es.training.workload import Workload

_SAMPLE_ROWS = 1000


def first_state(workload: Workload) -> tuple[RunState, dict[Module, Result]]:
    """The state before the first step, and the survey's compiles, which that step can reuse."""
    request, settings = workload.request, workload.settings
    baseline = [project.summary(project.baseline) for project in workload.validation]
    start = request.start.network if request.start else None
    sample = workload.round_sample(0)
    results = workload.references(start or RULE_ONLY, sample)
    require_some_success(sample, list(results.values()))
    names, rows = observed_rows(results)
    network = start or initial_network(names, rows, settings.hidden_layers, request.seed)
    if not start and not settings.warm_start.rounds:
        network = with_soft_threshold(network)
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
    )
    reward, policy = SizeReward.of(workload, survey), workload.policy(network)
    plain = {
        m: part.result
        for project in workload.validation
        for m, part in zip(project.modules, project.baseline.parts, strict=True)
    }
    sizes = {module: reward.baseline(module, result, policy) for module, result in plain.items()}
    sizes |= {module: UNUSABLE for module, result in results.items() if not result.decision_count}
    deck = ModuleDeck(np.array([sizes.get(module, UNKNOWN) for module in workload.corpus_index]))
    sample_rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    state = RunState(survey=survey, sample_rows=sample_rows, network=network, deck=deck)
    return state.after_validating(workload.validate(network)[0]) if start else state, results
