"""One pool for each compiler of a build, since a worker or a cluster is asked for one at a time."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack

from es.compilers.base import Compiler
from es.distributed.pool import Pool
from es.jobs import Job, Result


def pool_for(toolchain: Compiler, open_one: Callable[[Compiler], Pool]) -> Pool:
    """Opens a pool for each of the toolchain's members, and returns them as one."""
    if len(toolchain.members) == 1:
        return open_one(toolchain)
    with ExitStack() as opened:
        pools = {each.name: opened.enter_context(open_one(each)) for each in toolchain.members}
        return _PoolsByCompiler(pools, opened.pop_all())


class _PoolsByCompiler(Pool):
    """A pool that hands each job to that of its compiler."""

    def __init__(self, pools: Mapping[str, Pool], closing: ExitStack) -> None:
        self._pools, self._closing = pools, closing

    @property
    def slots(self) -> int:
        return max(pool.slots for pool in self._pools.values())

    def submit(self, job: Job) -> Future[Result]:
        return self._pools[job.compiler].submit(job)

    def close(self) -> None:
        self._closing.close()
