"""A real worker in this process, spoken to through the pool or message by message."""

import contextlib
import queue
import shutil
from dataclasses import replace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from es.compilers.clang.toolchain import find_toolchain
from es.distributed import PROTOCOL_VERSION
from es.distributed.orders import JobEncoder
from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto.worker_pb2_grpc import WorkerStub
from es.distributed.remote.pool import Patience, RemotePool
from es.distributed.remote.status import worker_status
from es.distributed.transport import Keys
from es.distributed.wire import blob_message
from es.errors import EsError, InputError
from es.jobs import Blob, Job
from tests.distributed.support import holding_clang
from tests.support import wait_until


class RawSession:
    def __init__(self, channel, identity, version=PROTOCOL_VERSION):
        self._orders = queue.SimpleQueue()
        self.call = WorkerStub(channel).Work(iter(self._orders.get, None))
        self._reports = (report for batch in self.call for report in batch.reports)
        self.send(hello=pb.Hello(protocol_version=version, toolchain=identity))

    def send(self, **order):
        self._orders.put(pb.Orders(orders=[pb.Order(**order)]))

    def send_job(self, job_id, job):
        orders = pb.Orders()
        JobEncoder().add(orders, job_id, job)
        self._orders.put(orders)

    def next(self):
        return next(self._reports)

    def close(self):
        self.call.cancel()
        self._orders.put(None)


@contextlib.contextmanager
def raw_session(worker, toolchain, **options):
    with (
        Keys().channel(worker.address) as channel,
        contextlib.closing(RawSession(channel, toolchain.identity, **options)) as session,
    ):
        yield session


def uploaded(worker):
    return worker.metrics.uploaded.collect()[0].samples[0].value


def load(worker):
    return worker_status([worker.address], Keys())[0]["load"]


def test_a_module_crosses_once_whoever_asks(serve, toolchain, job):
    worker = serve()
    for _ in range(2):
        with RemotePool(toolchain, [worker.address]) as pool:
            assert all(result.sizes for result in pool.run([job] * 3))
    assert uploaded(worker) == job.module.size


def test_a_store_with_room_for_one_module_still_serves(serve, toolchain, corpus):
    jobs = [module.job() for module in corpus.modules]
    worker = serve(capacity=max(job.module.size for job in jobs) + 4096)
    with RemotePool(toolchain, [worker.address]) as pool:
        first, second = pool.run(jobs), pool.run(jobs)
    assert [r.sizes.total for r in first] == [r.sizes.total for r in second]
    assert uploaded(worker) > sum(job.module.size for job in jobs)
    assert sum(f.stat().st_size for f in worker.store.blobs.iterdir()) <= worker.store.capacity


def test_each_refusal_names_its_cause_and_the_worker_goes_on(serve, toolchain, job, tmp_path):
    changed = Blob.of(shutil.copy(job.module.path, tmp_path / "changed.bc"))
    refused = {
        "'-load' is not on the worker's allow-list": replace(job, flags=(*job.flags, "-load", "x")),
        "allows 100": replace(job, cpu_seconds=101),
        "whole store holds": replace(job, module=replace(job.module, size=1 << 40)),
        "is corrupt": replace(job, module=replace(changed, digest="0" * 64)),
        "larger than the 10 bytes declared": replace(job, module=replace(changed, size=10)),
        "Did the corpus change": replace(job, module=replace(changed, path=tmp_path / "gone")),
    }
    worker = serve(max_cpu_seconds=100)
    with RemotePool(toolchain, [worker.address]) as pool:
        for said, bad in refused.items():
            with pytest.raises(InputError, match=f"{worker.address} refused {job.source}.*{said}"):
                pool.run([bad])
        assert worker.store.used == 0
        assert not list(worker.store.scratch.iterdir())
        assert pool.run([job])[0].sizes


