"""Real es_worker processes that die, freeze, drain and return under a running pool."""

import signal
import socket

import pytest

from es.distributed.remote.pool import Patience, RemotePool
from es.distributed.transport import Address
from es.errors import EsError
from tests.distributed.support import Daemon, alive
from tests.support import wait_until


@pytest.fixture
def daemon(holding, tmp_path):
    with Daemon(tmp_path, holding.clang, "--slots", 1, "--drain_seconds", 600) as daemon:
        yield daemon


@pytest.mark.slow
def test_a_killed_worker_leaves_nothing_and_is_taken_back(daemon, holding, job, hold):
    notices = []
    with RemotePool(holding, [daemon.address], notice=notices.append) as pool:
        future = pool.submit(hold.job(job))
        hold.await_sleepers()
        descendants = daemon.descendants()
        daemon.kill()
        wait_until(lambda: not alive(descendants) and not daemon.temporary_files())
        daemon.start()
        hold.release_until(future.done)
        assert future.result().sizes
    assert "None is left; waiting up to 120 s" in notices[0]
    assert notices[1:] == [f"The worker {daemon.address} has joined."]


def test_a_frozen_worker_is_lost_and_not_a_time_out(daemon, holding, job):
    patience = Patience(first_worker=120, any_worker=0.3, silence=120)
    with RemotePool(holding, [daemon.address], patience=patience) as pool:
        daemon.process.send_signal(signal.SIGSTOP)
        pool._patience = Patience(any_worker=0.3, silence=0.5)
        with pytest.raises(EsError, match=r"No worker took a job for 0\.3 s.*does not answer"):
            pool.run([job])
        pool._patience = Patience()
        daemon.process.send_signal(signal.SIGCONT)
        assert pool.run([job])[0].sizes


def test_a_drain_finishes_the_running_job_and_hands_back_the_rest(daemon, holding, job, hold):
    with RemotePool(holding, [daemon.address]) as pool:
        running = pool.submit(hold.job(job))
        hold.await_sleepers()
        waiting = pool.submit(job)
        daemon.process.terminate()
        wait_until(lambda: pool._scheduler._waiting)
        hold.release()
        assert running.result(120).sizes
        assert daemon.process.communicate() == ("", None)
        assert (daemon.process.returncode, waiting.done()) == (0, False)
    assert not list((daemon.store / "scratch").iterdir())


def test_a_second_signal_ends_the_drain(daemon, holding, job, hold):
    with RemotePool(holding, [daemon.address]) as pool:
        pool.submit(hold.job(job))
        hold.await_sleepers()
        daemon.process.terminate()
        wait_until(lambda: daemon.events("draining"))
        daemon.process.terminate()
        assert daemon.process.wait(120) == 0
        assert not hold.compilers()


def test_a_worker_that_is_down_at_the_start(serve, toolchain, job):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down, notices = Address(*closed.getsockname()), []
        with pytest.raises(EsError, match=rf"No worker answered in 0\.5 s \({down}: "):
            RemotePool(toolchain, [down], patience=Patience(first_worker=0.5))
        with RemotePool(toolchain, [down, serve().address], notice=notices.append) as pool:
            assert pool.run([job])[0].sizes
    assert notices[0].startswith(f"The worker {down} is out of use")
