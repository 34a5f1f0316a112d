"""What a worker's status and log say of its clients, and of what it waits for."""

import json
from dataclasses import replace

from es import __version__
from es.distributed.daemon.activity import WaitLog
from es.distributed.proto import worker_pb2 as pb
from es.distributed.remote.pool import RemotePool
from es.distributed.remote.status import worker_status
from es.distributed.transport import Keys
from es.jobs import Job
from es.report.fleet import status_text
from tests.distributed.daemon.test_server import raw_session
from tests.support import wait_until


def test_the_status_follows_a_worker_through_its_waits(serve, holding, job, hold, capfd):
    worker = serve(toolchain=holding, capacity=8192)

    def status_when(waiting_for):
        wait_until(lambda: worker.description().waiting_for == waiting_for)
        return worker_status([worker.address], Keys())[0]

    assert status_when("clients")["compilers"][0]["identity"] == holding.identity
    with RemotePool(holding, [worker.address], client_name="night\x1bly") as pool:
        status_when("jobs")
        with raw_session(worker, holding) as other:
            other.send_job(1, Job(replace(job.module, digest="0" * 64, size=8192), job.flags))
            assert [each["uploading"] for each in status_when("uploads")["clients"]] == [1, 0]
            futures = [pool.submit(hold.job(job)) for _ in range(2)]
            status_when("room in its store")
        hold.await_sleepers()
        wait_until(lambda: worker.description().load.queued)
        text = status_text([status_when("free slots")])
        hold.release_until(lambda: all(future.done() for future in futures))
    assert "client night?ly  running 1 (oldest " in text
    assert "queued 1  uploading 0  done 0" in text
    assert text.endswith(f"release {__version__}")
    events = map(json.loads, capfd.readouterr().err.splitlines())
    opened = next(each for each in events if each["event"] == "session_opened")
    assert (opened["client"], opened["release"]) == ("night?ly", __version__)


def test_the_log_names_each_lasting_wait_once(capfd):
    waits = WaitLog()
    for cause in ["clients"] * 20 + ["free slots", "jobs", "free slots"] * 10:
        waits.note(pb.Description(waiting_for=cause, clients=[pb.Client(name="ci")]))
    lines = list(map(json.loads, capfd.readouterr().err.splitlines()))
    assert [line["waiting_for"] for line in lines] == ["clients", "free slots"]
    assert lines[1]["clients"] == ["ci"]
