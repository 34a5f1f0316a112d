"""What several workflows have to say about the corpus and the link that they measured."""

from collections.abc import Iterable
from functools import cache

from es.compilers.base import Corpus, Module
from es.compilers.clang.corpus import Corpus as ClangCorpus
from es.compilers.clang.extraction.freshness import changed_source
from es.compilers.facts import untested_sentence
from es.project.project import Project
from es.report.blocks import counted, listed

FOLDING_LINK_NOTE = (
    "The network reads facts of the link, so each corpus was linked with --gc-sections --icf=all."
)


def default_link_notes(project: Project) -> list[str]:
    """A warning if the default link has joined several programs into one."""
    modules = project.modules if project.linker.link.keeps_every_function else ()
    programs = [module.source for module in modules if _defines_main(module)]
    if len(programs) < 2:
        return []
    return [
        f"These sizes describe no real program: {len(programs):,} modules of "
        f"{modules[0].corpus.name} define main ({listed(programs, most=4)}), and the default link "
        "joins them all. es_shrink measures one program, with your build's own link."
    ]


def untested_notes(project: Project) -> list[str]:
    """One line that names whatever keeps options away from some of the project's code."""
    foreign = project.foreign_lto_inputs if project.is_lto else []
    every = [*(module.facts for module in project.modules), *foreign]
    found = [project.compiler.untested(facts).causes for facts in every]
    if not any(found):
        return []
    share = f"{sum(map(bool, found)):,} of {counted(len(found), 'module')}"
    return [f"{untested_sentence(frozenset().union(*found))} That affects {share}."]


def stale_corpus_notes(corpora: Iterable[Corpus]) -> list[str]:
    """A warning for each corpus whose sources are at hand and have changed."""
    return [
        f"The corpus {corpus.name} is older than {source}, so these figures describe the old "
        "code. Run es_corpus again."
        for corpus in corpora
        if isinstance(corpus, ClangCorpus) and (source := changed_source(corpus))
    ]


@cache
def _defines_main(module: Module) -> bool:
    return (contents := module.facts.contents) is not None and "main" in contents.functions