def test_a_store_that_stays_full_stops_the_run_and_says_so(serve, toolchain, job):
    worker = serve(capacity=8192)
    with raw_session(worker, toolchain) as other:
        other.send_job(1, Job(replace(job.module, digest="0" * 64, size=8192), job.flags))
        wait_until(lambda: worker.store.used)
        with (
            RemotePool(toolchain, [worker.address], patience=Patience(60, 0.5)) as pool,
            pytest.raises(EsError, match="store is full"),
        ):
            pool.run([job])
    wait_until(lambda: not worker.store.used)


def test_another_compiler_is_refused_by_name(serve, toolchain):
    worker = serve()
    with pytest.raises(InputError) as refusal:
        RemotePool(replace(toolchain, identity="clang version 1.2 [abc]"), [worker.address])
    assert toolchain.identity in str(refusal.value)
    assert "clang version 1.2 [abc]" in str(refusal.value)


def test_a_compiler_replaced_under_the_worker_is_noticed(serve, toolchain, tmp_path):
    clang = holding_clang(tmp_path / "clang", toolchain)
    before = find_toolchain(clang)
    worker = serve(toolchain=before)
    clang.write_text(clang.read_text() + "# upgraded\n")
    with pytest.raises(InputError, match="compiler has changed"):
        RemotePool(before, [worker.address])


def test_another_protocol_version_is_refused_by_number(serve, toolchain):
    with raw_session(serve(), toolchain, version=99) as session, pytest.raises(grpc.RpcError):
        session.next()
    assert session.call.code() is grpc.StatusCode.FAILED_PRECONDITION
    assert f"version {PROTOCOL_VERSION}, and the client speaks 99" in session.call.details()


def test_orders_out_of_place_end_only_their_session(serve, toolchain, job):
    worker = serve()
    for said, order in {
        "not asked for": {"chunk": pb.Chunk(blob=blob_message(job.module))},
        "not a SHA-256": {"chunk": pb.Chunk(blob=pb.Blob(digest="../lock"))},
        "index 33": {"part": pb.Part(index=33)},
        "no place": {"hello": pb.Hello()},
    }.items():
        with raw_session(worker, toolchain) as session:
            assert session.next().welcome.slots == 1
            session.send(**order)
            with pytest.raises(grpc.RpcError, match=said):
                session.next()
    wait_until(lambda: load(worker)["sessions"] == 0)


def test_a_client_that_leaves_in_mid_upload_leaves_no_file(serve, toolchain, job):
    worker = serve()
    with raw_session(worker, toolchain) as session:
        session.next()
        session.send_job(1, job)
        session.send(chunk=pb.Chunk(blob=session.next().need, data=b"BC"))
        wait_until(lambda: list(worker.store.scratch.iterdir()))
    wait_until(lambda: not list(worker.store.scratch.iterdir()) and not worker.store.used)


def test_a_cancelled_job_loses_its_compiler(serve, holding, job, hold):
    with RemotePool(holding, [serve(toolchain=holding).address]) as pool:
        future = pool.submit(hold.job(job))
        hold.await_sleepers()
        future.cancel()
        hold.await_gone()
        assert pool.run([job])[0].sizes


def test_two_clients_share_one_slot_and_neither_starves(serve, holding, job, hold):
    worker, finished = serve(toolchain=holding), []
    with RemotePool(holding, [worker.address]) as a, RemotePool(holding, [worker.address]) as b:
        a.submit(hold.job(job))
        hold.await_sleepers()
        with Keys().channel(worker.address) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert check.status == health_pb2.HealthCheckResponse.SERVING
        for name, pool, count in (("a", a, 1000), ("b", b, 4)):
            for _ in range(count):
                pool.submit(job).add_done_callback(lambda _, name=name: finished.append(name))
        wait_until(lambda: load(worker)["queued"] == 3)
        hold.release_until(lambda: finished.count("b") == 4)
        assert "a" in finished[:3]
        assert "b" in finished[:3]
        assert len(finished) < 100
