"""Fitting a general policy to recorded decisions, which come from corpora or from trace files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from es.compilers.base import Module, first_lto, usual_level
from es.compilers.clang.corpus import Corpus
from es.errors import InputError
from es.jobs import Output, Result
from es.policy.allocation import USUAL_LAYERS
from es.policy.policy import COMPILER, EVICTION, OZ_RULE, Allocator, Policy, TrainedOn
from es.runs.runner import JobRunner, require_some_success
from es.ship.mlgo.traces import read_traces
from es.training import cloning
from es.training.draws import random_stream, sample_evenly
from es.training.first_state import observed_rows
from es.training.settings import TrainingSettings
from es.trajectories.replay import Trajectory, disagreement, record_build, replay_stored
from es.workflows.session import Session

_SKIPS_SHOWN = 10
# A trace also holds rewards and the compiler's own answer, which a policy is not given.
_NOT_FEATURES = ("reward", "inlining_default", "delta_size")


@dataclass(frozen=True)
class ClonedPolicy:
    """The fitted policy, how well it repeats the decisions, and the modules that they came from."""

    policy: Policy
    fit: cloning.Clone
    modules: int = 0
    skipped: Mapping[str, str] = field(default_factory=dict)  # The reason, by the module's label.


def clone_corpora(
    corpora: Sequence[Corpus],
    trajectories: Mapping[Module, Trajectory] | None,
    hidden_layers: Sequence[int],
    max_modules: int,
    seed: int,
    session: Session,
) -> ClonedPolicy:
    """Clones the trajectories or, without any, the compiler's own decisions."""
    projects = [
        [m for m in c.modules if trajectories is None or m in trajectories] for c in corpora
    ]
    samples = sample_evenly(projects, max_modules, random_stream(seed, "clone sample"))
    modules = [module for sample in samples for module in sample]
    if trajectories is None:
        recorded = record_build(modules, COMPILER, session.runner, Output.OBSERVATIONS)
        results = {module: each.replayed for module, each in recorded.items()}
        skipped = {m.label: "it does not compile" for m in modules if m not in results}
    else:
        results, skipped = replayed({m: trajectories[m] for m in modules}, session.runner)
    for label, reason in list(skipped.items())[:_SKIPS_SHOWN]:
        session.say(f"Skipped {label}: {reason}")
    inlined = np.frombuffer(b"".join(result.trajectory for result in results.values()), np.bool_)
    fit = cloning.clone_inlining(*observed_rows(results), inlined, hidden_layers, seed)
    signatures = tuple(corpus.signature for corpus in corpora)
    level, lto = usual_level(modules), first_lto(modules) or "none"
    trained_on = TrainedOn(session.toolchain.version, modules[0].target, level, signatures, lto=lto)
    policy = Policy(fit.network, trained_on=trained_on)
    return ClonedPolicy(policy, fit, len(results), skipped)


def replayed(
    trajectories: Mapping[Module, Trajectory], runner: JobRunner
) -> tuple[dict[Module, Result], dict[str, str]]:
    """The replays that agree, and why each other is skipped: its answers would be misplaced."""
    asked = [(module, trajectory.answers) for module, trajectory in trajectories.items()]
    results = dict(
        zip(trajectories, replay_stored(asked, runner, Output.OBSERVATIONS), strict=True)
    )
    require_some_success(list(results), list(results.values()))
    stale = {m.label: why for m, t in trajectories.items() if (why := disagreement(t, results[m]))}
    if len(stale) == len(results):
        label, why = next(iter(stale.items()))
        raise InputError(
            f"No trajectory replays as recorded; {label} gives {why}. "
            "Use the corpus and the clang that they were recorded with."
        )
    return {m: result for m, result in results.items() if m.label not in stale}, stale


def clone_traces(
    paths: Sequence[Path], hidden_layers: Sequence[int] | None, seed: int
) -> ClonedPolicy:
    """Clones ml-compiler-opt's TFRecord files. The default layers are those of their problem."""
    recorded = read_traces(paths)
    features, answers = recorded.features, recorded.answers
    if recorded.problem == EVICTION:
        layers = USUAL_LAYERS if hidden_layers is None else hidden_layers
        fit = cloning.clone_eviction(features, answers, layers, seed)
        allocators = {EVICTION: Allocator(fit.network)}
        return ClonedPolicy(Policy(problem=EVICTION, allocators=allocators), fit)
    names = [
        n for n, table in features.items() if table.dtype.kind == "i" and n not in _NOT_FEATURES
    ]
    if OZ_RULE.feature not in names:
        raise InputError(f"The traces lack {OZ_RULE.feature}.", "Record them with a later LLVM.")
    rows = np.column_stack([features[name][:, 0] for name in names])
    layers = TrainingSettings.hidden_layers if hidden_layers is None else hidden_layers
    fit = cloning.clone_inlining(names, rows, answers != 0, layers, seed)
    return ClonedPolicy(Policy(fit.network), fit)
