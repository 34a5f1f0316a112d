"""What every pool must do. Each has two slots, and real clang."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from array import array
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from es.compilers.clang.execute import execute
from es.distributed.local import LocalPool
from es.distributed.remote.pool import RemotePool
from es.distributed.rewards import job_at, noise_digest
from es.errors import EsError
from es.jobs import NO_COST, Blob, FailureKind, Output, Point, RewardJob, StepSample, StepWeights
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import COMPILER, Policy
from tests.distributed.support import Daemon, comparable, local_cluster
from tests.support import OZ_RULE, option_policies, randomised, wait_until

EVERYTHING = ~Output.NONE

CLIENT = """
import sys
from pathlib import Path
from es.requests import flags
from es.requests import pools
from es.jobs import Blob, Job
from es.compilers.clang.toolchain import Toolchain

clang, version, identity, module, *where = sys.argv[1:]
values = flags.Values(pools.POOL_FLAGS)
values(["client", *where])
job = Job(Blob.of(Path(module)), ("-cc1", "-emit-obj", input()), cpu_seconds=300)
pools.open_pool(values, Toolchain(Path(clang), version, identity, "")).run([job])
"""


@pytest.fixture(
    scope="module", params=["local", "grpc", pytest.param("dask", marks=pytest.mark.slow)]
)
def site(request, holding, tmp_path_factory):
    """Somewhere to compile: how to `open` a pool there, the `flags` that name it, its `folder`."""
    folder = tmp_path_factory.mktemp(request.param)
    with contextlib.ExitStack() as stack:
        if request.param == "local":
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(
                tempfile, "tempdir", str(folder)
            )
            flags, open_pool = ["--num_workers", "2"], lambda: LocalPool(holding, 2)
        elif request.param == "grpc":
            address = stack.enter_context(Daemon(folder, holding.clang, "--slots", 2)).address
            flags, open_pool = ["--workers", str(address)], lambda: RemotePool(holding, [address])
        else:
            pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
            from es.distributed.dask_pool import DaskPool

            address = stack.enter_context(local_cluster(folder)).scheduler_address
            flags, open_pool = ["--dask_scheduler", address], lambda: DaskPool(holding, address)
        yield SimpleNamespace(open=open_pool, flags=flags, folder=folder)


@pytest.fixture(scope="module")
def pool(site):
    with site.open() as pool:
        yield pool


@pytest.fixture(scope="module")
def samples(corpus, network, holding):
    """Jobs of every sort, each with what it gives in this process."""
    big = max(corpus.modules, key=lambda module: module.bitcode.size)
    plain = execute(big.job(COMPILER, Output.CALL_SITES), holding)
    callees = Decisions({FunctionKey(site.callee): True for site in plain.call_sites})
    learned = randomised(network)
    jobs = [
        *(module.job(randomised(network, seed)) for seed, module in enumerate(corpus.modules)),
        big.job(COMPILER, Output.OBJECT),
        big.job(learned, EVERYTHING),
        big.job(Policy(decisions=callees), EVERYTHING),
        big.job(replace(learned, decisions=callees), EVERYTHING),
        replace(big.job(OZ_RULE, Output.TRAJECTORY), replay=b"\1\0\1"),
        *(big.job(policy, Output.OBJECT) for policy in option_policies(big)),
    ]
    return jobs, [comparable(execute(job, holding)) for job in jobs]


def leftovers(site):
    return [*site.folder.rglob("es-job-*"), *site.folder.rglob("es-inputs-*")]


def test_results_equal_a_direct_compile_and_keep_their_order(pool, samples):
    jobs, expected = samples
    assert not any(result.failure for result in expected)
    arrived = []
    results = pool.run(jobs, arrived.append)
    assert list(map(comparable, results)) == expected
    assert len(arrived) == len(jobs)
    assert all(result.cpu_seconds > 0 for result in results)


def test_seeds_give_the_costs_that_their_weights_give(pool, corpus, network, holding):
    policy = randomised(network)
    centre = policy.network.weights
    weights = StepWeights((centre,), array("f", [1.0] * len(centre)), noise_digest())
    points = (Point(0, 1, b"seed" * 8), Point(0, -1, b"seed" * 8))
    big = max(corpus.modules, key=lambda module: module.bitcode.size).job(policy, Output.TRAJECTORY)
    direct = [execute(job_at(weights, big, point), holding) for point in points]
    sharing = dict.fromkeys(direct[0].sizes.groups, 3)
    idle = StepSample(corpus.module("scramble.c").job(policy), points[:1], {})
    job = RewardJob(weights, (StepSample(big, points, sharing), idle))
    found, none = pool.submit_rewards(job).result(120).costs
    assert found.costs == tuple(result.sizes.share(sharing) for result in direct)
    assert len({*found.costs, direct[0].sizes.total}) == 3
    best = min(direct, key=lambda result: result.sizes.total)
    assert (found.least_bytes, found.trajectory) == (best.sizes.total, best.trajectory)
    assert none.costs == (NO_COST,)


def test_options_and_attributes_change_the_object(pool, corpus):
    big = max(corpus.modules, key=lambda module: module.bitcode.size)
    policies = [COMPILER, *option_policies(big)]
    results = pool.run([big.job(policy, Output.OBJECT) for policy in policies])
    assert len({result.object for result in results}) == len(policies)


def test_no_jobs_and_the_same_job_twice(pool, job):
    assert pool.run([]) == []
    first, second = pool.run([job, job])
    assert first.sizes == second.sizes is not None


def test_a_compile_error_is_a_result(pool, job, tmp_path):
    (tmp_path / "cut.bc").write_bytes(job.module.path.read_bytes()[:100])
    bad, good = pool.run([replace(job, module=Blob.of(tmp_path / "cut.bc")), job])
    assert bad.failure.kind is FailureKind.COMPILE_ERROR
    assert "error" in bad.failure.message
    assert good.sizes.total > 0


def test_an_input_larger_than_a_grpc_message(pool, job, tmp_path):
    source = f"{';' * 99}\n" * 55_000 + "define void @f() {\n ret void\n}\n"
    (tmp_path / "large.ll").write_text(source)
    [result] = pool.run([replace(job, module=Blob.of(tmp_path / "large.ll"))])
    assert result.sizes.total > 0


def test_a_compiler_past_its_limit_is_gone_with_its_child(site, pool, job, hold):
    future = pool.submit(hold.job(job, cpu_seconds=0.2))
    assert future.result(120).failure.kind is FailureKind.TIMEOUT
    hold.await_gone()
    assert not leftovers(site)


def test_only_as_many_compilers_as_slots_and_waiting_is_not_timed(pool, job, hold):
    futures = [pool.submit(hold.job(job)) for _ in range(4)]
    hold.await_sleepers(2)
    behind = pool.submit(replace(job, cpu_seconds=0.5))
    with pytest.raises(TimeoutError):
        behind.result(0.7)
    assert len(hold.sleepers()) == pool.slots == 2
    hold.release_until(lambda: all(future.done() for future in futures))
    assert all(future.result(120).sizes for future in [*futures, behind])


def test_threads_can_share_a_pool(pool, samples):
    jobs, expected = samples
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda job: comparable(pool.run([job])[0]), jobs[:3])
        assert list(results) == expected[:3]


def test_a_callback_that_raises_ends_the_batch_and_not_the_pool(pool, job):
    with pytest.raises(ZeroDivisionError):
        pool.run([job] * 200, lambda result: 1 / 0)
    assert pool.run([job])[0].sizes


def test_closing_ends_running_jobs_and_drops_waiting_ones(site, job, hold):
    with site.open() as pool:
        futures = [pool.submit(hold.job(job)) for _ in range(8)]
        hold.await_sleepers(2)
    for future in futures:
        with pytest.raises((EsError, CancelledError)):
            future.result(120)
    hold.await_gone()
    wait_until(lambda: not leftovers(site))
    pool.close()
    with pytest.raises(RuntimeError):
        pool.submit(job)


def test_a_client_killed_with_sigkill_leaves_nothing(site, holding, job, hold, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(site.folder))
    arguments = [holding.clang, holding.version, holding.identity, job.module.path, *site.flags]
    with subprocess.Popen([sys.executable, "-c", CLIENT, *arguments], stdin=subprocess.PIPE) as run:
        try:
            run.stdin.write(f"{hold.flag}\n".encode())
            run.stdin.close()
            hold.await_sleepers()
        finally:
            run.kill()
    hold.await_gone()
    wait_until(lambda: not leftovers(site))


def test_a_module_can_lie_under_any_name(pool, job, tmp_path):
    path = shutil.copy(job.module.path, tmp_path / "-é 'x'.bc")
    odd = replace(job, module=Blob.of(path), source="caf\udce9/é.c")
    assert pool.run([odd])[0].sizes == pool.run([job])[0].sizes is not None
