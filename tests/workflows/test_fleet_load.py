"""The load test, on real workers. tests/cli/test_worker.py runs the command."""

import pytest

from es.distributed.daemon.server import Worker, WorkerSettings
from es.distributed.daemon.store import Store
from es.distributed.remote.pool import RemotePool
from es.distributed.transport import Address
from es.jobs import Failure, FailureKind, Result
from es.report.fleet import load_text
from es.workflows.fleet_load import measure_fleet


class FaultySlot:
    """Every other object differs, and one module never compiles."""

    count = 0

    def run(self, job, wanted):
        self.count += 1
        if job.source == "scramble.c":
            return Result(failure=Failure(FailureKind.OUT_OF_MEMORY, "no room"))
        return Result(object=bytes([self.count % 2]))

    def close(self):
        pass


def test_failures_and_objects_that_differ_are_faults(toolchain, corpus, tmp_path):
    store = Store(tmp_path, 1 << 30)
    worker = Worker(WorkerSettings(toolchain, 1), store, lambda *_: FaultySlot())
    try:
        with RemotePool(toolchain, [address := worker.start(Address("127.0.0.1", 0))]) as pool:
            found = measure_fleet(pool, [each.job() for each in corpus.modules], 0.1, print)
    finally:
        worker.stop()
        store.close()
    assert [level.in_flight for level in found.levels] == [1, 2]
    assert found.workers[0].jobs_per_second == pytest.approx(found.levels[1].jobs_per_second, 0.5)
    text = load_text(found)
    assert "times, scramble.c failed (out of memory): no room" in text
    assert "gave another object than at first" in text
    assert str(address) in text
