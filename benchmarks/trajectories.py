"""Does a tuned build survive as trajectories, and how much of its gain does a clone keep?

python benchmarks/trajectories.py                         # tunes ninja first
python benchmarks/trajectories.py --corpus C --policy P   # uses a finished tuning
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import projects

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.runs.runner import JobRunner
from es.ship.policies import load_policy
from es.trajectories.file import Key, write_repository
from es.trajectories.replay import record_build


def record(corpus_path, policy, path, workers):
    toolchain = find_toolchain(None)
    modules = Corpus(corpus_path, toolchain).modules
    with LocalPool(toolchain, workers) as pool:
        runner = JobRunner(pool)
        recorded = record_build(modules, policy, runner)
    write_repository({Key(m.name): each.trajectory for m, each in recorded.items()}, path)
    built = sum(each.build_bytes for each in recorded.values())
    replayed = sum(each.trajectory.size for each in recorded.values())
    exact = sum(not each.gap for each in recorded.values())
    print(f"{len(policy.decisions)} decisions by name, recorded in {runner.compiles} compiles")
    print(f"{exact} of {len(modules)} modules have the build's size")
    print(f"object bytes: {built} built, {replayed} replayed", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--max_compiles", type=int, default=150, help="for the tuning")
    parser.add_argument("--thresholds", default="25", help="the rivals, as for es_eval")
    parser.add_argument("--num_workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    corpus = options.corpus or projects.corpus("ninja")

    def run(name, *arguments):
        flags = [*map(str, arguments), "--json", f"--num_workers={options.num_workers}"]
        return json.loads(subprocess.check_output([Path(sys.executable).with_name(name), *flags]))

    with tempfile.TemporaryDirectory() as scratch:
        tuned, stored, cloned = (Path(scratch) / name for name in ("tuned", "t.json", "cloned"))
        if options.policy is None:
            budget = ["--max_compiles", options.max_compiles]
            run("es_tune", "--corpus", corpus, "--output_path", tuned, *budget)
        record(corpus, load_policy(options.policy or tuned), stored, options.num_workers)
        print(run("es_replay", "--corpus", corpus, "--trajectories", stored), flush=True)
        sources = ["--train_corpora", corpus, "--trajectories", stored]
        print(run("es_clone", *sources, "--output_path", cloned), flush=True)
        rivals = f"--thresholds={options.thresholds}"
        sizes = run("es_eval", "--policy", cloned, "--corpora", corpus, rivals)
        print({key: sizes[key] for key in ("baseline_bytes", "threshold_bytes", "policy_bytes")})


if __name__ == "__main__":
    main()
