"""How many slots one trainer can feed.

The trainer, the protocol and the workers are real, and on loopback. Only the slots are simulated:
one sleeps for the CPU time that each module was measured to take, give or take a tenth, and returns
the result that was measured with it.

python benchmarks/workers_scale.py busy [--slots 1000] [--pairs 2048] [--modules 8] [--steps 12]
python benchmarks/workers_scale.py ceiling

The simulated workers share the trainer's machine. If they and the trainer together need more CPU
than they get, the figure measures that machine. `--stretch` lengthens each compile.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import projects
import psutil
from workers import TOOLCHAIN, training_jobs

from es.compilers.clang.corpus import Corpus, all_modules
from es.distributed.daemon import activity, server, session
from es.distributed.daemon.store import Store
from es.distributed.local import LocalPool
from es.distributed.proto import worker_pb2
from es.distributed.remote.pool import RemotePool
from es.distributed.slot import AbandonedError
from es.distributed.transport import Address
from es.distributed.wire import decode_result, encode_result
from es.jobs import NO_COST, Output, Result, RewardJob, SampleCosts
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy
from es.runs.directory import read_metrics

SLOTS_PER_WORKER = 64
FLOOD_JOBS = 16_384


def measured_results(modules):
    """By digest. Kept on disk, so that only the first run compiles."""
    compiler = hashlib.sha256(TOOLCHAIN.identity.encode()).hexdigest()[:12]
    folder = projects.ROOT / "measured" / compiler
    folder.mkdir(parents=True, exist_ok=True)
    new = [module for module in modules if not (folder / module.bitcode.digest).exists()]
    with LocalPool(TOOLCHAIN) as pool:
        outputs = Output.OBJECT | Output.OBSERVATIONS | Output.TRAJECTORY
        results = pool.run([module.job(Policy(RULE_ONLY), outputs) for module in new])
    for module, result in zip(new, results, strict=True):
        (folder / module.bitcode.digest).write_bytes(encode_result(result).SerializeToString())
    return {
        digest: decode_result(worker_pb2.Result.FromString((folder / digest).read_bytes()))
        for digest in (module.bitcode.digest for module in modules)
    }


class SimulatedSlot:
    def __init__(self, results, pace):
        self._results, self._pace = results, pace

    def run(self, job, wanted):
        if isinstance(job, RewardJob):
            costs = tuple(map(self._costs, job.samples))
            result = Result(cpu_seconds=sum(each.cpu_seconds for each in costs), costs=costs)
        else:
            result = self._result(job)
        end = time.monotonic() + self._pace * result.cpu_seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 1.0))
            if not wanted():
                raise AbandonedError("The job was abandoned.")
        return result

    def close(self):
        pass

    def _result(self, job):
        result = self._results[job.module.digest]
        return replace(
            result,
            cpu_seconds=result.cpu_seconds * random.uniform(0.9, 1.1),
            object=result.object if Output.OBJECT in job.outputs else b"",
            observations=result.observations if Output.OBSERVATIONS in job.outputs else None,
        )

    def _costs(self, sample):
        result, count = self._results[sample.job.module.digest], len(sample.points)
        cost = float(result.sizes.total) if result.decision_count else NO_COST
        seconds = count * result.cpu_seconds * random.uniform(0.9, 1.1)
        return SampleCosts((cost,) * count, {}, seconds, result.sizes.total, result.trajectory)


@contextlib.contextmanager
def simulated_workers(results, slots, folder, pace=1.0):
    """Yields their addresses."""
    slot = SimulatedSlot(results, pace)
    with contextlib.ExitStack() as stack:
        addresses = []
        for first in range(0, slots, SLOTS_PER_WORKER):
            settings = server.WorkerSettings(TOOLCHAIN, min(SLOTS_PER_WORKER, slots - first))
            worker = server.Worker(settings, Store(folder, 1 << 32), lambda *_: slot)
            addresses.append(worker.start(Address("127.0.0.1", 0)))
            stack.callback(worker.stop)
        yield addresses


def busy(arguments, corpora, results, folder):
    """Runs es_trainer. The window starts with its second step, and holds all that follows.

    The slots' work is that of the results which the trainer used, so a copied job counts once.
    """
    out, ends, used = folder / "run", [], []
    bindings = [
        "WarmStart.rounds = 0",
        f"BlackboxLearnerConfig.total_num_perturbations = {arguments.pairs}",
        f"SamplingBlackboxEvaluator.num_ir_repeats_within_worker = {arguments.modules}",
    ]
    with simulated_workers(results, arguments.slots, folder) as addresses:
        command = ["es_trainer", "--train_corpora", ",".join(str(c.path) for c in corpora)]
        command += ["--output_path", out, "--clang_path", TOOLCHAIN.clang]
        command += ["--workers", ",".join(map(str, addresses)), "--max_compiles", "100000000"]
        command += [f"--gin_bindings={binding}" for binding in bindings]
        # Simulated baselines must not reach the user's cache.
        environment = {**os.environ, "ES_INLINER_CACHE": str(folder / "cache")}
        deadline = time.monotonic() + arguments.seconds
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as trainer:
            try:
                while len(ends) <= arguments.steps and time.monotonic() < deadline:
                    assert trainer.poll() is None, "es_trainer ended early"
                    time.sleep(0.05)
                    if len(steps := read_metrics(out)) > len(ends):
                        ends.append(time.perf_counter())
                        trainers = sum(psutil.Process(trainer.pid).cpu_times()[:2])
                        machine = psutil.cpu_times()
                        idle = machine.idle + getattr(machine, "iowait", 0)
                        used.append((trainers, time.process_time(), idle))
            finally:
                trainer.kill()
    assert len(ends) > 1, "es_trainer took too long"
    work = [step["compile_seconds"] for step in steps[1 : len(ends)]]
    compiles = steps[len(ends) - 1]["compiles"] - steps[0]["compiles"]
    trainers, workers, idle = (last - first for first, last in zip(used[0], used[-1], strict=True))
    return {
        "mean_compile_seconds": sum(work) / compiles,
        "longest_compile_seconds": max(r.cpu_seconds for r in results.values()),
        "seconds_per_step": (ends[-1] - ends[0]) / len(work),
        "trainer_cpu_seconds_per_step": trainers / len(work),
        "trainer_cpu_ms_per_compile": 1000 * trainers / compiles,
        "workers_cpu_seconds_per_step": workers / len(work),
        "cores_for_other_load": os.cpu_count() - (trainers + workers + idle) / (ends[-1] - ends[0]),
        "busy_by_step": [
            round(seconds / arguments.slots / (ended - began), 3)
            for seconds, (began, ended) in zip(work, pairwise(ends), strict=True)
        ],
        "busy": sum(work) / arguments.slots / (ends[-1] - ends[0]),
    }


def _flood(addresses, jobs):
    with RemotePool(TOOLCHAIN, addresses) as pool:
        pool.run(jobs * 4)
        jobs = jobs * (FLOOD_JOBS // len(jobs))
        began, used = time.perf_counter(), time.process_time()
        pool.run(jobs)
        return {
            "weights": len(jobs[0].policy.network.weights),
            "jobs_per_second": len(jobs) / (time.perf_counter() - began),
            "client_cpu_ms_per_job": 1000 * (time.process_time() - used) / len(jobs),
        }


def ceiling(arguments, corpora, results, folder):
    """Compiles take no time. The client is a process of its own; all workers share this one."""
    with LocalPool(TOOLCHAIN) as pool:
        policy = training_jobs(corpora[0], pool)[0].policy
    jobs = [module.job(policy) for module in all_modules(corpora)]
    with (
        simulated_workers(results, arguments.slots, folder, pace=0) as addresses,
        multiprocessing.get_context("spawn").Pool(1) as client,
    ):
        used = time.process_time()
        figures = client.apply(_flood, (addresses, jobs))
        count = (4 + FLOOD_JOBS // len(jobs)) * len(jobs)
        return figures | {"worker_cpu_ms_per_job": 1000 * (time.process_time() - used) / count}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["busy", "ceiling"])
    parser.add_argument("--corpora", type=Path, nargs="+")
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--pairs", type=int, default=2048)
    parser.add_argument("--modules", type=int, default=8, help="for each pair")
    parser.add_argument("--steps", type=int, default=12, help="12 include one validation")
    parser.add_argument("--seconds", type=float, default=300, help="later steps do not count")
    parser.add_argument("--stretch", type=float, default=1.0, help="a factor on compile times")
    arguments = parser.parse_args()
    paths = arguments.corpora or [projects.corpus(name) for name in projects.named("train")]
    corpora = [Corpus(path, TOOLCHAIN) for path in paths]
    results = measured_results(all_modules(corpora))
    results = {
        digest: replace(result, cpu_seconds=arguments.stretch * result.cpu_seconds)
        for digest, result in results.items()
    }
    measure = {"busy": busy, "ceiling": ceiling}[arguments.what]
    activity.log = server.log = session.log = lambda *_, **__: None
    # Each thread that waits for Python's lock wakes this often, and there is one for each slot.
    sys.setswitchinterval(0.2)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(arguments, corpora, results, Path(folder)), indent=1))
