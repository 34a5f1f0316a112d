from concurrent.futures import Future
from dataclasses import replace

from es.distributed.pool import Pool
from es.jobs import Failure, FailureKind, Output, Result
from es.runs.repeats import SharedResults
from tests.support import INLINE_ALL, INLINE_NONE


class Manual(Pool):
    """Its futures end when the test says so."""

    slots = 1

    def __init__(self):
        self.futures = []

    def submit(self, job):
        self.futures.append(Future())
        return self.futures[-1]

    def close(self):
        pass


def test_a_repeat_gets_the_same_result_and_any_other_job_its_own(corpus, pool):
    module = corpus.modules[1]
    jobs = [module.job(policy, Output.OBJECT) for policy in (INLINE_ALL, INLINE_NONE)]
    jobs += [module.job(INLINE_ALL), module.job(), corpus.modules[2].job()]
    shared = SharedResults(pool)
    first, again = shared.run(jobs), shared.run(jobs)
    assert all(result.cpu_seconds for result in first)
    assert again == [replace(result, cpu_seconds=0) for result in first]
    assert first[0].object != first[1].object


def test_a_job_in_flight_is_shared_and_outlives_one_caller(corpus):
    shared, job = SharedResults(inner := Manual()), corpus.modules[0].job()
    leaving, staying = shared.submit(job), shared.submit(job)
    leaving.cancel()
    (only,) = inner.futures
    only.set_result(Result(object=b"x"))
    assert staying.result(0).object == b"x"


def test_failures_and_results_past_the_limit_are_compiled_again(corpus):
    shared = SharedResults(inner := Manual(), max_bytes=15_000)
    a, b = (module.job() for module in corpus.modules[:2])
    failed, large = Result(failure=Failure(FailureKind.TIMEOUT, "")), Result(object=bytes(10_000))
    for job, result in [(a, failed), (a, large), (b, large), (a, large)]:
        future = shared.submit(job)
        inner.futures[-1].set_result(result)
        assert future.result(0) == result
    assert shared.submit(a).done() and len(inner.futures) == 4
