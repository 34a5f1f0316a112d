import pytest

from es.jobs import Output
from es.policy.policy import COMPILER
from es.project.linker import LinkRunner
from es.runs.runner import JobRunner
from es.training import stages
from es.training.stages import training_modules
from tests.lto_support import program_linker, with_lto


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(stages, "cache_directory", lambda: tmp_path)


def test_without_lto_nothing_is_compiled(corpus, toolchain, pool):
    runner = JobRunner(pool)
    assert training_modules(corpus, runner, LinkRunner(toolchain)) == corpus.modules
    assert runner.compiles == 0


@pytest.mark.parametrize(("mode", "at_link"), [("thin", 5), ("full", 1)])
def test_both_stages_give_code_and_the_link_has_calls_between_files(
    corpus, toolchain, pool, mode, at_link
):
    lto, runner = with_lto(corpus, toolchain, mode), JobRunner(pool)
    modules = training_modules(lto, runner, program_linker(toolchain))
    assert len(modules) == 5 + at_link and not any(module.lto for module in modules)
    results = pool.run([module.job(COMPILER, Output.CALL_SITES) for module in modules])
    assert all(result.sizes.total for result in results)
    sees_body = [any(s.callee == "scramble" for s in result.call_sites) for result in results]
    assert not any(sees_body[:5]) and any(sees_body[5:])

    again = training_modules(lto, runner, program_linker(toolchain))
    assert [module.job() for module in again] == [module.job() for module in modules]
    assert runner.compiles == 2 * 5  # What the cache holds does not change the count.


def test_a_large_corpus_links_a_sample(corpus, toolchain, pool, monkeypatch):
    monkeypatch.setattr(stages, "MAX_LINKED_MODULES", 2)
    runner = JobRunner(pool)
    modules = training_modules(
        with_lto(corpus, toolchain, "thin"), runner, program_linker(toolchain)
    )
    assert (runner.compiles, len(modules)) == (2, 5 + 2)


def test_a_merged_program_that_is_too_large_is_left_out(corpus, toolchain, pool, monkeypatch):
    monkeypatch.setattr(stages, "MAX_MERGED_BYTES", 100)
    lto = with_lto(corpus, toolchain, "full")
    assert len(training_modules(lto, JobRunner(pool), LinkRunner(toolchain))) == 5
