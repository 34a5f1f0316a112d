"""The exported plugin on five projects, from source: its objects against the channel's, and its
CPU time against plain clang's. With --jobs_only, what a training job costs on each route.

python benchmarks/plugin_cost.py [--policy pretrained] [--repeats 1] [--jobs_only] [PROJECT...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import projects

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.plugin.build import require_plugin
from es.compilers.clang.toolchain import find_toolchain
from es.jobs import Output
from es.policy.policy import COMPILER
from es.ship.policies import load_policy

SUITE = ["leveldb", "re2", "ninja", "yaml-cpp", "lua"]


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def from_source(name, policy, plugin, repeats, output):
    seconds, equal, changed = Counter(), 0, 0
    entries = projects.commands(name)
    for index, entry in enumerate(entries):
        plain = [*entry["arguments"], "-o", output]
        timed = [("plain", plain), ("plugin", [*plain, f"-fpass-plugin={plugin}"])]
        # The order alternates, so that neither always finds the caches warm.
        runs = timed[:: 1 if index % 2 else -1] * repeats
        objects = {}
        for route, command in [*runs, ("channel", ["es_cc", "--policy", policy, *plain])]:
            began, environment = cpu_seconds(), {**os.environ, "ES_INLINER_PLUGIN": "0"}
            subprocess.run(command, cwd=entry["directory"], env=environment, check=True)
            seconds[route] += cpu_seconds() - began
            objects[route] = output.read_bytes()
        equal += objects["plugin"] == objects["channel"]
        changed += objects["plugin"] != objects["plain"]
    ratio = seconds["plugin"] / seconds["plain"]
    counts = f"{equal} of {len(entries)} | {changed}"
    print(f"| {name} | {counts} | {seconds['plain'] / repeats:.1f} | {ratio:.3f} |", flush=True)
    return equal == len(entries)


def as_jobs(name, policy, toolchain):
    seconds = Counter()
    outputs = Output.FUNCTION_SIZES | Output.CALL_SITES | Output.OBSERVATIONS
    routes = {"plain": (COMPILER, Output.FUNCTION_SIZES), "1": (policy, outputs)}
    for module in Corpus(projects.corpus(name), toolchain).modules:
        for switch, wanted in {**routes, "0": routes["1"]}.items():
            os.environ["ES_INLINER_PLUGIN"], began = switch, cpu_seconds()
            assert not execute(module.job(*wanted), toolchain).failure
            seconds[switch] += cpu_seconds() - began
    print(f"| {name} |", *(f"{each:.2f} |" for each in seconds.values()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SUITE)
    parser.add_argument("--policy", default="pretrained")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--jobs_only", action="store_true")
    options = parser.parse_args()
    policy = os.path.abspath(options.policy) if os.path.exists(options.policy) else options.policy
    toolchain = find_toolchain("clang")
    plugin = require_plugin(toolchain).with_policy(load_policy(policy))
    if options.jobs_only:
        print("| Project | Plain, CPU s | Plugin | Channel |")
        for name in options.names:
            as_jobs(name, load_policy(policy), toolchain)
        return
    print(
        "| Project | Equal to the channel's | Differ from plain | Plain, CPU s | Plugin / plain |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "a.o")
        equal = [from_source(n, policy, plugin, options.repeats, output) for n in options.names]
    sys.exit(not all(equal))


if __name__ == "__main__":
    main()
