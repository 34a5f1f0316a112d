"""A policy's decisions with their features and names, for one module or logged for a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from es.api.inputs import CompilePool, corpus_for, session_on, toolchain_for
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import Corpus, Module
from es.errors import EsError, InputError
from es.jobs import Output, Result
from es.policy.policy import Policy
from es.requests.keywords import StrPath
from es.runs.runner import JobRunner
from es.ship.policies import load_policy
from es.training.stages import CompileStage
from es.trajectories.replay import record_build
from es.trajectories.transitions import LoggedEpisode, Transition, TransitionLog

_SEEN = Output.OBSERVATIONS | Output.CALL_SITES
_BATCH = 64  # Modules whose features are held at once.


@dataclass(frozen=True)
class DecidedCall:
    """A call site that the inliner asked about, with its features and the answer."""

    caller: str
    callee: str
    inlined: bool
    features: Mapping[str, int]


def decisions(
    policy: Policy | StrPath, module: Module, *, pool: CompilePool | None = None
) -> list[DecidedCall]:
    """The module's call sites under the policy, in the order in which they are decided."""
    if not isinstance(module, Module):
        fix = "Give one of a corpus's, as in corpus.modules[0] or corpus.module(NAME)."
        raise InputError(f"{module!r:.80} is not a module.", fix)
    with session_on(pool, toolchain_for(pool, module.corpus)) as session:
        (result,) = _compiled([module], load_policy(policy), session.runner)
    if result.failure:
        raise EsError(f"{module.label} failed to compile:", f"\n{result.failure.message}")
    return _calls(result)


def log_transitions(
    policy: Policy | StrPath,
    corpus: Corpus | StrPath,
    path: StrPath,
    *,
    pool: CompilePool | None = None,
) -> int:
    """Adds the policy's episode on each module to a SQLite file, and counts the transitions."""
    policy, toolchain = load_policy(policy), toolchain_for(pool, corpus)
    modules, count = corpus_for(corpus, toolchain).modules, 0
    log: TransitionLog | None = None
    waiting: list[LoggedEpisode] = []  # The log's columns are known only after a first question.
    with session_on(pool, toolchain) as session:
        for start in range(0, len(modules), _BATCH):
            batch = [_to_code(module) for module in modules[start : start + _BATCH]]
            baselines = session.runner.run([(module, module.job()) for module in batch])
            compiled = _compiled(batch, policy, session.runner)
            for module, result, baseline in zip(batch, compiled, baselines, strict=True):
                episode = _episode(module, result, baseline)
                waiting += [episode] if episode.transitions or episode.error else []
                count += len(episode.transitions)
                if episode.transitions and result.observations and not log:
                    log = TransitionLog(path, result.observations.feature_names)
            if log:
                log.add(waiting)
                waiting = []
    if not log:
        errors = "".join(f"\n{each.module}: {each.error}" for each in waiting[:1])
        raise InputError(f"No module of {modules[0].corpus.path} asks a question.{errors}")
    return count


def _to_code(module: Module) -> Module:
    return CompileStage(module.corpus, module.name) if module.lto else module


def _compiled(modules: Sequence[Module], policy: Policy, runner: JobRunner) -> list[Result]:
    """Each module's compile under its share of the policy, with the questions that it asked."""
    shares = {m: apply(policy, m.facts, unchecked=not policy.is_tuned).policy for m in modules}
    asking = [module for module in modules if shares[module].network]
    jobs = [(module, module.job(shares[module], _SEEN | Output.TRAJECTORY)) for module in asking]
    results = dict(zip(asking, runner.run(jobs), strict=True))
    # Clang's own inliner shows no features, so its answers are replayed over the channel.
    others = [module for module in modules if module not in results]
    for share, alike in groupby(others, shares.__getitem__):
        group = list(alike)
        recorded = record_build(group, share, runner, _SEEN, may_all_fail=True)
        results |= {module: recorded[module].replayed for module in group if module in recorded}
    failed = [module for module in modules if module not in results]
    results |= zip(failed, runner.run([(m, m.job(shares[m])) for m in failed]), strict=True)
    return [results[module] for module in modules]


def _calls(result: Result) -> list[DecidedCall]:
    if not (result.observations and result.trajectory):
        return []
    names, rows = result.observations.feature_names, feature_rows(result.observations).tolist()
    sites = [site for site in result.call_sites if site.optional]
    return [
        DecidedCall(site.caller, site.callee, bool(answer), dict(zip(names, row, strict=True)))
        for site, answer, row in zip(sites, result.trajectory, rows, strict=True)
    ]


def _episode(module: Module, result: Result, baseline: Result) -> LoggedEpisode:
    """The whole reward comes with the last step, as in the environment without estimates."""
    if not (result.sizes and baseline.sizes):
        failure = result.failure or baseline.failure
        message = failure.message if failure else None
        return LoggedEpisode("Inlining", module.name, None, error=message)
    episode = LoggedEpisode("Inlining", module.name, baseline.sizes.total, result.sizes.total)
    calls, saved = _calls(result), baseline.sizes.total - result.sizes.total
    for step, call in enumerate(calls, 1):
        done, features = step == len(calls), list(call.features.values())
        episode.transitions.append(
            Transition(features, int(call.inlined), saved * done, done, call.caller, call.callee)
        )
    return episode
