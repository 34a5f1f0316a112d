"""How many slots one trainer can feed.

The trainer, the protocol and the workers are real. Only the compile is simulated: a slot sleeps
for the CPU time that the module was measured to take, and returns the result measured with it.

python benchmarks/workers_scale.py busy [--slots 256] [--pairs 2048] [--steps 8]
python benchmarks/workers_scale.py ceiling
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import projects
import psutil
from workers import TOOLCHAIN, training_jobs

from es.compilers.clang.corpus import Corpus, all_modules
from es.distributed.daemon import server
from es.distributed.daemon.store import Store
from es.distributed.local import LocalPool
from es.distributed.proto import worker_pb2
from es.distributed.remote.pool import RemotePool
from es.distributed.transport import Address
from es.distributed.wire import decode_result, encode_result
from es.jobs import Output
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy

SLOTS_PER_WORKER = 64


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


@contextlib.contextmanager
def simulated_workers(results, slots, folder, pace=1.0):
    """Yields their addresses, and a growing list of (start, seconds, is a perturbation)."""
    sizes_only = {
        digest: replace(result, object=b"", observations=None, trajectory=b"")
        for digest, result in results.items()
    }
    record = []

    class SimulatedSlot:
        def run(self, job, wanted):
            result = (results if job.outputs else sizes_only)[job.module.digest]
            perturbed = bool(job.policy.network) and not job.outputs
            record.append((time.perf_counter(), result.cpu_seconds, perturbed))
            time.sleep(pace * result.cpu_seconds)
            return result

        def close(self):
            pass

    with contextlib.ExitStack() as stack:
        addresses = []
        for first in range(0, slots, SLOTS_PER_WORKER):
            settings = server.WorkerSettings(TOOLCHAIN, min(SLOTS_PER_WORKER, slots - first))
            worker = server.Worker(settings, Store(folder, 1 << 32), lambda *_: SimulatedSlot())
            addresses.append(worker.start(Address("127.0.0.1", 0)))
            stack.callback(worker.stop)
        yield addresses, record


def busy(arguments, corpora, results, folder):
    """Runs es_trainer. The window starts with its second step, and holds all that follows."""
    per_step = 2 * arguments.pairs
    with simulated_workers(results, arguments.slots, folder) as (addresses, record):
        command = ["es_trainer", "--train_corpora", ",".join(str(c.path) for c in corpora)]
        command += ["--output_path", folder / "run", "--clang_path", TOOLCHAIN.clang]
        command += ["--workers", ",".join(map(str, addresses)), "--max_compiles", "100000000"]
        command += ["--gin_bindings", "WarmStart.rounds = 0"]
        pairs = f"BlackboxLearnerConfig.total_num_perturbations = {arguments.pairs}"
        command += ["--gin_bindings", pairs]
        # Simulated baselines must not reach the user's cache.
        environment = {**os.environ, "ES_INLINER_CACHE": str(folder / "cache")}
        metrics, ends = folder / "run" / "metrics.jsonl", []
        used = []
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as trainer:
            try:
                while len(ends) <= arguments.steps:
                    assert trainer.poll() is None, "es_trainer ended early"
                    time.sleep(0.01)
                    if metrics.exists() and metrics.read_text().count("optimizer_step") > len(ends):
                        ends.append(time.perf_counter())
                        trainers = sum(psutil.Process(trainer.pid).cpu_times()[:2])
                        used.append((trainers, time.process_time()))
            finally:
                trainer.kill()

    def share(began, ended, jobs):
        """A straggler's copy does no useful work, so jobs past those asked for are scaled out."""
        inside = [entry for entry in record if began <= entry[0] < ended]
        useful = min(1.0, jobs / sum(perturbed for _, _, perturbed in inside))
        return useful * sum(seconds for _, seconds, _ in inside) / arguments.slots / (ended - began)

    return {
        "mean_compile_seconds": sum(r.cpu_seconds for r in results.values()) / len(results),
        "longest_compile_seconds": max(r.cpu_seconds for r in results.values()),
        "seconds_per_step": (ends[-1] - ends[0]) / arguments.steps,
        "trainer_cpu_seconds_per_step": (used[-1][0] - used[0][0]) / arguments.steps,
        "workers_cpu_seconds_per_step": (used[-1][1] - used[0][1]) / arguments.steps,
        "busy_by_step": [round(share(*step, per_step), 3) for step in pairwise(ends)],
        "busy": share(ends[0], ends[-1], per_step * arguments.steps),
    }


def _flood(addresses, jobs):
    with RemotePool(TOOLCHAIN, addresses) as pool:
        pool.run(jobs * 4)
        jobs = jobs * (16_384 // len(jobs))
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
        simulated_workers(results, arguments.slots, folder, pace=0) as (addresses, record),
        multiprocessing.get_context("spawn").Pool(1) as client,
    ):
        used = time.process_time()
        figures = client.apply(_flood, (addresses, jobs))
        return figures | {
            "worker_cpu_ms_per_job": 1000 * (time.process_time() - used) / len(record)
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["busy", "ceiling"])
    parser.add_argument("--corpora", type=Path, nargs="+")
    parser.add_argument("--slots", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=8, help="8 includes one validation")
    arguments = parser.parse_args()
    paths = arguments.corpora or [projects.corpus(name) for name in projects.named("train")]
    corpora = [Corpus(path, TOOLCHAIN) for path in paths]
    results = measured_results(all_modules(corpora))
    measure = {"busy": busy, "ceiling": ceiling}[arguments.what]
    server.log = lambda *_, **__: None
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(arguments, corpora, results, Path(folder)), indent=1))
