"""Real es_workers on loopback: start-up, throughput beside the local pool, and a soak.

python benchmarks/workers.py start
python benchmarks/workers.py throughput [--corpus DIR] [--rounds 3]
python benchmarks/workers.py soak [--jobs 20000]
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import projects
import psutil

from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool, usable_cores
from es.distributed.remote.pool import RemotePool
from es.distributed.transport import Address
from es.jobs import Blob, Job, Output
from es.policy.initial import RULE_ONLY, initial_network
from es.policy.policy import Policy

TOOLCHAIN = find_toolchain(os.environ.get("CLANG"))
MB = 1e6
KEPT_STORE = projects.ROOT / "worker"  # It holds the plugin, which is slow to build.


@contextlib.contextmanager
def worker(folder, *flags):
    """Yields its process and address."""
    command = ["es_worker", "--listen", "127.0.0.1:0", "--store_path", folder, *map(str, flags)]
    command += ["--clang_path", TOOLCHAIN.clang]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            address = Address.parse(process.stdout.readline().split()[-1].decode(), "")
            yield psutil.Process(process.pid), address
        finally:
            process.terminate()


def family(process):
    return [process, *process.children(recursive=True)]


def cpu_seconds(process):
    """Of a process and all that it has started."""
    return sum(sum(each.cpu_times()[:4]) for each in family(process))


def training_jobs(corpus, pool):
    """One job a module, each under its own perturbation of a network of the default shape."""
    surveyed = pool.run([m.job(Policy(RULE_ONLY), Output.OBSERVATIONS) for m in corpus.modules[:4]])
    seen = [result.observations for result in surveyed if result.decision_count]
    rows = np.concatenate([feature_rows(each) for each in seen])
    network = initial_network(seen[0].feature_names, rows, (64, 64), seed=0)
    noise = np.random.default_rng(0).normal(0, 0.03, (len(corpus.modules), len(network.weights)))
    return [
        module.job(Policy(network.with_weights(row + network.weights)))
        for module, row in zip(corpus.modules, noise, strict=True)
    ]


def start(arguments, folder):
    walls, cpus, sizes = [], [], []
    for _ in range(5):
        began = time.perf_counter()
        with worker(folder) as (process, _):
            walls.append(time.perf_counter() - began)
            cpus.append(cpu_seconds(process))
            sizes.append(sum(each.memory_info().rss for each in family(process)) / MB)
    medians = map(statistics.median, (walls, cpus, sizes))
    return dict(zip(("ready_seconds", "cpu_seconds", "resident_mb"), medians, strict=True))


def throughput(arguments, folder):
    """The pools take turns, so that a change in the machine's load meets both."""
    corpus = Corpus(arguments.corpus or projects.corpus("leveldb"), TOOLCHAIN)
    slots, me = usable_cores(), psutil.Process()
    with (
        worker(KEPT_STORE, "--slots", slots, "--nice", 0) as (_, address),
        LocalPool(TOOLCHAIN, slots) as local,
        RemotePool(TOOLCHAIN, [address]) as remote,
    ):
        jobs = training_jobs(corpus, local)
        pools = {"local": local, "grpc": remote}
        wall, cpu = dict.fromkeys(pools, 0.0), dict.fromkeys(pools, 0.0)
        expected = [result.sizes for result in local.run(jobs)]
        remote.run(jobs)
        for turn in range(arguments.rounds):
            for name in sorted(pools, reverse=bool(turn % 2)):
                began, used = time.perf_counter(), cpu_seconds(me)
                results = pools[name].run(jobs)
                wall[name] += time.perf_counter() - began
                cpu[name] += cpu_seconds(me) - used
                assert [result.sizes for result in results] == expected
    count = arguments.rounds * len(jobs)
    return {
        "slots": slots,
        "jobs_per_second": {name: count / seconds for name, seconds in wall.items()},
        "cpu_ms_per_job": {name: 1000 * seconds / count for name, seconds in cpu.items()},
        "grpc_share_by_wall_time": wall["local"] / wall["grpc"],
        "grpc_share_by_cpu_time": cpu["local"] / cpu["grpc"],
    }


def soak(arguments, folder):
    """Two tiny functions and one question a job. The store evicts, and each batch reconnects."""
    source = (
        "define internal i32 @f() {{\n ret i32 {}\n}}\n"
        "define i32 @g() {{\n %r = call i32 @f()\n ret i32 %r\n}}\n"
    )
    flags = ("-cc1", "-triple", TOOLCHAIN.target, "-Oz", "-emit-obj")
    jobs = []
    for number in range(500):
        path = Path(folder, f"{number}.ll")
        path.write_text(source.format(number))
        jobs.append(Job(Blob.of(path), flags))
    store, rng, samples = Path(folder, "store"), np.random.default_rng(0), []
    with worker(store, "--slots", 2, "--store_mb", 1, "--nice", 0) as (process, address):
        for done in range(len(jobs), arguments.jobs + 1, len(jobs)):
            policies = (Policy(RULE_ONLY.with_weights(rng.normal(0, 2, 2))) for _ in jobs)
            with RemotePool(TOOLCHAIN, [address]) as pool:
                results = pool.run([replace(job, policy=next(policies)) for job in jobs])
            assert all(result.sizes and result.decision_count == 1 for result in results)
            time.sleep(0.5)
            members = family(process)
            files = [path.stat().st_blocks for path in store.rglob("*") if path.is_file()]
            samples.append(
                {
                    "jobs": done,
                    "daemon_mb": round(process.memory_info().rss / MB, 1),
                    "helpers_mb": round(sum(p.memory_info().rss for p in members[1:]) / MB, 1),
                    "descriptors": sum(member.num_fds() for member in members),
                    "processes": len(members),
                    "threads": process.num_threads(),
                    "disk_kb": sum(files) // 2,
                }
            )
            print(json.dumps(samples[-1]), flush=True)
        return {"after_a_tenth": samples[len(samples) // 10], "at_the_end": samples[-1]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["start", "throughput", "soak"])
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=20_000)
    arguments = parser.parse_args()
    measure = {"start": start, "throughput": throughput, "soak": soak}[arguments.what]
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(arguments, folder), indent=1))
