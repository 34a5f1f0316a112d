import pytest

from es.compiler.corpus import Corpus
from es.policy.policy import COMPILER, Policy
from es.project.link import Linker
from es.runs.directory import RunDirectory
from es.runs.runner import JobRunner
from es.tuning.builder import Builder
from es.tuning.catalog import Catalog
from es.tuning.judge import Judge
from es.tuning.run import Settings, Tuning
from tests.support import SIZE_FLAGS, make_corpus


@pytest.fixture(scope="session")
def tune(toolchain, pool, tmp_path_factory):
    """Runs es_tune's work in this process. The result also has `out` and `said`."""

    def run(
        corpus,
        compiles,
        out=None,
        start=COMPILER,
        rounds=None,
        link=None,
        size=None,
        check=None,
        **settings,
    ):
        out, said = out or tmp_path_factory.mktemp("tuned"), []
        judge = Judge(Linker(toolchain, link), size, check)
        with RunDirectory(out, {}) as directory:
            chosen = Settings(max_compiles=compiles, **settings)
            tuning = Tuning(corpus, start, chosen, JobRunner(pool), judge, directory, said.append)
            tuning.out, tuning.said = out, said
            for _ in tuning.rounds():
                if tuning.search.progress.rounds == rounds:
                    return tuning
            tuning.finish()
        return tuning

    return run


@pytest.fixture
def project(toolchain, tmp_path):
    """A corpus of the given files, with their names as keys and their text as values."""

    def make(files, flags=(), name="project"):
        sources = [tmp_path / f"{name}-sources" / file for file in files]
        sources[0].parent.mkdir()
        for source, text in zip(sources, files.values(), strict=True):
            source.write_text(text)
        made = make_corpus(toolchain.clang, tmp_path / name, sources, [*SIZE_FLAGS, *flags])
        return Corpus(made, toolchain)

    return make


@pytest.fixture(scope="session")
def builder_for(toolchain, pool):
    def make(corpus, link=None):
        return Builder(
            Catalog(corpus.modules), JobRunner(pool), Judge(Linker(toolchain, link)), Policy()
        )

    return make
