"""On every pool, a fault of the machine is an error and never a job's result."""

import contextlib
import tempfile
from dataclasses import replace

import pytest

from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.distributed.remote.pool import Patience, RemotePool
from es.errors import EsError
from tests.distributed.support import Daemon, local_cluster
from tests.support import script

FLAG = "-fdebug-compilation-dir="
FAULTS = {
    "full": ('set -- "$@" -o /dev/full', "Cannot work in {folder}.*: No space left on device"),
    "killed": ("kill -KILL $$", "ended clang with SIGKILL"),
    "descriptors": ("ulimit -n 3", "Too many open files"),
}


@pytest.fixture(scope="module")
def faulty(toolchain, tmp_path_factory):
    """The real clang, which meets the fault that a job's flag names."""
    cases = " ".join(f"*{FLAG}{name}*) {fault};;" for name, (fault, _) in FAULTS.items())
    body = f'case "$*" in {cases} esac\nexec {toolchain.clang} "$@"'
    return find_toolchain(script(tmp_path_factory.mktemp("faulty") / "clang", body))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "grpc", pytest.param("dask", marks=pytest.mark.slow)])
def test_the_run_stops_and_the_pool_works_again_afterwards(kind, faulty, job, tmp_path):
    with contextlib.ExitStack() as stack:
        if kind == "local":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(tempfile, "tempdir", str(tmp_path))
            pool = LocalPool(faulty, 1)
        elif kind == "grpc":
            flags = ["--slots", 1, "--sandbox", "off"]
            address = stack.enter_context(Daemon(tmp_path, faulty.clang, *flags)).address
            pool = RemotePool(faulty, [address], patience=Patience(any_worker=0.5))
        else:
            pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
            from es.distributed.dask_pool import DaskPool

            cluster = stack.enter_context(local_cluster(tmp_path, workers=1))
            pool = DaskPool(faulty, cluster.scheduler_address)
        stack.enter_context(pool)
        for name, (_, message) in FAULTS.items():
            with pytest.raises(EsError, match=message.format(folder=tmp_path)) as stop:
                pool.run([replace(job, flags=(*job.flags, FLAG + name))])
            assert stop.value.exit_code == 1
        assert pool.run([job])[0].sizes
