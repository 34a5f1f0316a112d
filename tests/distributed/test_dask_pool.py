"""What is special to Dask. What all pools share is in test_conformance.py."""

import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from es.errors import EsError, InputError
from tests.distributed.support import local_cluster
from tests.support import command, run, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dask_pool():
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    from es.distributed.dask_pool import DaskPool

    return DaskPool


@pytest.fixture(scope="module")
def cluster(dask_pool, tmp_path_factory):
    import dask

    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"}),
        local_cluster(tmp_path_factory.mktemp("dask"), workers=1, memory_limit="1GiB") as cluster,
    ):
        yield cluster


def test_another_compiler_is_refused_by_name(dask_pool, cluster, toolchain, job):
    other = replace(toolchain, identity="clang version 1.2 [abc]")
    with (
        dask_pool(other, cluster.scheduler_address) as pool,
        pytest.raises(InputError, match=r"it has .*clang version.* the client has .*1\.2 \[abc\]"),
    ):
        pool.run([job])


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is Linux's")
def test_a_job_has_a_memory_limit_and_outlives_its_worker(dask_pool, cluster, holding, job, hold):
    with dask_pool(holding, cluster.scheduler_address) as pool:
        future = pool.submit(hold.job(job))
        hold.await_sleepers()
        [first] = hold.sleepers()
        assert first.parent().rlimit(psutil.RLIMIT_DATA) == (1 << 30, 1 << 30)
        psutil.Process(cluster.workers[0].pid).kill()
        wait_until(lambda: first not in hold.sleepers())
        hold.release_until(future.done)
        assert future.result().sizes


def test_a_cluster_with_no_worker_and_then_no_scheduler(dask_pool, toolchain, job, tmp_path):
    with local_cluster(tmp_path, workers=0) as empty:
        with (
            dask_pool(toolchain, empty.scheduler_address, wait_seconds=2) as pool,
            pytest.raises(EsError, match="no worker for 2 s"),
        ):
            pool.run([job])
        with dask_pool(toolchain, empty.scheduler_address) as pool:
            future = pool.submit(job)
            wait_until(lambda: empty.scheduler.tasks)
            empty.close()
            with pytest.raises(EsError, match="scheduler must be up"):
                future.result(300)


def test_bad_scheduler_addresses(dask_pool, toolchain):
    with pytest.raises(InputError, match="--dask_scheduler"):
        dask_pool(toolchain, "pigeon://127.0.0.1:1", wait_seconds=1)
    with socket.socket() as closed, pytest.raises(EsError, match="No Dask scheduler answered"):
        closed.bind(("127.0.0.1", 0))
        dask_pool(toolchain, f"tcp://127.0.0.1:{closed.getsockname()[1]}", wait_seconds=1)


def test_the_slurm_example_scales_up_from_nothing(dask_pool, toolchain, corpus_path):
    pytest.importorskip("dask_jobqueue", reason="dask-jobqueue is not installed")
    example = [sys.executable, Path(__file__).parents[2] / "distributed" / "slurm.py"]
    arguments = ["--policy", "compiler", "--corpora", corpus_path, "--thresholds", "25", "--json"]
    arguments += ["--clang_path", toolchain.clang]
    done = subprocess.run(
        [*example, "--local", "--cores=2", "--max_jobs=1", "--", *command("es_eval", *arguments)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "no worker yet" in done.stderr
    assert json.loads(done.stdout) == json.loads(run("es_eval", *arguments).stdout)
