"""Training a program policy and measuring one, with the progress, the report and the verdict."""

import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from es.comparison import Comparison, ProjectComparison, gain
from es.compilers.base import Compiler
from es.policy.program import ProgramPolicy
from es.project.build import BuildSummary
from es.project.folding_link import FoldingLink
from es.report.blocks import Snippet, counted
from es.report.content import Report
from es.report.page import REPORT_FILE, write_report
from es.report.tensorboard import EventLog
from es.report.verdict import Verdict
from es.runs.budget import Budget
from es.runs.directory import read_metrics
from es.search.guess.program import WholeProgram, results_of
from es.training.program.request import ProgramRequest, ProgramSource
from es.training.program.run import ProgramTraining
from es.training.run import POLICY_FILE
from es.workflows.programs import opened_programs
from es.workflows.session import Session


@dataclass(frozen=True, kw_only=True)
class ProgramEvaluation:
    """A program policy to measure, and the programs to measure it on."""

    policy: ProgramPolicy
    policy_name: str  # As --policy takes it.
    programs: Sequence[ProgramSource]
    report_path: Path | None = None
    allow: Sequence[str] = ()

    @property
    def compiler(self) -> Compiler:
        return self.programs[0].compiler


def evaluate_on_programs(request: ProgramEvaluation, session: Session) -> Verdict:
    with opened_programs(request.programs, request.allow, session) as programs:
        sizes = [each.linked_bytes for each in results_of(request.policy, programs)]
    verdict = _verdict(request.policy, request.policy_name, programs, sizes)
    if request.report_path:
        write_report(request.report_path, Report("evaluation", verdict))
    return verdict


def train_on_programs(request: ProgramRequest, budget: Budget, session: Session) -> Verdict:
    """Starts or resumes the run. After Ctrl-C the verdict says that it is not finished."""
    out = request.output_path
    session = replace(session, folder=out)
    sources = [*request.programs, *request.eval_programs]
    with (
        opened_programs(sources, request.allow, session) as programs,
        program_training(request, programs, session) as training,
    ):
        if training.is_resumed:
            session.say(f"Resuming {out} after step {training.step}.")
        session.progress.start(budget.max_compiles, budget.max_seconds, training.compiles)
        try:
            with EventLog(out / "tensorboard", read_metrics(out)) as events:
                for metrics in training.run(budget):
                    events.add(metrics)
                    saved = training.mean_gain(training.best)
                    status = f"step {training.step}, best so far saves {saved:.2%}"
                    session.progress.set_status(status, training.compiles)
            training.finish()
        except KeyboardInterrupt:
            if not training.has_begun:
                raise
            return _publish(training, request, finished=False)
        return _publish(training, request, finished=True)


def program_training(
    request: ProgramRequest, programs: Sequence[WholeProgram], session: Session
) -> ProgramTraining:
    """`programs` are those of the request, with the ones for validation last."""
    trained, held_out = programs[: len(request.programs)], programs[len(request.programs) :]
    return ProgramTraining(request, session.toolchain, trained, held_out or trained)


def _publish(training: ProgramTraining, request: ProgramRequest, finished: bool) -> Verdict:
    out, best = request.output_path, training.best
    verdict = _verdict(
        training.best_policy, str(out / POLICY_FILE), training.validation, best.sizes
    )
    first = training.mean_gain(training.first)
    opening = [
        f"Trained for {counted(training.step, 'step')} and {counted(training.compiles, 'compile')}."
    ]
    if finished and not training.step:
        needed = training.compiles + training.next_compiles()
        opening.append(f"One step needs a limit of {needed:,} compiles. Raise it to go on.")
    if not request.eval_programs:
        opening.append("Validation used the training programs; --eval_corpora holds others out.")
    added = f"The weights of step {best.step} add {100 * (training.mean_gain(best) - first):.2f}"
    outcome = f"{added} points." if best.step else "No step beat them, so the policy holds those."
    notes = [*verdict.notes, f"The starting weights save {first:.2%}. {outcome}"]
    if not finished:
        notes.append("The run is not finished. The same command again resumes.")
    facts = {"steps": training.step, "best_step": best.step, "compiles": training.compiles}
    facts |= {"held_out": bool(request.eval_programs), "finished": finished}
    keys = {**verdict.json_keys, **facts, "starting_mean_gain": first}
    verdict = replace(verdict, finished=finished, opening=opening, notes=notes, json_keys=keys)
    write_report(out / REPORT_FILE, Report("training", verdict, read_metrics(out), (), out))
    return verdict


def _verdict(
    policy: ProgramPolicy, name: str, programs: Sequence[WholeProgram], sizes: Sequence[int]
) -> Verdict:
    compared = []
    for program, size in zip(programs, sizes, strict=True):
        project, is_seen = program.project, program.signature in policy.trained_on
        plain = replace(project.summary(project.baseline), function_bytes={})
        each = ProjectComparison.of(project, plain, BuildSummary(size, {}), {}, is_seen)
        compared.append(replace(each, name=program.name))
    mean = statistics.fmean(gain(c.baseline.linked_bytes, c.policy.linked_bytes) for c in compared)
    words = ["es_shrink", "--policy", name, "--output_path", "small", "--", "make", "-B"]
    notes = [f"With no search, a program gains {mean:.2%} on average."]
    if any(isinstance(each.project.linker.link, FoldingLink) for each in programs):
        notes.append("A corpus is linked with --gc-sections --icf=all here, as is its baseline.")
    return Verdict(
        comparison=Comparison(compared),
        linked_only=True,
        notes=notes,
        shipping=[Snippet("To shrink a program from this first guess", shlex.join(words))],
        json_keys={"policy": name, "mean_gain": mean},
    )
