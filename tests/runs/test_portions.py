import heapq
import random

import pytest

from es.jobs import MAX_POINTS, MAX_SAMPLES
from es.runs.portions import portions


def workload(modules, count):
    rng = random.Random(0)
    return [min(rng.expovariate(5), 0.8) for _ in range(modules)], [count] * modules


@pytest.mark.parametrize("slots", [1, 7, 1000, 4096])
@pytest.mark.parametrize(("modules", "count"), [(0, 0), (1, 5000), (3000, 2)])
def test_each_point_is_in_one_job_in_order_and_no_job_is_too_large(slots, modules, count):
    seconds, counts = workload(modules, count)
    seconds[:1] = [1e-4] * bool(modules)
    reached = [0] * modules
    for pieces in portions(seconds, counts, slots):
        assert 0 < len(pieces) <= MAX_SAMPLES
        assert sum(stop - start for _, start, stop in pieces) <= MAX_POINTS
        for module, start, stop in pieces:
            assert reached[module] == start < stop
            reached[module] = stop
    assert reached == counts


def test_a_small_pool_gets_one_compile_a_job_and_the_slowest_first():
    jobs = list(portions([0.1, 0.3], [2, 1], slots=2))
    assert jobs == [[(1, 0, 1)], [(0, 0, 1)], [(0, 1, 2)]]


@pytest.mark.parametrize(("modules", "count"), [(40, 800), (16_000, 2)])
def test_a_large_pool_gets_few_jobs_and_its_slots_end_together(modules, count):
    seconds, counts = workload(modules, count)
    jobs, ends = list(portions(seconds, counts, 1000)), [0.0] * 1000
    for pieces in jobs:
        length = sum(seconds[module] * (stop - start) for module, start, stop in pieces)
        heapq.heapreplace(ends, ends[0] + length)
    assert len(jobs) < 6000
    assert sum(ends) / len(ends) > 0.9 * max(ends)
