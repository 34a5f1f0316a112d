"""Training a policy within a budget, with its progress, its report and its verdict."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace

from es.comparison import gain
from es.errors import InputError
from es.policy.policy import INLINING
from es.report.blocks import Snippet, counted
from es.report.content import Report
from es.report.findings import Findings, untried_thresholds
from es.report.page import REPORT_FILE, REPORT_INTERVAL_SECONDS, write_report
from es.report.tensorboard import EventLog
from es.report.verdict import Verdict
from es.runs.budget import Budget
from es.runs.directory import read_metrics
from es.runs.reproducers import FAILURES_FOLDER
from es.ship.mlgo.export import GREEDY_FOLDER, SAMPLING_FOLDER, save_greedy_and_sampling
from es.training.program.request import ProgramRequest
from es.training.request import TrainingRequest
from es.training.run import POLICY_FILE, Training
from es.training.state import CHOICES, OPTIMIZER, PPO, WARM_START
from es.workflows.caveats import FOLDING_LINK_NOTE, default_link_notes, stale_corpus_notes
from es.workflows.program_policy import train_on_programs
from es.workflows.session import Session

_PHASES = {
    WARM_START: "warm start",
    OPTIMIZER: "the optimizer",
    PPO: "PPO",
    CHOICES: "choices by name",
}


def train(request: TrainingRequest, budget: Budget, session: Session) -> Verdict:
    """Starts or resumes the run. After Ctrl-C the verdict says that it is not finished."""
    if isinstance(request, ProgramRequest):
        return train_on_programs(request, budget, session)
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
        for metrics in training.run(budget, with_thresholds=request.settings.problem == INLINING):
            events.add(metrics)
            saved = gain(metrics["baseline_bytes"], metrics["best_bytes"])
            status = f"step {metrics['step']}, best so far saves {saved:.2%}"
            session.progress.set_status(status, metrics["compiles"])
            if time.monotonic() - reported > REPORT_INTERVAL_SECONDS:
                _publish(training, request, finished=False)
                reported = time.monotonic()


def _publish(training: Training, request: TrainingRequest, finished: bool) -> Verdict:
    """Writes the report. The verdict is on the best network, which is saved only if it gains."""
    state, out, comparison = training.started, request.output_path, training.comparison()
    path = out / POLICY_FILE
    facts = {
        "steps": state.step,
        "optimizer_steps": state.steps_of(OPTIMIZER),
        "compiles": training.compiles,
        "failures": state.failures,
        "idle_modules": state.survey.idle_modules,
        "held_out": bool(request.eval_corpora),
        "finished": finished,
    }
    notes = [note for each in training.workload.validation for note in default_link_notes(each)]
    notes += stale_corpus_notes([*request.corpora, *request.eval_corpora])
    if request.reads_link and not request.link_command:
        notes.append(FOLDING_LINK_NOTE)
    if not finished:
        notes.append("The run is not finished. The same command again resumes.")
    is_plain, own = not training.has_gained, {}
    if state.best and state.best.own_reward is not None:
        own = {"own_reward": max(state.best.own_reward, 0.0)}
        notes.append(
            "The table shows the network that came closest, but none earned any of your own reward."
            if is_plain
            else f"The network was chosen by your own reward, and earns {own['own_reward']:g}."
        )
    notes += _what_the_file_holds(training, request)
    if finished and training.schedule.choices and not state.search:
        notes.append("Choices by name, which gain the most, have not begun. Raise the limit.")
    saves_models = request.saves_models and not request.reads_link
    if finished and request.settings.method == "ppo" and saves_models:
        notes += _save_models(training, request)
    has_rivals = finished and request.settings.problem == INLINING
    verdict = Verdict(
        comparison=comparison,
        policy=training.best_policy,
        policy_path=path,
        size_command=request.size_command,
        finished=finished,
        opening=list(_account(training, request, facts)),
        findings=Findings(skipped_rivals=untried_thresholds(comparison) if has_rivals else ()),
        notes=notes,
        json_keys={**facts, **own, "policy": str(path), "leaves_it_to_the_compiler": is_plain},
    )
    verdict = replace(verdict, more_steps=[_next_command(verdict, request)])
    seen = [state.observations] if state.survey.feature_names else []
    report = Report("training", verdict, read_metrics(out), seen, out)
    write_report(out / REPORT_FILE, report)
    return verdict


def _what_the_file_holds(training: Training, request: TrainingRequest) -> Iterator[str]:
    path, base_bytes = request.output_path / POLICY_FILE, training.started.survey.base_bytes
    if base_bytes and training.has_gained:
        further = gain(base_bytes, training.started.best_bytes)
        yield f"The base policy gives {base_bytes:,} bytes. Training saves {further:.2%} more."
    elif base_bytes:
        yield f"No network beat the base policy, so {path} holds that alone. Train for longer."
    elif not training.has_gained:
        yield f"So {path} leaves every decision to the compiler. Longer training may help."


def _save_models(training: Training, request: TrainingRequest) -> list[str]:
    """Writes the best network, greedy and sampling. Returns a note on what became of that."""
    out, problem = request.output_path, request.settings.problem
    network = (training.started.best or training.started).network  # Even if it does not gain.
    try:
        save_greedy_and_sampling(training.workload.policy(network), problem, out)
    except InputError as error:
        return [f"{error} The same command then writes them."]
    return [f"The best network is also in {out / GREEDY_FOLDER} and {out / SAMPLING_FOLDER}."]


def _account(training: Training, request: TrainingRequest, facts: dict[str, int]) -> Iterator[str]:
    steps, taken = facts["steps"], training.started.steps_of
    is_usual = request.settings.problem == INLINING and request.settings.method == "es"
    shown = [WARM_START, OPTIMIZER] if is_usual else [phase for phase in _PHASES if taken(phase)]
    shares = ", ".join(f"{taken(phase)} of {_PHASES[phase]}" for phase in shown)
    detail = f" ({shares})" if shares else ""
    yield f"Trained for {counted(steps, 'step')}{detail} and {training.compiles:,} compiles."
    if facts["finished"] and not steps:
        phase = training.schedule.next_phase(training.started) or training.schedule.learning
        yield (
            "The limit left no room for one step, which takes up to "
            f"{phase.most_compiles(training.started):,} compiles. Raise it, and the same "
            "command goes on."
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
    if verdict.winner == "policy" or request.settings.problem != INLINING:
        words = ["es_eval", "--policy", str(verdict.policy_path), "--corpora", corpus, *link]
        return Snippet("To measure it on whole projects", shlex.join(words))
    words = ["es_tune", "--corpus", corpus, "--output_path", "tuned", *link]
    return Snippet("To search this project's own calls", shlex.join(words))
