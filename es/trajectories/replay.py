"""Turning a build into trajectories, and replaying them over the channel.

A size is only ever taken from a replay, so a recorded trajectory is true by construction.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from es.compilers.base import Module
from es.jobs import CallSite, Job, Output, Result
from es.policy.initial import RULE_ONLY
from es.policy.names import FunctionKey, stable_name
from es.policy.policy import OZ_RULE, RAISED_GROWTH_LIMIT, Policy, growth_flags
from es.runs.runner import JobRunner, require_some_success

COMPILES_PER_MODULE = 4  # At most, to record one.
_BATCH = 256  # Modules whose call sites are held at once.


class Trajectory(NamedTuple):
    """The answers to a module's questions, in order, and the size that they give."""

    size: float  # The object's text bytes. ml-compiler-opt calls it the reward; lower is better.
    answers: bytes


@dataclass(frozen=True)
class RecordedTrajectory:
    """The replay of a trajectory that was taken from a build."""

    replayed: Result
    build_bytes: int  # The object's size in the build that the trajectory follows.

    @property
    def trajectory(self) -> Trajectory:
        assert self.replayed.sizes
        return Trajectory(self.replayed.sizes.total, self.replayed.trajectory)

    @property
    def gap(self) -> float:
        return abs(self.trajectory.size - self.build_bytes)


def replay_job(
    module: Module, answers: bytes, outputs: Output = Output.NONE, growth_limit: int | None = None
) -> Job:
    job = module.job(outputs=outputs | Output.TRAJECTORY)
    return replace(job, flags=(*job.flags, *growth_flags(growth_limit)), replay=answers)


def replay_stored(
    asked: Sequence[tuple[Module, bytes]], runner: JobRunner, outputs: Output = Output.NONE
) -> list[Result]:
    """Replays answers from a file, which cannot say that their network had a growth limit.

    Where LLVM stops asking early, the raised limit counts if it uses up exactly the answers.
    """
    results = list(runner.run([(m, replay_job(m, answers, outputs)) for m, answers in asked]))
    early = {
        index: (module, replay_job(module, answers, outputs, RAISED_GROWTH_LIMIT))
        for index, (module, answers) in enumerate(asked)
        if results[index].sizes and results[index].decision_count < len(answers)
    }
    for index, again in zip(early, runner.run(list(early.values())), strict=True):
        if again.sizes and again.decision_count == len(asked[index][1]):
            results[index] = again
    return results


def disagreement(trajectory: Trajectory, replayed: Result) -> str | None:
    """How the replay differs from what was recorded, if it does."""
    if replayed.failure:
        return f"{replayed.failure.kind.value}: {replayed.failure.message}"
    assert replayed.sizes
    found = []
    if replayed.sizes.total != trajectory.size:
        found.append(f"{replayed.sizes.total:,} bytes where {trajectory.size:,} are recorded")
    if replayed.decision_count != len(trajectory.answers):
        found.append(
            f"{replayed.decision_count:,} questions for {len(trajectory.answers):,} answers"
        )
    return "; ".join(found) or None


def record_build(
    modules: Sequence[Module],
    policy: Policy,
    runner: JobRunner,
    outputs: Output = Output.NONE,
    may_all_fail: bool = False,
) -> dict[Module, RecordedTrajectory]:
    """Records the trajectory of each module that compiles under the policy.

    `outputs` is what the replays return in addition.
    """
    recordings: dict[Module, RecordedTrajectory] = {}
    wanted = Output.TRAJECTORY if policy.network else Output.CALL_SITES
    for start in range(0, len(modules), _BATCH):
        builds = _run({m: m.job(policy, wanted) for m in modules[start : start + _BATCH]}, runner)
        recordings |= _follow(_successes(builds), policy, runner, outputs)
        if not (recordings or may_all_fail):
            require_some_success(list(builds), list(builds.values()))
    return recordings


def _follow(
    builds: Mapping[Module, Result], policy: Policy, runner: JobRunner, outputs: Output
) -> dict[Module, RecordedTrajectory]:
    def replays(answers: Mapping[Module, bytes]) -> Iterator[tuple[Module, RecordedTrajectory]]:
        limit = policy.network.growth_limit if policy.network else None
        jobs = {m: replay_job(m, each, outputs, limit) for m, each in answers.items()}
        for module, result in _successes(_run(jobs, runner)).items():
            sizes = builds[module].sizes
            assert sizes
            yield module, RecordedTrajectory(result, sizes.total)

    if policy.network:
        return dict(replays({module: build.trajectory for module, build in builds.items()}))

    # The compiler's own inliner mostly weighs the very calls that the channel asks about.
    in_order = {m: bytes(site.inlined for site in _decidable_sites(b)) for m, b in builds.items()}
    best = dict(replays(in_order))
    exact = {
        m for m, each in best.items() if not each.gap and each.replayed.trajectory == in_order[m]
    }

    # But the channel skips some, such as unreachable calls, and one skip shifts every later answer.
    jobs = {
        module: module.job(_imitation(policy, build), Output.TRAJECTORY)
        for module, build in builds.items()
        if module not in exact
    }
    by_name = {module: r.trajectory for module, r in _successes(_run(jobs, runner)).items()}
    for module, recording in replays(by_name):
        if module not in best or recording.gap <= best[module].gap:
            best[module] = recording
    return {module: best[module] for module in builds if module in best}


def _decidable_sites(build: Result) -> list[CallSite]:
    return [site for site in build.call_sites if site.optional and site.caller != site.callee]


def _imitation(policy: Policy, build: Result) -> Policy:
    """A policy that imitates the build: the -Oz rule, overruled for some callees."""
    calls = defaultdict(list)
    for site in _decidable_sites(build):
        calls[FunctionKey(stable_name(site.callee))].append(site)
    callees = {}
    for callee, sites in calls.items():
        inlined = sum(site.inlined for site in sites)
        rule_errors = sum(site.inlined != ((site.cost or 0) < OZ_RULE.below) for site in sites)
        if min(inlined, len(sites) - inlined) < rule_errors:
            callees[callee] = 2 * inlined > len(sites)
    return Policy(
        RULE_ONLY, replace(policy.decisions, callees=callees | {**policy.decisions.callees})
    )


def _run(jobs: Mapping[Module, Job], runner: JobRunner) -> dict[Module, Result]:
    return dict(zip(jobs, runner.run(list(jobs.items())), strict=True))


def _successes(results: Mapping[Module, Result]) -> dict[Module, Result]:
    return {module: result for module, result in results.items() if result.sizes}
