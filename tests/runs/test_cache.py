from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import pytest

from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import Failure, FailureKind, Output, Result
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.runs.cache import ResultCache, with_cache
from tests.link_support import link_job
from tests.support import INLINE_ALL, INLINE_NONE, OZ_RULE


class Counting(Pool):
    """Its futures are done before the cache sees them, so a result is stored at once."""

    slots = 1

    def __init__(self, pool):
        self.pool, self.jobs = pool, 0

    def submit(self, job):
        return self._done(self.pool.submit(job))

    def submit_link(self, job):
        return self._done(self.pool.submit_link(job))

    def close(self):
        pass

    def _done(self, future):
        self.jobs += 1
        future.result()
        return future


@pytest.fixture
def counting(pool):
    return Counting(pool)


@pytest.fixture
def cache(counting, toolchain, tmp_path):
    return ResultCache(counting, toolchain, tmp_path / "results", 1 << 30)


@pytest.fixture
def job(corpus):
    module = min(corpus.modules, key=lambda module: module.bitcode.size)
    return module.job(outputs=Output.OBJECT | Output.FUNCTION_SIZES)


def as_cached(result):
    return replace(result, cpu_seconds=0, spared_seconds=result.cpu_seconds)


def test_a_compile_is_kept_whole_for_later_runs(cache, counting, job, toolchain, tmp_path):
    (first,) = cache.run([job])
    later = ResultCache(counting, toolchain, tmp_path / "results", 1 << 30)
    assert later.run([job]) == [as_cached(first)]
    assert counting.jobs == 1


def test_any_other_input_is_another_job(cache, counting, job, toolchain, tmp_path):
    decided = Policy(decisions=Decisions({FunctionKey("f"): True}))
    others = [
        replace(job, flags=(*job.flags, "-O2")),
        replace(job, outputs=Output.OBJECT),
        replace(job, policy=decided),
        replace(job, policy=Policy(options={"enable-pre": "0"})),
    ]
    for each in (job, *others, *others):
        cache.run([each])
    assert counting.jobs == 5
    another = replace(toolchain, identity="another")
    ResultCache(counting, another, tmp_path / "results", 1 << 30).run([job])
    assert counting.jobs == 6


def test_failures_and_networks_are_not_kept(cache, counting, job):
    for each in [
        replace(job, flags=(*job.flags, "-no-such-flag")),
        replace(job, policy=OZ_RULE),
    ] * 2:
        cache.run([each])
    assert counting.jobs == 4


def test_a_link_is_known_by_its_arguments_and_files(cache, counting, toolchain, tmp_path):
    link = link_job(toolchain, tmp_path / "full", saves_objects=True)
    first = cache.submit_link(link).result()
    assert cache.submit_link(replace(link, series="later")).result() == as_cached(first)
    assert counting.jobs == 1
    cache.submit_link(replace(link, arguments=link.arguments[1:]))
    cache.submit_link(link_job(toolchain, tmp_path / "thin", "thin", saves_objects=True))
    assert counting.jobs == 3


def test_a_damaged_entry_is_compiled_again(cache, counting, job, tmp_path):
    (first,) = cache.run([job])
    (entry,) = (tmp_path / "results").iterdir()
    entry.write_bytes(entry.read_bytes()[:-5])
    assert cache.run([job])[0].object == first.object
    assert counting.jobs == 2


def test_the_least_recently_used_go_when_it_is_full(pool, job, toolchain, tmp_path):
    class Repeating(Counting):
        def submit(self, _):
            return self._done(answer)

    answer, limit = pool.submit(job), 20 * 4096
    cache = ResultCache(counting := Repeating(pool), toolchain, tmp_path, limit)
    for number in range(50):
        cache.run([job, replace(job, source=str(number))])
        assert len(list(tmp_path.iterdir())) <= 20
    assert counting.jobs == 51
    cache.run([replace(job, source="49"), replace(job, source="0")])
    assert counting.jobs == 52


def test_short_commands_keep_the_limit_and_seldom_look_at_the_folder(
    pool, job, toolchain, tmp_path, monkeypatch
):
    answer, folder, looks = pool.submit(job), tmp_path / "results", []
    counting, listed = Counting(pool), Path.iterdir
    monkeypatch.setattr(counting, "submit", lambda _: counting._done(answer))
    monkeypatch.setattr(Path, "iterdir", lambda path: looks.append(path) or listed(path))

    def store(number, blocks):
        cache = ResultCache(counting, toolchain, folder, blocks * 4096)
        cache.run([replace(job, source=str(number))])
        return len(list(listed(folder)))

    assert max(store(number, 100) for number in range(150)) == 100
    assert looks.count(folder) == 15
    assert store(150, 20) <= 20


def test_the_variable_turns_it_on_and_off(pool, toolchain, monkeypatch):
    assert with_cache(pool, toolchain) is pool
    monkeypatch.delenv("ES_INLINER_CACHE_MB")
    assert isinstance(with_cache(pool, toolchain), ResultCache)
    monkeypatch.setenv("ES_INLINER_CACHE_MB", "2G")
    with pytest.raises(InputError, match="number of megabytes"):
        with_cache(pool, toolchain)


def test_a_sweep_compiles_each_network_once(counting, corpus, toolchain, tmp_path):
    cache, module = ResultCache(counting, toolchain, tmp_path, 1 << 30, True), corpus.modules[1]
    jobs = [module.job(policy, Output.OBJECT) for policy in (INLINE_ALL, INLINE_NONE)]
    jobs += [replace(jobs[0], sampling_seed=seed) for seed in (0, 1)]
    first, again = cache.run(jobs), cache.run(jobs)
    assert again == list(map(as_cached, first)) and counting.jobs == 4
    assert first[0].object != first[1].object


class Manual(Counting):
    """Its futures end when the test says so."""

    def __init__(self):
        self.futures = []

    def submit(self, job):
        self.futures.append(Future())
        return self.futures[-1]


def test_a_sweeps_running_job_is_shared_and_a_failed_one_runs_again(job, toolchain, tmp_path):
    cache = ResultCache(inner := Manual(), toolchain, tmp_path, 1 << 30, for_sweep=True)
    leaving, staying = cache.submit(job), cache.submit(job)
    leaving.cancel()
    (only,) = inner.futures
    only.set_result(failed := Result(failure=Failure(FailureKind.TIMEOUT, "")))
    assert staying.result(0) == failed
    assert not cache.submit(job).done() and len(inner.futures) == 2
