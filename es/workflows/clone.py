"""Fitting a general policy to recorded decisions, which come from corpora or from trace files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from es.comparison import gain
from es.compilers.base import Module, first_lto, usual_level
from es.compilers.clang.corpus import Corpus
from es.errors import InputError
from es.jobs import Output, Result
from es.linkers.linker import is_elf_target
from es.policy.policy import COMPILER, EVICTION, OZ_RULE, Allocator, Policy, TrainedOn
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner, require_some_success
from es.ship.mlgo.traces import RecordedQuestions
from es.training import cloning
from es.training.bc_max import BcMax
from es.training.best_trajectories import BestTrajectories
from es.training.cloning import Curve, Demonstrations
from es.training.draws import random_stream, sample_evenly
from es.training.settings import Cloning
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
    # After rounds of BC-Max, the modules' linked bytes under the compiler and under each clone.
    baseline_bytes: int | None = None
    round_bytes: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class CloningRequest:
    """Whose decisions are to be cloned, and how."""

    corpora: Sequence[Corpus]
    trajectories: Mapping[Module, Trajectory] | None = None  # Or else the compiler's own.
    settings: Cloning
    max_modules: int
    seed: int
    output_path: Path
    rounds: int = 0  # Of BC-Max, after the first clone.
    explorations: int = 2  # Of each module, in each of those rounds.


def clone_corpora(request: CloningRequest, session: Session, curve: Curve) -> ClonedPolicy:
    corpora, trajectories, seed = request.corpora, request.trajectories, request.seed
    projects = [
        [m for m in c.modules if trajectories is None or m in trajectories] for c in corpora
    ]
    samples = sample_evenly(projects, request.max_modules, random_stream(seed, "clone sample"))
    modules = [module for sample in samples for module in sample]
    if request.rounds and (first_lto(modules) or not is_elf_target(modules[0].target)):
        raise InputError(
            "BC-Max reads the size of each function, which only ELF objects without LTO give.",
            "Leave out --rounds, or use es_trainer.",
        )
    if trajectories is None:
        recorded = record_build(modules, COMPILER, session.runner, Output.OBSERVATIONS)
        results = {module: each.replayed for module, each in recorded.items()}
        skipped = {m.label: "it does not compile" for m in modules if m not in results}
    else:
        results, skipped = replayed({m: trajectories[m] for m in modules}, session.runner)
    for label, reason in list(skipped.items())[:_SKIPS_SHOWN]:
        session.say(f"Skipped {label}: {reason}")
    fit = cloning.clone_inlining(Demonstrations.of(results), request.settings, seed, curve)
    signatures = tuple(corpus.signature for corpus in corpora)
    level, lto = usual_level(modules), first_lto(modules) or "none"
    trained_on = TrainedOn(session.toolchain.version, modules[0].target, level, signatures, lto=lto)
    cloned = ClonedPolicy(Policy(fit.network, trained_on=trained_on), fit, len(results), skipped)
    return _after_rounds(cloned, results, request, session, curve) if request.rounds else cloned


def _after_rounds(
    first: ClonedPolicy,
    replays: Mapping[Module, Result],
    request: CloningRequest,
    session: Session,
    curve: Curve,
) -> ClonedPolicy:
    """Runs BC-Max, and returns the clone that links to the fewest bytes."""
    linker = LinkRunner(session.toolchain)
    samples = ([m for m in replays if m.corpus is corpus] for corpus in request.corpora)
    loop = BcMax(
        projects=[Project(modules, session.runner, linker) for modules in samples if modules],
        runner=session.runner,
        best=dict(replays),
        store=BestTrajectories(request.corpora, request.output_path),
        settings=request.settings,
        explorations=request.explorations,
        seed=request.seed,
        curve=curve,
    )
    baseline = sum(project.baseline.linked_bytes for project in loop.projects)
    best = last = loop.measure(first.fit.network)
    sizes = [last.linked_bytes]
    for number in range(1, request.rounds + 1):
        last = loop.next_round(last)
        best = last if last.linked_bytes < best.linked_bytes else best
        sizes.append(last.linked_bytes)
        session.say(f"Round {number}: the clone saves {gain(baseline, last.linked_bytes):.2%}.")
    shown = Demonstrations.of(loop.best)
    rule = cloning.untrained_network(shown, request.settings, request.seed)
    agreements = shown.agreement(best.network), shown.agreement(rule)
    return replace(
        first,
        policy=replace(first.policy, network=best.network),
        fit=cloning.Clone(best.network, len(shown.rows), *agreements),
        baseline_bytes=baseline,
        round_bytes=sizes,
    )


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
    recorded: RecordedQuestions, settings: Cloning, seed: int, curve: Curve
) -> ClonedPolicy:
    """Clones what ml-compiler-opt's TFRecord files hold."""
    features, answers = recorded.features, recorded.answers
    if recorded.problem == EVICTION:
        fit = cloning.clone_eviction(features, answers, settings, seed, curve)
        allocators = {EVICTION: Allocator(fit.network)}
        return ClonedPolicy(Policy(problem=EVICTION, allocators=allocators), fit)
    names = [
        n for n, table in features.items() if table.dtype.kind == "i" and n not in _NOT_FEATURES
    ]
    if OZ_RULE.feature not in names:
        raise InputError(f"The traces lack {OZ_RULE.feature}.", "Record them with a later LLVM.")
    rows = np.column_stack([features[name][:, 0] for name in names])
    shown = Demonstrations(names, rows, answers != 0, recorded.lengths)
    fit = cloning.clone_inlining(shown, settings, seed, curve)
    return ClonedPolicy(Policy(fit.network), fit)
