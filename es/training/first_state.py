"""The state that a run starts from: its survey and its first network."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.apply import OVERRUNS_EVICTION, reason_not_to_allocate
from es.compilers.clang.corpus import all_modules
from es.compilers.facts import BUILT_WITH_LTO
from es.errors import InputError
from es.jobs import Result
from es.policy.allocation import first_network
from es.policy.arithmetic import Rows, unflatten
from es.policy.initial import RULE_ONLY, initial_network, with_memory
from es.policy.policy import COMPILER, INLINING, RAISED_GROWTH_LIMIT, Network, Policy
from es.runs.runner import require_some_success
from es.training.draws import random_stream
from es.training.objective import UNKNOWN, UNUSABLE, ModuleDeck, SizeReward
from es.training.state import RunState
from es.training.workload import Survey, Workload

_SAMPLE_ROWS = 1000
_CRASH = re.compile("PLEASE submit a bug report|ended with signal")
_COST_PER_UNIT = 20  # Of score.
_SUREST_YES, _SUREST_NO = 4.0, 60.0
# Leaves rounding, and the bucket that holds the threshold, to the rule. It is exact in float32.
_MARGIN = 1 / 64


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
    network, seed = start, workload.request.seed
    is_recurrent, recurrence = settings.network == "recurrent", settings.recurrence
    if not network:
        layers = recurrence.input_layers * is_recurrent + settings.hidden_layers
        network = initial_network(names, rows, layers, seed)
        if not (settings.warm_start.rounds or workload.has_parts):
            network = with_soft_threshold(network)
        network = replace(network, growth_limit=limit)
    if is_recurrent and not network.memory:
        depth = min(recurrence.memory.depth, len(network.layers) - 1)
        memory = replace(recurrence.memory, depth=depth)
        network = with_memory(network, memory, random_stream(seed, "memory"))
    return network, results, names, rows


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


def with_soft_threshold(network: Network) -> Network:
    """An untrained network that still decides by its rule, but less firmly near the threshold.

    With one margin for every call, noise first flips those with the largest inputs, which are the
    largest callees. All that the optimizer then learns is to leave the rule alone. Here one more
    input holds the distance from the threshold, and one unit a layer carries it to the output.
    """
    rule = network.prior
    assert rule, "only a network that starts from a rule has a threshold to soften"
    index = [feature.name for feature in network.features].index(rule.feature)
    feature = network.features[index]
    edges = pairwise((-np.inf, *feature.boundaries, np.inf))
    distances = np.array([np.clip(rule.below, low, high) - rule.below for low, high in edges])
    table = (distances / _COST_PER_UNIT).clip(-_SUREST_YES, _SUREST_NO).astype(np.float32)
    features = list(network.features)
    features[index] = replace(feature, tables=(*feature.tables, tuple(table.tolist())))
    carrier = sum(each.width for each in features[:index]) + len(feature.tables)

    layers = [[kernel.copy(), bias.copy()] for kernel, bias in unflatten(network)]
    layers[0][0] = np.insert(layers[0][0], carrier, 0, axis=0)
    lift = 0.0  # What has been added to keep the distance above 0, where a ReLU passes it.
    for kernel, bias in layers[:-1]:
        kernel[:, 0], kernel[carrier] = 0, 0
        kernel[carrier, 0], bias[0] = 1, _SUREST_YES - lift
        carrier, lift = 0, _SUREST_YES
    layers[-1][0][carrier], layers[-1][1][:] = -1, lift
    weights = np.concatenate([part.ravel() for layer in layers for part in layer])
    return Network(
        tuple(features),
        network.layers,
        array("f", weights.tolist()),
        replace(rule, margin=_MARGIN),
    )


def observed_rows(results: Mapping[Module, Result]) -> tuple[tuple[str, ...], Rows]:
    """The features' names, and every question that was asked."""
    seen = [r.observations for r in results.values() if r.observations and r.observations.data]
    if not seen:
        module = next(iter(results))
        raise InputError(
            f"clang has no inlining decision to make in {len(results)} modules tried, such as "
            f"{module.label} at -{module.level}. Make the corpus from a build at -Oz or -Os."
        )
    return seen[0].feature_names, np.concatenate([feature_rows(each) for each in seen])


def sharing_counts(results: Iterable[Result]) -> dict[str, int]:
    """How many of one project's modules hold or call each function, where several do."""
    counts: Counter[str] = Counter()
    for result in results:
        held = result.sizes.groups if result.sizes else ()
        counts.update({*held, *(site.callee for site in result.call_sites)})
    return {name: count for name, count in sorted(counts.items()) if count > 1}
