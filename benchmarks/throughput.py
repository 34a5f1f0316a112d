"""Training's speed beside bare clang's, and its memory. Needs a quiet machine.

python benchmarks/throughput.py [PROJECT]    # compiles a second, over the plugin and the channel
python benchmarks/throughput.py --scale      # start, step and memory, as the corpus grows
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import projects
from corpus_scale import cost_of, large_corpus

from es.compiler.corpus import Corpus
from es.compiler.toolchain import find_toolchain
from es.distributed.local import LocalPool, usable_cores
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy
from es.runs.directory import read_metrics


def bare_rate(path: Path, passes: int = 3) -> float:
    """As in training, modules with no decisions are left out, and the largest go first."""
    toolchain = find_toolchain()
    modules = Corpus(path, toolchain).modules
    with LocalPool(toolchain) as pool:
        results = pool.run([module.job(Policy(RULE_ONLY)) for module in modules])
    asking = [m for m, result in zip(modules, results, strict=True) if result.decision_count]
    modules = sorted(asking * passes, key=lambda module: -module.bitcode.size)

    def compile_one(module) -> None:
        files = ["-x", "ir", module.bitcode.path, "-o", os.devnull]
        subprocess.run([toolchain.clang, *module.flags, *files], check=True)

    started = time.monotonic()
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(compile_one, modules))
    return len(modules) / (time.monotonic() - started)


def train(path: Path, settings: str, **environment: str):
    """The metrics and the cost of a run."""
    with tempfile.TemporaryDirectory() as out:
        command = ["es_trainer", f"--train_corpora={path}", f"--output_path={out}"]
        command += [f"--gin_bindings={settings}"]
        cost = cost_of(command, env={**os.environ, **environment})
        return read_metrics(Path(out)), cost


def rate(metrics: list[dict], phase: str) -> float:
    """Leaves out the first step, whose compiles include the survey."""
    steps = [(a, b) for a, b in pairwise(metrics) if b["phase"] == phase]
    return sum(b["compiles"] - a["compiles"] for a, b in steps) / sum(
        b["seconds"] for _, b in steps
    )


def speed(name: str) -> None:
    path = projects.corpus(name)
    settings = "WarmStart.rounds = 2\nBlackboxLearnerConfig.total_steps = 5"
    for route, switch in (("plugin", "1"), ("channel", "0")):
        bare = bare_rate(path)
        metrics, cost = train(path, settings, ES_INLINER_PLUGIN=switch)
        shares = [f"{p} {rate(metrics, p) / bare:.0%}" for p in ("warm_start", "optimizer")]
        print(f"{name}, {route}: bare clang {bare:.1f} compiles/s; {', '.join(shares)}; {cost}")


def scale() -> None:
    settings = """
        WarmStart.rounds = 0
        WarmStart.modules_per_round = 20
        Training.validation_modules = 20
        BlackboxLearnerConfig.total_steps = 4
    """.replace("        ", "")
    for count in (5_000, 50_000):
        metrics, cost = train(large_corpus(count), settings)
        step = sum(line["seconds"] for line in metrics) / len(metrics)
        compiling = sum(line["compile_seconds"] for line in metrics) / len(metrics)
        print(f"{count:,} modules: {step:.1f} s a step ({compiling:.1f} CPU s in clang); {cost}")


if __name__ == "__main__":
    scale() if "--scale" in sys.argv else speed(*sys.argv[1:] or ["re2"])
