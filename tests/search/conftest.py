import pytest

from es.compilers.clang.corpus import Corpus
from es.jobs import Output
from es.project.linker import LinkRunner
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.runs.directory import RunDirectory
from es.runs.runner import JobRunner
from es.search.run import Tuning
from es.search.settings import TuningSettings
from tests.support import SIZE_FLAGS, make_corpus


@pytest.fixture(scope="session")
def tune(toolchain, pool, tmp_path_factory):
    """Runs es_tune's work in this process. The result also has `out` and `said`."""

    def run(corpus, compiles, out=None, rounds=None, link=None, size=None, check=None, **settings):
        out, said = out or tmp_path_factory.mktemp("tuned"), []
        check = check and UserCommand("--check_command", check)
        budget = compiles if isinstance(compiles, Budget) else Budget(compiles)
        chosen = TuningSettings(budget=budget, check=check, **settings)
        linker = LinkRunner(toolchain, link, size)
        project = Project(corpus.modules, JobRunner(pool), linker, outputs=chosen.outputs)
        with RunDirectory(out, {}) as directory:
            tuning = Tuning(project, chosen, directory, said.append)
            tuning.out, tuning.said = out, said
            tuning.begin()
            for _ in tuning.rounds():
                if tuning.rounds_played == rounds:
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
def engine_for(toolchain, pool):
    def make(corpus, link=None):
        outputs = Output.FUNCTION_SIZES | Output.CALL_SITES
        return Project(
            corpus.modules, JobRunner(pool), LinkRunner(toolchain, link), outputs=outputs
        )

    return make
