"""Jobs that name a step's weights once, and return only costs."""

from array import array
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from es.distributed.pool import gather
from es.distributed.proto import worker_pb2 as pb
from es.distributed.remote.pool import RemotePool
from es.distributed.rewards import job_at, noise_digest
from es.distributed.wire import decode_result, encode_result
from es.errors import InputError
from es.jobs import (
    Blob,
    Failure,
    FailureKind,
    Point,
    Result,
    RewardJob,
    SampleCosts,
    StepSample,
    StepWeights,
)
from es.optimizers import Sampling
from es.runs.runner import JobRunner, ModulePoints
from tests.distributed.test_wire import JOB, NETWORK, decoded, encoded

BATCH = Sampling(sigma=1.0, directions=2).batch(np.zeros(3), np.random.default_rng(0), ("plus",))
SEED = BATCH.seeds.values[1]
WEIGHTS = StepWeights((NETWORK.weights, array("f", [1, 2, 3])), array("f", [1, 0, 2]), "digest")
POINTS = (Point(0, 1, SEED), Point(0, -1, SEED), Point(1))
REWARDS = RewardJob(
    WEIGHTS, (StepSample(JOB, POINTS, {"shared": 2}), StepSample(JOB, POINTS[:1], {}))
)


def test_a_point_is_its_centre_and_the_noise_of_its_seed():
    plus, minus, other = (np.array(job_at(WEIGHTS, JOB, p).policy.network.weights) for p in POINTS)
    noise = np.random.default_rng(0).standard_normal((2, 3))[1]
    assert BATCH.perturbations[1].tolist() == noise.tolist()
    assert (plus - minus) / 2 == pytest.approx(noise * [1, 0, 2], abs=1e-6)
    assert (plus + minus) / 2 == pytest.approx(list(NETWORK.weights), abs=1e-6)
    assert other.tolist() == [1, 2, 3]


def test_the_weights_and_the_sharing_are_sent_once():
    orders = encoded(*[REWARDS] * 20)
    parts = [order.part.WhichOneof("content") for order in orders.orders if order.HasField("part")]
    assert sorted(parts) == ["policy_file", "policy_file", "sharing", "step_weights"]
    assert not orders.orders[-1].job.rewards.samples[0].job.policy.weights
    assert decoded(orders) == [REWARDS] * 20
    failures = {1: Failure(FailureKind.TIMEOUT, "slow")}
    result = Result(cpu_seconds=2, costs=(SampleCosts((1 / 3, -1), failures, 2, 7, b"\1"),))
    assert decode_result(encode_result(result)) == result


def first(orders):
    return orders.orders[-1].job.rewards.samples[0]


def part(orders, kind):
    return next(getattr(o.part, kind) for o in orders.orders if o.part.HasField(kind))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda o: setattr(first(o), "seeds", SEED * 3 + b"x"), "names a point"),
        (lambda o: first(o).centres.__setitem__(0, 2), "names a point"),
        (lambda o: first(o).signs.__setitem__(0, 5), "names a point"),
        (lambda o: first(o).signs.extend([1] * 300), "256 points"),
        (lambda o: first(o).ClearField("signs"), "256 points"),
        (lambda o: setattr(first(o).job.policy, "network_part", 0), "has no network"),
        (lambda o: setattr(first(o), "sharing_part", 1), "was not sent"),
        (lambda o: part(o, "sharing").sizes.__setitem__(0, 0), "no module holds"),
        (lambda o: setattr(part(o, "step_weights"), "deviations", b""), "differ in length"),
        (
            lambda o: part(o, "step_weights").CopyFrom(pb.StepWeights(centres=[b""] * 2)),
            "3 weights",
        ),
    ],
)
def test_a_bad_job_is_refused_by_cause(spoil, said):
    orders = encoded(REWARDS)
    spoil(orders)
    with pytest.raises(InputError, match=said):
        decoded(orders)


def test_a_worker_refuses_other_noise_endless_weights_and_the_flags_of_any_sample(
    serve, toolchain, job
):
    centre = job.policy.network.weights
    weights = StepWeights((centre,), array("f", [1, 1]), noise_digest())
    huge = array("f", [3e38] * 2)
    good, loading = (
        StepSample(each, (Point(0, -1, SEED),), {})
        for each in (job, replace(job, flags=(*job.flags, "-load")))
    )
    refused = {
        "Install the same NumPy": RewardJob(replace(weights, noise_digest="other"), (good,)),
        "not finite": RewardJob(replace(weights, centres=(huge,), deviations=huge), (good,)),
        "'-load' is not on": RewardJob(weights, (good, loading)),
    }
    with RemotePool(toolchain, [serve().address]) as pool:
        for said, bad in refused.items():
            with pytest.raises(InputError, match=said):
                pool.submit_rewards(bad).result(120)
        assert pool.submit_rewards(RewardJob(weights, (good,))).result(120).costs[0].costs


def test_the_runner_counts_each_compile_and_reports_a_failure_with_its_weights(
    pool, corpus, job, tmp_path
):
    (tmp_path / "cut.bc").write_bytes(job.module.path.read_bytes()[:100])
    bad, good = sorted(corpus.modules, key=lambda module: module.bitcode.size)[:2]
    cut, failed, arrived = replace(job, module=Blob.of(tmp_path / "cut.bc")), [], []
    weights = StepWeights((job.policy.network.weights,), array("f", [1, 1]), noise_digest())
    points = [Point(0, 1, SEED), Point(0, -1, SEED)]
    runner = JobRunner(pool, on_result=arrived.append, on_failure=lambda *got: failed.append(got))
    asked = [ModulePoints(module, points, {}) for module in (good, bad)]
    costs = runner.costs(weights, asked, {good: good.job(job.policy), bad: cut}.get)
    assert min(costs[0]) > 0
    assert costs[1] == [None, None]
    assert (runner.compiles, runner.failures, len(arrived)) == (4, 2, 4)
    assert [each[:2] for each in failed] == [(bad, job_at(weights, cut, p)) for p in points]


def test_the_same_job_follows_a_part_that_was_replaced():
    steps = [replace(WEIGHTS, centres=(array("f", [n, 0, 0]),) * 2) for n in range(80)]
    jobs = decoded(encoded(*(replace(REWARDS, weights=each) for each in steps)))
    assert [job.samples[0].job.policy.network.weights[0] for job in jobs] == list(range(80))


def test_chores_are_done_only_while_a_result_is_awaited():
    futures, done = [Future(), Future()], []

    def chore(number):
        done.append(number)
        if number in (1, 3):
            futures[number // 2].set_result(Result(cpu_seconds=number))

    chores = (partial(chore, number) for number in range(9))
    results = gather(futures, lambda _: done.append("result"), chores)
    assert done == [0, 1, "result", 2, 3, "result"]
    assert [result.cpu_seconds for result in results] == [1, 3]
