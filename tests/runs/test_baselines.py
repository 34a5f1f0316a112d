from dataclasses import replace

from es.compiler.job import Output
from es.distributed.pool import Pool
from es.runs.baselines import BaselineCache
from tests.support import OZ_RULE, wait_until


class Counting(Pool):
    slots = 1

    def __init__(self, pool):
        self.pool, self.jobs = pool, 0

    def submit(self, job):
        self.jobs += 1
        return self.pool.submit(job)

    def close(self):
        pass


def test_baselines_are_kept_whole_and_apart_for_each_compiler(corpus, pool, toolchain, tmp_path):
    module, counting = corpus.modules[1], Counting(pool)
    job = module.job(outputs=Output.OBJECT | Output.FUNCTION_SIZES)
    cache = BaselineCache(counting, toolchain, tmp_path)
    (first,) = cache.run([job])
    wait_until(lambda: cache.run([job])[0].cpu_seconds == 0)
    before = counting.jobs
    assert cache.run([job]) == [replace(first, cpu_seconds=0)]
    assert counting.jobs == before

    cache.run([module.job(OZ_RULE), replace(job, flags=(*job.flags, "-O2"))])
    BaselineCache(counting, replace(toolchain, identity="another"), tmp_path).run([job])
    assert counting.jobs == before + 3
