"""Behavioural cloning: a general policy, fitted to decisions that were made some other way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from es.compiler.corpus import Module
from es.compiler.job import Output, Result
from es.errors import InputError
from es.policy.arithmetic import BoundNetwork
from es.policy.initial import initial_network
from es.policy.policy import COMPILER, Network
from es.runs.runner import JobRunner, require_some_success
from es.training.draws import random_stream, sample_evenly
from es.training.fitting import Examples, Fit
from es.training.survey import observed_rows
from es.trajectories.replay import Trajectory, disagreement, record_build, replay_job

_FIT = Fit(updates=3000)


@dataclass(frozen=True)
class Traces:
    """The replayed modules, with the features and the decision of each call site."""

    results: Mapping[Module, Result]
    skipped: Mapping[Module, str]  # The reason.


@dataclass(frozen=True)
class Clone:
    """A network that was fitted to recorded decisions, and how well it repeats them."""

    network: Network
    decisions: int
    agreement: float  # The share of those decisions that the network repeats.
    rule_agreement: float  # The same for the -Oz rule alone.


def sample(projects: Sequence[Sequence[Module]], cap: int, seed: int) -> list[Module]:
    parts = sample_evenly(projects, cap, random_stream(seed, "clone sample"))
    return [module for part in parts for module in part]


def compiler_traces(modules: Sequence[Module], runner: JobRunner) -> Traces:
    recordings = record_build(modules, COMPILER, runner, Output.OBSERVATIONS)
    results = {module: recording.replayed for module, recording in recordings.items()}
    return Traces(results, {m: "it does not compile" for m in modules if m not in results})


def stored_traces(trajectories: Mapping[Module, Trajectory], runner: JobRunner) -> Traces:
    """A trajectory that no longer replays would pair its answers with the wrong questions."""
    tasks = [(m, replay_job(m, t.answers, Output.OBSERVATIONS)) for m, t in trajectories.items()]
    results = dict(zip(trajectories, runner.run(tasks), strict=True))
    require_some_success(list(results), list(results.values()))
    stale = {m: why for m, t in trajectories.items() if (why := disagreement(t, results[m]))}
    if len(stale) == len(results):
        module, why = next(iter(stale.items()))
        raise InputError(
            f"No trajectory replays as recorded; {module.label} gives {why}. "
            "Use the corpus and the clang that they were recorded with."
        )
    return Traces({m: result for m, result in results.items() if m not in stale}, stale)


def clone(traces: Traces, hidden_layers: Sequence[int], seed: int) -> Clone:
    names, rows = observed_rows(traces.results)
    inlined = np.frombuffer(b"".join(r.trajectory for r in traces.results.values()), np.bool_)

    def agreement(network: Network) -> float:
        return float(np.mean((BoundNetwork(network, names).scores(rows) > 0) == inlined))

    rule = initial_network(names, rows, hidden_layers, seed)
    examples = Examples(names, rows, np.where(inlined, 1.0, -1.0))
    fitted = _FIT(rule, examples, random_stream(seed, "clone"))
    before, after = agreement(rule), agreement(fitted)
    return Clone(fitted if after > before else rule, len(rows), max(before, after), before)
