"""Training's speed beside bare clang's, and its memory. Needs a quiet machine.

Its runs give a number of steps, so their optimizer rewards whole modules.

python benchmarks/throughput.py [PROJECT]    # compiles a second, over the plugin and the channel
python benchmarks/throughput.py --cpu        # the channel's cost in CPU time, on any machine
python benchmarks/throughput.py --scale      # start, step and memory, as the corpus grows
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import projects
from corpus_scale import cost_of, large_corpus

import es
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool, usable_cores
from es.jobs import Output
from es.policy.initial import RULE_ONLY, initial_network
from es.policy.policy import Policy
from es.runs.directory import read_metrics
from es.training.probing import TRACED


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


def cpu_shares() -> None:
    """Each module is compiled in every way in turn, on one core, so that load affects all alike."""
    os.environ["ES_INLINER_PLUGIN"] = "0"
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    corpus, spent = es.dataset("re2"), Counter()
    for module in corpus.modules:
        survey = execute(module.job(Policy(RULE_ONLY), Output.OBSERVATIONS), corpus.toolchain)
        if not survey.decision_count:
            continue
        seen = survey.observations
        policy = Policy(initial_network(seen.feature_names, feature_rows(seen), (64, 64), seed=0))
        jobs = {"plain": module.job(), "optimizer": module.job(policy)}
        for kind, job in {**jobs, "warm start": module.job(policy, TRACED)}.items():
            before = time.process_time()
            spent[kind, "clang"] += execute(job, corpus.toolchain).cpu_seconds
            spent[kind, "Python"] += time.process_time() - before
    for kind in ("optimizer", "warm start"):
        clang, python = (
            spent[kind, part] / spent["plain", "clang"] for part in ("clang", "Python")
        )
        print(f"{kind}: clang {clang:.2f}, Python {python:.2f}; {1 / (clang + python):.0%} of bare")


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
    name = (sys.argv[1:] or ["re2"])[0]
    {"--scale": scale, "--cpu": cpu_shares}.get(name, lambda: speed(name))()
