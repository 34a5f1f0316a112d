"""Searching one project within a budget, with its progress, its report and its verdict."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from es.binaries.image_size import padding_bytes
from es.comparison import gain
from es.errors import EsError, InputError
from es.policy.file import read_policy, short_digest
from es.policy.names import Decisions
from es.policy.options import CONSENT
from es.policy.policy import Policy
from es.project.project import Project
from es.report.blocks import counted, listed
from es.report.content import Report
from es.report.findings import Findings, FrameGrowth, Offer, RunningSummary, untried_thresholds
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, write_report
from es.report.verdict import Verdict
from es.runs.directory import (
    CORPUS_PATH_FILE,
    RunDirectory,
    read_metrics,
    stored_identity,
)
from es.runs.reproducers import FAILURES_FOLDER
from es.safety.running import RunningCheck
from es.safety.violation import FLOAT, LIFTABLE_RULES, RAM, STACK, TIMING
from es.search.checkpoint import migrate_identity
from es.search.meter import forecast
from es.search.options.offers import LTO
from es.search.options.short_list import fixed_options
from es.search.run import POLICY_FILE, Tuning
from es.search.settings import ALLOCATION, INLINING, OPTIONS, ORDER, TuningSettings
from es.workflows.caveats import default_link_notes, stale_corpus_notes, untested_notes
from es.workflows.session import Session
from es.workflows.shrink.request import CorpusSource, ShrinkRequest

_NOTABLE_PADDING = 0.02


def search(source: CorpusSource, request: ShrinkRequest, session: Session) -> Verdict:
    """Starts or resumes the run. After Ctrl-C the verdict says that it is not finished."""
    out, corpus, settings = request.output_path, source.corpus, request.settings
    if stored_identity(out).get("corpus", corpus.fingerprint) != corpus.fingerprint:
        raise InputError(
            f"{out} holds a run with another corpus.",
            f"If the sources have changed, retune with --policy {out / POLICY_FILE} and another "
            "--output_path.",
        )
    session = replace(session.with_cache(), folder=out)
    session.progress.start(settings.budget.max_compiles, settings.budget.max_seconds)
    project = Project(
        corpus.modules, session.runner, source.linker, request.all_levels, settings.outputs
    )
    identity = _identity(source, request)
    with (
        RunDirectory(out, identity, migrate_identity, [CORPUS_PATH_FILE]) as directory,
        _links(project, settings, session),
    ):
        if changed := _changed_levers(stored_identity(out), identity):
            flag = "--max_options" if changed == {"--max_options"} else "--levers or --allow"
            session.say(f"{flag} has changed, so a new search starts from the result.")
            settings = replace(
                settings, start=_within_levers(read_policy(out / POLICY_FILE), settings)
            )
            directory.start_over()
        tuning = Tuning(project, settings, directory, session.say)
        tuning.begin()
        if tuning.meter.has_room(1):
            session.say(forecast(tuning.meter))
        with tuning.running.finding_inputs():
            try:
                _take_rounds(tuning, out, session)
            except KeyboardInterrupt:
                session.say("Running the result so far, to check it. Ctrl-C again stops at once.")
                tuning.check_result()
                return _publish(tuning, out, finished=False)
            except EsError:
                kept = f"The best result so far is kept in {out / POLICY_FILE}: {_saved(tuning)}."
                session.say(kept)
                raise
        return _publish(tuning, out, finished=True)


def _links(
    project: Project, settings: TuningSettings, session: Session
) -> AbstractContextManager[None]:
    """Puts LTO links on the pool. Only a user who has workers needs to hear where links run."""
    say = session.say if session.has_workers else lambda message: None
    if project.lto or LTO in settings.allow:
        return project.linker.using(session.pool, say)
    say("Links run on this machine, since they take little time without LTO.")
    return nullcontext()


def _identity(source: CorpusSource, request: ShrinkRequest) -> dict[str, Any]:
    settings, linker = request.settings, source.linker
    return {
        "command": "es_tune",
        "corpus": source.corpus.fingerprint,
        "compiler": linker.toolchain.version,
        "--policy": settings.own_guess.digest
        if settings.own_guess
        else short_digest(settings.start),
        "--seed": settings.seed,
        "--link_command": None if linker.link.keeps_every_function else linker.link.name,
        "--size_command": linker.size_command and linker.size_command.text,
        "--check_command": settings.check and settings.check.text,
        "--keep_functions": list(settings.keep_functions),
        "--max_stack_growth": settings.max_stack_growth,
        "--by_caller": settings.by_caller,
        "--all_levels": request.all_levels,
        "--time_command": settings.speed and settings.speed.command.text,
        "--max_slowdown": settings.speed and settings.speed.max_slowdown,
        "--levers": list(settings.levers),
        "--allow": sorted(settings.allow),
        "--max_options": settings.max_options,
    }


def _changed_levers(stored: dict[str, Any], identity: dict[str, Any]) -> set[str]:
    """The flags that differ, if the folder holds a run that differs only in what it may search."""
    earlier = migrate_identity(stored, identity) if stored else {}
    changed = {key for key, value in identity.items() if earlier.get(key, value) != value}
    return changed if changed <= {"--levers", "--allow", "--max_options"} else set()


def _within_levers(policy: Policy, settings: TuningSettings) -> Policy:
    """An earlier result, less the levers that the user no longer asks for."""
    if OPTIONS not in settings.levers:
        policy = replace(policy, options={}, file_options={}, attributes={})
    if INLINING not in settings.levers:
        policy = replace(policy, decisions=Decisions())
    return policy


def _take_rounds(tuning: Tuning, out: Path, session: Session) -> None:
    runner, reported = session.runner, time.monotonic()
    session.progress.set_status(_saved(tuning), runner.compiles)
    for _ in tuning.rounds():
        saved = _saved(tuning)
        session.progress.set_status(saved, runner.compiles)
        if OPTIONS in tuning.settings.levers:
            builds = counted(tuning.meter.builds, "build")
            session.say(
                f"Round {tuning.rounds_played}, {tuning.latest_pass}: {saved} after {builds}"
            )
        else:
            session.say(f"Round {tuning.rounds_played}: {saved} after {runner.compiles:,} compiles")
        if time.monotonic() - reported > REPORT_INTERVAL_SECONDS:
            _publish(tuning, out, finished=False)
            reported = time.monotonic()
    tuning.finish()


def _saved(tuning: Tuning) -> str:
    return f"{tuning.saved_bytes:,} bytes saved ({tuning.gain:.2%})"


def _publish(tuning: Tuning, out: Path, finished: bool) -> Verdict:
    project, runner = tuning.project, tuning.project.runner
    no_round = ["The run ended before its first round. Give it a larger limit."]
    settings = tuning.settings
    wants_rounds = settings.budget.max_builds != 0 and {*settings.levers} - {ALLOCATION, ORDER}
    verdict = Verdict(
        comparison=tuning.comparison(),
        policy=tuning.policy,
        policy_path=out / POLICY_FILE,
        all_levels=project.all_levels,
        size_command=measure.text if (measure := project.linker.size_command) else None,
        linked_only=True,
        finished=finished,
        opening=no_round if wants_rounds and not tuning.rounds_played else [],
        findings=_findings(tuning, finished),
        notes=list(_notes(tuning, out)),
        json_keys={
            "policy": str(out / POLICY_FILE),
            "decisions": len(tuning.policy.decisions),
            "file_options": _file_options(tuning.policy),
            "function_attributes": _attributes(tuning.policy),
            "unused_options": tuning.view.measured.unused_flags,
            "call_sites": sum(1 for _ in project.baseline.every_site()),
            "compiles": runner.compiles,
            "builds": tuning.meter.builds,
            "failed_compiles": runner.failures,
            "compiler_cpu_seconds": round(runner.compile_seconds, 2),
            "tuner_cpu_seconds": round(time.process_time(), 2),
        },
    )
    write_report(out / REPORT_FILE, Report("tuning", verdict, read_metrics(out), run_directory=out))
    return verdict


def _notes(tuning: Tuning, out: Path) -> Iterator[str]:
    project, best = tuning.project, tuning.written
    before = project.baseline.linked_bytes
    for option, size in tuning.view.measured.unused_flags.items():
        more = ", more than tuning did" if size < best.linked_bytes else ""
        yield (
            f"{option} is off. It alone saves {before - size:,} bytes "
            f"({gain(before, size):.2%}){more}. Turn it on and tune again."
        )
    for option in tuning.view.measured.unmeasured_flags:
        yield f"{option} is off. It is worth a try, though its saving was not measured."
    padding = padding_bytes(elf) if (elf := project.baseline.elf) else 0
    if padding > _NOTABLE_PADDING * before:
        yield (
            f"The link pads the code with {padding:,} bytes, to align it. That hides any saving "
            "too small to reach the next boundary. Lower that alignment if you can."
        )
    yield from default_link_notes(project)
    yield from untested_notes(project) if OPTIONS in tuning.settings.levers else ()
    yield from stale_corpus_notes([project.modules[0].corpus])
    if tuning.settings.only_guesses and not tuning.saved_bytes:
        start = "first guess" if tuning.settings.names_guess else "policy"
        yield f"The {start} saves nothing here. Raise --max_builds, to search."
    if project.linker.link.keeps_every_function:
        yield "This link keeps every function. Give --link_command to tune what you ship."
    if failures := project.runner.failures:
        yield f"Compiles that failed: {failures}; see {out / FAILURES_FOLDER}."
    policy = tuning.policy
    counts = {
        "option": len(policy.options),
        "per-file option": _file_options(policy),
        "function attribute": _attributes(policy),
        "register choice": sum(
            len(own) for each in policy.allocators.values() for own in (each.choices or {}).values()
        ),
        "ordered section": len(policy.order),
    }
    held = [counted(len(policy.decisions), "decision")]
    held += [counted(count, noun) for noun, count in counts.items() if count]
    yield f"{out / POLICY_FILE} holds {listed(held)}."
    if tuning.settings.max_options is not None and (policy.file_options or policy.attributes):
        yield "--max_options does not count per-file options or function attributes."


def _file_options(policy: Policy) -> int:
    return sum(map(len, policy.file_options.values()))


def _attributes(policy: Policy) -> int:
    return sum(map(len, policy.attributes.values()))


def _checks(tuning: Tuning) -> Iterator[str]:
    """What the result was checked for, besides the check by running."""
    settings, rules = tuning.settings, tuning.view.limits.protections.rules
    in_code = {"hardening": None, "placement": None, "floating point": FLOAT}
    in_code |= {"branches on data": TIMING, "stack": STACK}
    checked = in_code if rules and rules.chains else {}
    checked |= {"RAM": RAM} if rules and rules.is_bare_metal else {}
    if kept := [name for name, consent in checked.items() if consent not in settings.allow]:
        yield f"The linked file was checked against the plain one for {listed(kept)}."
    if lifted := sorted(settings.allow.intersection(LIFTABLE_RULES)):
        yield f"--allow has lifted the rules on {listed(lifted)}."
    if not settings.check:
        yield "No tests were run on it, since no --check_command was given."
    elif tuning.written.fits:
        yield f"It passed --check_command: {settings.check.text}"


def running_summary(check: RunningCheck, differences: Sequence[str] = ()) -> RunningSummary | None:
    if not check.plain:
        return RunningSummary(None)
    share = check.last.changed_covered if check.last else None
    return RunningSummary(share or 0.0, differences) if check.last or differences else None


def _cost(offer: str, makes_it_fit: bool) -> str:
    costs = [CONSENT[name] for name in offer.split(",")]
    return " ".join(["With it, the image fits."] * makes_it_fit + costs)


def _findings(tuning: Tuning, finished: bool) -> Findings:
    view, levers, policy = tuning.view, tuning.settings.levers, tuning.policy
    saved = tuning.schedule.saved if levers != (INLINING,) else {}
    searched = levers if tuning.rounds_played or not tuning.settings.only_guesses else ()
    compared = finished and OPTIONS not in levers and levers != (ORDER,)
    untried = untried_thresholds(tuning.comparison()) if compared else []
    has_frames = bool(view.project.baseline.frames) and not policy.is_compiler
    measured, given = view.measured, view.project.given_options
    settings = {f"{n}={value}": n for n, value in policy.options.items() if n not in given}
    savings = {each: size for each, size in measured.option_savings.items() if each in settings}
    needed = measured.needed_options | fixed_options(view)
    return Findings(
        levers={name: size for name, size in saved.items() if size or name in searched},
        options=savings,
        needed_options=[each for each, name in settings.items() if name in needed],
        unmeasured_options=[s for s, n in settings.items() if s not in savings and n not in needed],
        dropped_options=view.dropped_options,
        offers=[
            Offer(names, size, _cost(names, makes_it_fit=names in measured.fitting_offers))
            for names, size in view.measured.offers.items()
        ],
        deepest_stack=view.limits.deepest_stack(tuning.written),
        frame_growth=FrameGrowth(*view.limits.largest_growth(tuning.written))
        if has_frames
        else None,
        running=running_summary(tuning.running, view.measured.differences),
        checks=list(_checks(tuning)),
        order_note=measured.order_note,
        slowdown=tuning.slowdown,
        skipped_rivals=untried + view.measured.skipped,
    )
