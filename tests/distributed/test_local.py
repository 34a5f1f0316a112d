"""The local pool and its slots. What all pools share is in test_conformance.py."""

import io
import os
import pickle
import tempfile
from concurrent.futures import Future
from dataclasses import replace

import pytest

from es.distributed.local import LocalPool
from es.distributed.pool import Pool
from es.distributed.slot import Confinement, Slot, _ResultReader
from es.errors import EsError, MachineError
from es.jobs import Blob, Failure, FailureKind, Job, Result
from tests.support import script, wait_until


def test_200_jobs_on_2_slots_never_run_more_than_2_compilers(toolchain, job, tmp_path):
    log = tmp_path / "log"
    clang = script(tmp_path / "clang", f"echo 1 >> '{log}'; sleep 0.002; echo -1 >> '{log}'")
    with LocalPool(replace(toolchain, clang=clang), 2) as pool:
        pool.run([Job(job.module, job.flags)] * 200)
    changes = list(map(int, log.read_text().split()))
    assert len(changes) == 400
    assert max(sum(changes[:end]) for end in range(400)) <= 2


def test_a_killed_helper_is_replaced_and_its_compiler_ended(holding, job, hold, tmp_path):
    with pytest.MonkeyPatch.context() as patch, LocalPool(holding, 1) as pool:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        future = pool.submit(hold.job(job))
        hold.await_sleepers()
        [first] = hold.sleepers()
        first.parent().parent().kill()
        wait_until(lambda: first not in hold.sleepers())
        hold.release_until(future.done)
        assert future.result().sizes
    assert not list(tmp_path.iterdir())


def test_a_compiler_killed_from_outside_runs_again(holding, job, hold):
    with LocalPool(holding, 1) as pool:
        future = pool.submit(hold.job(job))
        hold.await_sleepers()
        hold.sleepers()[0].parent().terminate()
        hold.release_until(future.done)
        assert future.result().sizes


def test_a_machine_that_cannot_compile_is_an_error_not_a_result(toolchain, job, tmp_path):
    with pytest.raises(EsError, match=r"Cannot run a compile.*No such file"):
        Slot(toolchain, Confinement(scratch=tmp_path / "gone")).run(job)
    full = script(tmp_path / "clang", "echo 'IO failure: No space left on device' >&2; exit 1")
    with pytest.raises(MachineError, match=f"Cannot work in {tempfile.gettempdir()}: No space"):
        Slot(replace(toolchain, clang=full)).run(job)


def test_a_sandboxed_helper_can_return_only_results():
    result = Result(failure=Failure("kind", "message"))
    assert _ResultReader(io.BytesIO(pickle.dumps(result))).load() == result
    for other in (os.getpid, Blob.of, FailureKind.__base__):
        with pytest.raises(pickle.UnpicklingError):
            _ResultReader(io.BytesIO(pickle.dumps(other))).load()


def test_long_jobs_start_first_by_size_and_then_by_measured_time(tmp_path):
    seconds, started = {"small": 9.0, "medium": 1.0, "large": 2.0}, []

    class Recording(Pool):
        slots = 1

        def submit(self, job):
            started.append(job.module.digest)
            future = Future()
            future.set_result(Result(cpu_seconds=seconds[job.module.digest]))
            return future

        def close(self):
            pass

    pool = Recording()
    jobs = [Job(Blob(name, size, tmp_path), ()) for size, name in enumerate(seconds, 1)]
    assert [result.cpu_seconds for result in pool.run(jobs)] == [9, 1, 2]
    pool.run(jobs)
    assert started == ["large", "medium", "small", "small", "large", "medium"]
