"""The protections of a training run. They shape its rewards, and ship in its policy."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from es.compilers.base import Compiler, Module
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.jobs import Output, Result
from es.policy.names import Decisions, stable_name
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.safety.hazards import hazardous_modules
from es.safety.protections import Protections, find_protections

# A larger corpus trains a policy for code in general, and reading all of it would take minutes.
_MAX_MODULES = 500


def unvalidated_protections(
    corpora: Sequence[Corpus],
    validated: Collection[Module],
    runner: JobRunner,
    toolchain: Compiler,
) -> Iterator[Protections]:
    """The protections of corpora that no validation builds whole, as their bitcode shows them."""
    for corpus in corpora:
        if len(corpus.modules) > _MAX_MODULES or all(m in validated for m in corpus.modules):
            continue
        if modules := hazardous_modules(corpus.modules):
            outputs = Output.FUNCTION_SIZES | Output.CALL_SITES
            yield find_protections(Project(modules, runner, LinkRunner(toolchain), outputs=outputs))


def without_held_questions(result: Result, held: Decisions) -> Result:
    """The result as if the network had not been asked about the calls that protections decide."""
    names = {callee.name for _, callee in held.choices()}
    asked = [site for site in result.call_sites if site.optional]
    if not names or not result.observations or len(asked) != result.decision_count:
        return result
    is_free = [stable_name(site.callee) not in names for site in asked]
    rows = feature_rows(result.observations)[is_free]
    return replace(
        result,
        decision_count=len(rows),
        observations=replace(result.observations, data=rows.tobytes()),
        call_sites=tuple(
            site._replace(optional=False) if stable_name(site.callee) in names else site
            for site in result.call_sites
        ),
    )
