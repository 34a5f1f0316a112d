"""Training a policy within a budget, with its progress, its report and its verdict."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace

from es.project.comparison import gain
from es.report.blocks import Snippet, counted
from es.report.findings import Findings, untried_thresholds
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, Report, write_report
from es.report.tensorboard import EventLog
from es.report.verdict import Verdict
from es.runs.budget import Budget
from es.runs.directory import read_metrics
from es.runs.reproducers import FAILURES_FOLDER
from es.training.request import TrainingRequest
from es.training.run import POLICY_FILE, Training
from es.workflows.caveats import default_link_notes, stale_corpus_notes
from es.workflows.session import Session


def train(request: TrainingRequest, budget: Budget, session: Session) -> Verdict:
    """Starts or resumes the run. After Ctrl-C the verdict says that it is not finished."""
    out = request.output_path
    session = replace(session.with_cache(), folder=out)
    with Training(request, session.toolchain, session.runner) as training:
        if training.state:
            session.say(f"Resuming {out} after step {training.state.step}.")
            if training.has_outgrown_its_samples(budget):
                session.say(
                    f"Its first budget fixed its samples at {training.state.survey.module_cap} "
                    "modules. A new --output_path would use more, and probably gain more."
                )
        try:
            _take_steps(training, request, budget, session)
        except KeyboardInterrupt:
            if training.state is None:
                raise
            return _publish(training, request, finished=False)
        return _publish(training, request, finished=True)


def _take_steps(
    training: Training, request: TrainingRequest, budget: Budget, session: Session
) -> None:
    out, reported = request.output_path, time.monotonic()
    session.progress.start(budget.max_compiles, budget.max_seconds, training.compiles)
    with EventLog(out / "tensorboard", read_metrics(out)) as events:
        for metrics in training.run(budget, with_thresholds=True):
            events.add(metrics)
            saved = gain(metrics["baseline_bytes"], metrics["best_bytes"])
            status = f"step {metrics['step']}, best so far saves {saved:.2%}"
            session.progress.set_status(status, metrics["compiles"])
            if time.monotonic() - reported > REPORT_INTERVAL_SECONDS:
                _publish(training, request, finished=False)
                reported = time.monotonic()


def _publish(training: Training, request: TrainingRequest, finished: bool) -> Verdict:
    """Writes the report. The verdict is on the best network, which is saved only if it gains."""
    state, out, comparison = training.state, request.output_path, training.comparison()
    assert state
    path = out / POLICY_FILE
    facts = {
        "steps": state.step,
        "optimizer_steps": state.learner.step if state.learner else 0,
        "compiles": training.compiles,
        "failures": state.failures,
        "idle_modules": state.survey.idle_modules,
        "held_out": bool(request.eval_corpora),
        "finished": finished,
    }
    notes = [note for each in training.validation_projects for note in default_link_notes(each)]
    notes += stale_corpus_notes([*request.corpora, *request.eval_corpora])
    if not finished:
        notes.append("The run is not finished. The same command again resumes.")
    is_plain, own = not training.best_policy.network, {}
    if state.best and state.best.own_reward is not None:
        own = {"own_reward": max(state.best.own_reward, 0.0)}
        notes.append(
            "The table shows the network that came closest, but none earned any of your own reward."
            if is_plain
            else f"The network was chosen by your own reward, and earns {own['own_reward']:g}."
        )
    if is_plain:
        notes.append(f"So {path} leaves every decision to the compiler. Longer training may help.")
    verdict = Verdict(
        comparison=comparison,
        policy=training.best_policy,
        policy_path=path,
        size_command=request.size_command,
        finished=finished,
        opening=list(_account(training, request, facts)),
        findings=Findings(skipped_rivals=untried_thresholds(comparison) if finished else ()),
        notes=notes,
        json_keys={**facts, **own, "policy": str(path), "leaves_it_to_the_compiler": is_plain},
    )
    verdict = replace(verdict, more_steps=[_next_command(verdict, request)])
    report = Report("training", verdict, read_metrics(out), [state.observations], out)
    write_report(out / REPORT_FILE, report)
    return verdict


def _account(training: Training, request: TrainingRequest, facts: dict[str, int]) -> Iterator[str]:
    steps, optimizer_steps = facts["steps"], facts["optimizer_steps"]
    yield (
        f"Trained for {counted(steps, 'step')} ({steps - optimizer_steps} of warm start, "
        f"{optimizer_steps} of the optimizer) and {training.compiles:,} compiles."
    )
    if facts["finished"] and not steps:
        yield (
            "The limit left no room for one step, which takes up to "
            f"{training.next_step_compiles:,} compiles. Raise it, and the same command goes on."
        )
    if failures := facts["failures"]:
        folder = request.output_path / FAILURES_FOLDER
        yield f"Failed compiles: {failures:,}. Reproducers are in {folder}."
    if idle := facts["idle_modules"]:
        yield f"Modules with no decisions, which are not sampled: {idle}."
    if not request.eval_corpora:
        yield "Validation used training modules; --eval_corpora holds others out."


def _next_command(verdict: Verdict, request: TrainingRequest) -> Snippet:
    corpus = str((request.eval_corpora or request.corpora)[0].path)
    link = ["--link_command", request.link_command] if request.link_command else []
    link += ["--size_command", request.size_command] if request.size_command else []
    if verdict.winner == "policy":
        words = ["es_eval", "--policy", str(verdict.policy_path), "--corpora", corpus, *link]
        return Snippet("To measure it on whole projects", shlex.join(words))
    words = ["es_tune", "--corpus", corpus, "--output_path", "tuned", *link]
    return Snippet("To search this project's own calls", shlex.join(words))
