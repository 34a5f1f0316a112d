"""es_eval, es_tune, es_shrink and es_trainer as functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from es.api.inputs import CompilePool, session_on, toolchain_for
from es.compilers.base import Compiler
from es.compilers.clang.corpus import Corpus
from es.compilers.costs import Cost
from es.config.imports import Imported
from es.config.syntax import Binding
from es.errors import EsError, InputError
from es.optimizers import Optimizer
from es.policy.policy import Policy
from es.recording.build_system import ShrinkCommand
from es.report.verdict import Verdict
from es.requests import evaluate as evaluation
from es.requests import flags, pools
from es.requests import shrink as search
from es.requests import train as training_flags
from es.requests.keywords import StrPath, as_flags, flag_words
from es.workflows import evaluate as evaluating
from es.workflows import train as training
from es.workflows.session import Session
from es.workflows.shrink import run as shrinking
from es.workflows.shrink.request import ShrinkRequest

Corpora = Corpus | StrPath | Sequence[Corpus | StrPath]


def evaluate(
    policy: Policy | StrPath, corpora: Corpora, *, pool: CompilePool | None = None, **options: Any
) -> Verdict:
    """Measures a policy as es_eval does. `options` are that command's other flags."""
    keywords = {"policy": policy, "corpora": _listed(corpora), **options}
    values = _flags(evaluation.FLAGS, "evaluate", keywords, pool)
    request = evaluation.requested(values)
    with _session(values, pool, request.compiler) as session:
        verdict = evaluating.evaluate(request, session)
    if shortfall := evaluation.shortfall(verdict, values):
        raise EsError(shortfall)
    return verdict


def tune(
    corpus: Corpus | StrPath,
    output_path: StrPath,
    *,
    pool: CompilePool | None = None,
    **options: Any,
) -> Verdict:
    """Searches one corpus as es_tune does. `options` are that command's other flags."""
    keywords = {"corpus": corpus, "output_path": output_path, **options}
    values = _flags(search.TUNE_FLAGS, "tune", keywords, pool)
    return _shrunk(search.tune_request(values), values, pool)


def shrink(
    build: str | Sequence[StrPath],
    output_path: StrPath,
    *,
    pool: CompilePool | None = None,
    **options: Any,
) -> Verdict:
    """Runs a build and shrinks its artifact as es_shrink does. A string runs in a shell."""
    words = ["sh", "-c", build] if isinstance(build, str) else [os.fspath(w) for w in build]
    keywords = {"output_path": output_path, **options}
    values = _flags(search.SHRINK_FLAGS, "shrink", keywords, pool)
    command = ShrinkCommand(flag_words(keywords, values), words)
    return _shrunk(search.shrink_request(command, values), values, pool)


def _shrunk(request: ShrinkRequest, values: flags.Values, pool: CompilePool | None) -> Verdict:
    verdict = _unless_interrupted(shrinking.shrink(request, partial(_session, values, pool)))
    search.require_within_limit(verdict, values)
    return verdict


def train(
    corpora: Corpora,
    output_path: StrPath,
    *,
    reward: Cost | str | None = None,
    optimizer: Optimizer[Any] | None = None,
    pool: CompilePool | None = None,
    **options: Any,
) -> Verdict:
    """Trains a network as es_trainer does. `options` are that command's other flags."""
    own = {"Training.reward": reward, "BlackboxLearnerConfig.blackbox_optimizer": optimizer}
    overrides = [
        Binding(name, value if isinstance(value, str) else Imported.of(value), "train")
        for name, value in own.items()
        if value is not None
    ]
    keywords = {"train_corpora": _listed(corpora), "output_path": output_path, **options}
    if options.get("eval_corpora") is not None:
        keywords["eval_corpora"] = _listed(options["eval_corpora"])
    values = _flags(training_flags.FLAGS, "train", keywords, pool)
    request, budget, toolchain = training_flags.requested(values, overrides)
    with _session(values, pool, toolchain) as session:
        return _unless_interrupted(training.train(request, budget, session))


def _listed(corpora: Corpora) -> list[Any]:
    return list(corpora) if isinstance(corpora, list | tuple) else [corpora]


def _flags(
    defined: Iterable[flags.Flag],
    function: str,
    keywords: Mapping[str, Any],
    pool: CompilePool | None,
) -> flags.Values:
    """The keywords as flags. An open corpus or pool also says which compiler is meant."""
    clash = [name for name in flags.Values(pools.POOL_FLAGS) if keywords.get(name) is not None]
    if pool and clash:
        raise InputError(f"{function} is given both pool and {clash[0]}.", "Give it to open_pool.")
    corpora: list[Corpus] = []

    def named(value: Any) -> Any:
        if isinstance(value, Corpus):
            corpora.append(value)
            return value.path
        return list(map(named, value)) if isinstance(value, list | tuple) else value

    spelt = {name: named(value) for name, value in keywords.items()}
    if (pool or corpora) and spelt.get("clang_path") is None:
        spelt["clang_path"] = toolchain_for(pool, *corpora).clang
    return as_flags(defined, function, spelt)


def _session(
    values: flags.Values, pool: CompilePool | None, toolchain: Compiler
) -> AbstractContextManager[Session]:
    return session_on(pool, toolchain) if pool else pools.open_session(values, toolchain)


def _unless_interrupted(verdict: Verdict) -> Verdict:
    """A run saves its state at Ctrl-C and returns. The caller's script must stop too."""
    if not verdict.finished:
        raise KeyboardInterrupt
    return verdict
