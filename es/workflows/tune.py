"""Tuning one project within a budget, with its progress, its report and its verdict."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from es.compiler.corpus import Corpus
from es.compiler.symbols import demangled, short_name
from es.errors import EsError, InputError
from es.policy.file import short_digest
from es.project.comparison import gain
from es.project.linker import Linker
from es.project.project import Project
from es.report.blocks import counted
from es.report.findings import Findings, untried_thresholds
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, Report, write_report
from es.report.verdict import Verdict
from es.runs.directory import RunDirectory, read_metrics, stored_identity
from es.runs.reproducers import FAILURES_FOLDER
from es.tuning.limits import KeptPatterns
from es.tuning.run import POLICY_FILE, Tuning, TuningSettings
from es.workflows.caveats import default_link_notes
from es.workflows.session import Session


@dataclass(frozen=True, kw_only=True)
class TuningRequest:
    """A corpus to tune, the link that judges it, and the folder for the result."""

    corpus: Corpus
    linker: Linker
    output_path: Path
    settings: TuningSettings
    all_levels: bool = False


def tune(request: TuningRequest, session: Session) -> Verdict:
    """Starts or resumes the run. After Ctrl-C the verdict says that it is not finished."""
    out, corpus, settings = request.output_path, request.corpus, request.settings
    if stored_identity(out).get("corpus", corpus.fingerprint) != corpus.fingerprint:
        raise InputError(
            f"{out} holds a run with another corpus.",
            f"If the sources have changed, retune with --policy {out / POLICY_FILE} and another "
            "--output_path.",
        )
    session = replace(session, folder=out)
    session.progress.start(settings.budget.max_compiles, settings.budget.max_seconds)
    project = Project(
        corpus.modules, session.runner, request.linker, request.all_levels, settings.outputs
    )
    with RunDirectory(out, _identity(request)) as directory:
        tuning = Tuning(project, settings, directory, session.say)
        tuning.begin()
        try:
            _take_rounds(tuning, out, session)
        except KeyboardInterrupt:
            return _publish(tuning, out, finished=False)
        except EsError:
            session.say(f"The best result so far is kept in {out / POLICY_FILE}: {_saved(tuning)}.")
            raise
        return _publish(tuning, out, finished=True)


def fences_for(patterns: Sequence[str]) -> KeptPatterns:
    """A pattern may use * and ?, and is matched to plain and mangled names."""
    return {pattern: partial(_matches, pattern) for pattern in patterns}


def _matches(pattern: str, symbol: str) -> bool:
    names = (symbol, name := demangled(symbol), short_name(name))
    return any(each == pattern or fnmatchcase(each, pattern) for each in names)


def _identity(request: TuningRequest) -> Mapping[str, Any]:
    settings, linker = request.settings, request.linker
    return {
        "command": "es_tune",
        "corpus": request.corpus.fingerprint,
        "compiler": linker.toolchain.version,
        "--policy": short_digest(settings.start),
        "--seed": settings.seed,
        "--link_command": None if linker.link.keeps_every_function else linker.link.name,
        "--size_command": linker.size_command and linker.size_command.text,
        "--check_command": settings.check and settings.check.text,
        "--keep_functions": list(settings.fences),
        "--max_stack_growth": settings.max_stack_growth,
        "--by_caller": settings.by_caller,
        "--all_levels": request.all_levels,
    }


def _take_rounds(tuning: Tuning, out: Path, session: Session) -> None:
    runner, reported = session.runner, time.monotonic()
    session.progress.set_status(_saved(tuning), runner.compiles)
    for _ in tuning.rounds():
        saved = _saved(tuning)
        session.progress.set_status(saved, runner.compiles)
        session.say(f"Round {tuning.state.rounds}: {saved} after {runner.compiles:,} compiles")
        if time.monotonic() - reported > REPORT_INTERVAL_SECONDS:
            _publish(tuning, out, finished=False)
            reported = time.monotonic()
    tuning.finish()


def _saved(tuning: Tuning) -> str:
    saved = tuning.project.baseline.linked_bytes - tuning.written.linked_bytes
    return f"{saved:,} bytes saved ({tuning.gain:.2%})"


def _publish(tuning: Tuning, out: Path, finished: bool) -> Verdict:
    project, runner = tuning.project, tuning.project.runner
    no_round = ["The run ended before its first round. Give it a larger limit."]
    verdict = Verdict(
        comparison=tuning.comparison(),
        policy=tuning.policy,
        policy_path=out / POLICY_FILE,
        all_levels=project.all_levels,
        size_command=measure.text if (measure := project.linker.size_command) else None,
        finished=finished,
        opening=[] if tuning.state.rounds else no_round,
        findings=Findings(skipped_rivals=_skipped_rivals(tuning) if finished else ()),
        notes=list(_notes(tuning, out)),
        json_keys={
            "policy": str(out / POLICY_FILE),
            "decisions": len(tuning.policy.decisions),
            "unused_options": tuning.rivals.unused_options or {},
            "call_sites": sum(1 for _ in project.baseline.every_site()),
            "compiles": runner.compiles,
            "failed_compiles": runner.failures,
            "compiler_cpu_seconds": round(runner.compile_seconds, 2),
            "tuner_cpu_seconds": round(time.process_time(), 2),
        },
    )
    write_report(out / REPORT_FILE, Report("tuning", verdict, read_metrics(out), run_directory=out))
    return verdict


def _skipped_rivals(tuning: Tuning) -> list[str]:
    return [*untried_thresholds(tuning.comparison()), *tuning.rivals.skipped_flags(tuning.project)]


def _notes(tuning: Tuning, out: Path) -> Iterator[str]:
    project, best = tuning.project, tuning.written
    before = project.baseline.linked_bytes
    for option, size in (tuning.rivals.unused_options or {}).items():
        more = ", more than tuning did" if size < best.linked_bytes else ""
        yield (
            f"{option} is off. It alone saves {before - size:,} bytes "
            f"({gain(before, size):.2%}){more}. Turn it on and tune again."
        )
    yield from default_link_notes(project)
    if project.linker.link.keeps_every_function:
        yield "This link keeps every function. Give --link_command to tune what you ship."
    if failures := project.runner.failures:
        yield f"Compiles that failed: {failures}; see {out / FAILURES_FOLDER}."
    yield f"{out / POLICY_FILE} holds {counted(len(tuning.policy.decisions), 'decision')}."
