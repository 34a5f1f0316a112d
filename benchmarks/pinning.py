"""Does keeping a slot and its clang on one core make the channel's round trips cheaper?

python benchmarks/pinning.py [--corpus DIR] [--rounds 2]

It tries one pool on all cores, and two pools that share them and know nothing of each other.
"""

import argparse
import contextlib
import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import projects
import psutil
from workers import TOOLCHAIN, cpu_seconds, training_jobs

from es.compilers.clang.corpus import Corpus
from es.distributed.local import LocalPool

CORES = sorted(os.sched_getaffinity(0))


def compare(corpus, pool_count, rounds):
    me, wall, cpu = psutil.Process(), Counter(), Counter()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(pool_count) as threads:
        pools, helpers = [], []
        for _ in range(pool_count):
            known = set(me.children())
            pools.append(stack.enter_context(LocalPool(TOOLCHAIN, len(CORES) // pool_count)))
            jobs = training_jobs(corpus, pools[-1])
            helpers += zip(set(me.children()) - known, CORES, strict=False)
        for turn in range(rounds):
            for mode in sorted(["free", "pinned"], reverse=bool(turn % 2)):
                for helper, core in helpers:  # Each compiler inherits its helper's cores.
                    helper.cpu_affinity([core] if mode == "pinned" else CORES)
                began, used = time.perf_counter(), cpu_seconds(me)
                shares = [jobs[first::pool_count] for first in range(pool_count)]
                list(threads.map(LocalPool.run, pools, shares))
                wall[mode] += time.perf_counter() - began
                cpu[mode] += cpu_seconds(me) - used
    return {
        "pinned_over_free_wall_time": wall["pinned"] / wall["free"],
        "pinned_over_free_cpu_time": cpu["pinned"] / cpu["free"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    os.environ["ES_INLINER_PLUGIN"] = "0"  # The plugin makes no round trips.
    corpus = Corpus(arguments.corpus or projects.corpus("leveldb"), TOOLCHAIN)
    figures = {f"{count} pools": compare(corpus, count, arguments.rounds) for count in (1, 2)}
    print(json.dumps(figures, indent=1))
