"""Measuring a policy on corpora, beside the baseline and plain thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from es.comparison import THRESHOLDS, Comparison, compare
from es.compilers.base import Compiler
from es.compilers.clang.corpus import Corpus, all_modules
from es.jobs import Output
from es.policy.policy import Policy
from es.project.catalog import Catalog
from es.project.folding_link import folding_unless_given
from es.project.linker import LinkRunner
from es.project.project import Project
from es.report.content import Report
from es.report.features import sample_observations
from es.report.page import write_report
from es.report.verdict import Verdict
from es.search.link_features import TRACED, for_project
from es.workflows.caveats import (
    FOLDING_LINK_NOTE,
    default_link_notes,
    stale_corpus_notes,
    untested_notes,
)
from es.workflows.program_policy import ProgramEvaluation, evaluate_on_programs
from es.workflows.session import Session


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """A policy to measure, and the corpora to measure it on. Each corpus is linked on its own."""

    policy: Policy
    policy_path: Path | None
    allocation_path: Path | None = None  # The file of --allocation_policy.
    corpora: Sequence[Corpus]
    linker: LinkRunner
    thresholds: Sequence[int] = THRESHOLDS
    all_levels: bool = False
    report_path: Path | None = None
    allow: Sequence[str] = ()  # The rules that the user has lifted.

    @property
    def compiler(self) -> Compiler:
        return self.linker.toolchain


def evaluate(request: EvaluationRequest | ProgramEvaluation, session: Session) -> Verdict:
    if isinstance(request, ProgramEvaluation):
        return evaluate_on_programs(request, session)
    policy, modules = request.policy, all_modules(request.corpora)
    session.progress.start(len(modules) * (len(request.thresholds) + 1 + (not policy.is_compiler)))
    outputs = Output.FUNCTION_SIZES if request.report_path else Output.NONE
    # Facts that the policy holds are used as they are, since es_cc uses them.
    lacks_facts = policy.lacks_link_facts
    named = len(policy.decisions)
    applicable = Catalog(modules).count_applicable(policy.decisions) if named else 0
    measured, notes = [], stale_corpus_notes(request.corpora)
    observed, applied = modules, policy
    for corpus in request.corpora:
        project = Project(
            corpus.modules,
            session.runner,
            folding_unless_given(request.linker, corpus.modules) if lacks_facts else request.linker,
            request.all_levels,
            outputs | TRACED if lacks_facts else outputs,
            unchecked=not policy.is_tuned,
        )
        if lacks_facts:
            observed = corpus.modules
            applied = replace(policy, network=for_project(policy.network, project))
        result = compare(project, applied, request.thresholds, request.allow)
        if applicable and not result.trained_on:  # It was tuned on at least some of this code.
            result = replace(result, trained_on=None)
        measured.append(result)
        notes += default_link_notes(project)
        notes += untested_notes(project) if policy.has_options else []
    comparison = Comparison(measured)

    left_alone = sum(len(project.policy.left_alone) for project in comparison.projects)
    if policy.is_library_only and 2 * left_alone > len(modules):
        notes.append("This policy leaves most modules alone. es_tune fits any code: try it.")
    if lacks_facts and request.linker.link.keeps_every_function:
        notes.append(FOLDING_LINK_NOTE)
    if named:
        notes.append(f"{applicable:,} of {named:,} decisions by name still apply.")
    verdict = Verdict(
        comparison=comparison,
        policy=policy,
        policy_path=request.policy_path,
        allocation_path=request.allocation_path,
        all_levels=request.all_levels,
        size_command=measure.text if (measure := request.linker.size_command) else None,
        notes=notes,
        json_keys={"decisions": named, "decisions_applicable": applicable},
    )
    if request.report_path:
        seen = sample_observations(observed, applied, session.runner)
        write_report(request.report_path, Report("evaluation", verdict, observations=seen))
    return verdict
