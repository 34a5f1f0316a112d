"""Linked gain and CPU time: es_trainer's defaults beside its other settings and its peers.

python benchmarks/learning.py            # three projects, with and without facts of the link
python benchmarks/learning.py --alone    # one project: each optimizer, PPO, pycma and Nevergrad
python benchmarks/learning.py --memory   # a network with memory, and PPO with distillation
python benchmarks/learning.py --memory --only BC-Max --seeds 1
python benchmarks/learning.py --allocation    # register allocation; see allocation.py
python benchmarks/learning.py --only defaults --seeds 3 --compiles 5000

Gains are measured on a link that drops and folds functions, with --gc-sections and --icf=all. It
keeps what a program's main reaches, or what a library's global definitions reach. A run on one
project validates on that link too.

It rewrites its table in docs/benchmarks.md, unless a flag changes the runs. Finished runs are kept
under build/bench, and are not repeated.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean

import allocation
import projects
from corpus_scale import cost_of
from tables import markdown, percent, replace_table

from es.runs.directory import read_metrics

COLD = "--gin_bindings=WarmStart.rounds=0"
TRAINERS = {
    "defaults": [],
    "facts of the link": ["--gin_bindings=Training.link_facts=True"],
    "whole modules": ["--gin_bindings=Training.parts=False"],
    "Monte Carlo alone": [COLD, "--gin_files=monte_carlo.gin"],
    "regression alone": [COLD, "--gin_files=regression.gin"],
    "trust region alone": [COLD, "--gin_files=trust_region.gin"],
    "PPO": ["--gin_files=ppo", "--nosaved_models"],
    "recurrent": ["--gin_files=recurrent"],
    "distillation": ["--gin_files=distillation", "--nosaved_models"],
    "ml-compiler-opt's recipe": ["--gin_files=ml_compiler_opt.gin"],
}
BC_MAX = "BC-Max"
PEERS = ("pycma", "nevergrad")


@dataclass(frozen=True)
class Experiment:
    """The runs behind one table."""

    train: tuple[str, ...]
    unseen: tuple[str, ...]
    methods: tuple[str, ...]
    compiles: int
    seeds: int = 1


EXPERIMENTS = {
    "full": Experiment(
        ("lziprecover", "libebml", "woff2"),
        ("yaml-cpp", "minisat"),
        ("defaults", "facts of the link", "whole modules"),
        compiles=1200,
    ),
    "alone": Experiment(
        ("woff2",),
        (),
        ("defaults", *(name for name in TRAINERS if name.endswith(" alone")), "PPO", *PEERS),
        compiles=300,
    ),
    "memory": Experiment(
        ("libebml",),
        ("cppunit", "lziprecover"),
        ("defaults", "recurrent", "PPO", "distillation"),
        compiles=600,
        seeds=3,
    ),
}


@cache
def folding_link(corpus: Path) -> str:
    """A link that keeps only what main, or else any global definition, reaches."""
    listing = ["llvm-nm", "--defined-only", "--extern-only", "-P", *sorted(corpus.rglob("*.bc"))]
    symbols = map(str.split, subprocess.check_output(listing, text=True).splitlines())
    strong = sorted({words[0] for words in symbols if words[1:2] in (["T"], ["D"], ["B"], ["R"])})
    roots = corpus.absolute().with_name(f"{corpus.name}.roots")
    kept = ["main"] if "main" in strong else strong
    roots.write_text("".join(f"--undefined={name}\n" for name in kept))
    link = "ld.lld --gc-sections --icf=all --unresolved-symbols=ignore-all --entry=0"
    return f"{link} @{shlex.quote(str(roots))} {{objects}} -o {{output}}"


def evaluate(policy: Path | str, corpora: list[Path], thresholds: bool = False) -> list[dict]:
    """es_eval's row for each corpus."""
    rows = []
    for corpus in corpora:
        command = ["es_eval", "--json", f"--policy={policy}", f"--corpora={corpus}"]
        command += [f"--link_command={folding_link(corpus)}"]
        command += [] if thresholds else ["--thresholds="]
        rows += json.loads(subprocess.check_output(command))["corpora"]
    return rows


def policy_gain(row: dict) -> float:
    return 1 - row["policy_bytes"] / row["baseline_bytes"]


def threshold_gain(row: dict) -> float:
    return 1 - min(row["threshold_bytes"].values()) / row["baseline_bytes"]


def joined(corpora: list[Path]) -> str:
    return ",".join(map(str, corpora))


def saved_by_phase(metrics: list[dict]) -> dict[str, int]:
    """The bytes by which each phase's steps lowered the best size so far."""
    saved, best = Counter(), metrics[0]["baseline_bytes"] if metrics else 0
    for line in metrics:
        saved[line.get("phase", "")] += best - line["best_bytes"]
        best = line["best_bytes"]
    return saved


def bc_max_rounds(corpora: list[Path], budget: int) -> int:
    """The first clone takes about five compiles a module, and each round at most as many."""
    modules = sum(1 for corpus in corpora for _ in corpus.rglob("*.bc"))
    return budget // (5 * modules) - 1


def command_of(method: str, train: list[Path], out: Path, seed: int, compiles: int) -> list:
    link = [folding_link(train[0])] if len(train) == 1 else []
    if method in PEERS:
        peers = [sys.executable, Path(__file__).with_name("peers.py"), method]
        return [*peers, joined(train), out, str(seed), str(compiles), *link]
    flags = [f"--train_corpora={joined(train)}", f"--output_path={out}", f"--seed={seed}"]
    if method == BC_MAX:
        return ["es_clone", *flags, f"--rounds={bc_max_rounds(train, compiles)}"]
    flags += [f"--link_command={each}" for each in link]
    return ["es_trainer", *flags, f"--max_compiles={compiles}", *TRAINERS[method]]


def run_once(method: str, experiment: Experiment, seed: int) -> dict:
    runs = projects.ROOT / "training" / "-".join([*experiment.train, str(experiment.compiles)])
    out = runs / f"{method.split()[0]}-{seed}"
    record = out / "result.json"
    if not record.exists():
        shutil.rmtree(out, ignore_errors=True)  # A resumed run would hide part of its CPU time.
        train = [*map(projects.corpus, experiment.train)]
        cost = cost_of(command_of(method, train, out, seed, experiment.compiles))
        rows = evaluate(out / "policy.json", [*train, *map(projects.corpus, experiment.unseen)])
        result = {"gains": [*map(policy_gain, rows)], "saved": saved_by_phase(read_metrics(out))}
        record.write_text(json.dumps(result | cost._asdict()))
    return json.loads(record.read_text())


def table(experiment: Experiment, results: dict[str, list[dict]]) -> list[list[str]]:
    """With several seeds, a cell has their mean and then each seed's own gain."""

    def cell(gains: tuple[float, ...]) -> str:
        each = f" ({', '.join(percent(gain)[:-1] for gain in gains)})"
        return percent(fmean(gains)) + each * (len(gains) > 1)

    train, unseen = experiment.train, experiment.unseen
    plain = evaluate("compiler", [*map(projects.corpus, train + unseen)], thresholds=True)
    rows = [["", *train, *(f"unseen {name}" for name in unseen), "CPU seconds"]]
    rows.append(["`-Oz`, bytes", *(f"{row['baseline_bytes']:,}" for row in plain), ""])
    rows.append(["best threshold", *(percent(threshold_gain(row)) for row in plain), ""])
    for method, runs in results.items():
        cells = map(cell, zip(*(run["gains"] for run in runs), strict=True))
        rows.append([method, *cells, f"{fmean(run['cpu_seconds'] for run in runs):.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--alone", dest="name", action="store_const", const="alone", default="full")
    parser.add_argument("--memory", dest="name", action="store_const", const="memory")
    parser.add_argument("--allocation", action="store_true")
    parser.add_argument("--only", dest="methods", nargs="+", choices=[*TRAINERS, BC_MAX, *PEERS])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--compiles", type=int)
    arguments = vars(parser.parse_args())
    if arguments.pop("allocation"):
        allocation.write_table()
        return
    name = arguments.pop("name")
    changes = {key: value for key, value in arguments.items() if value}
    experiment = replace(EXPERIMENTS[name], **changes)
    results = {
        method: [run_once(method, experiment, seed) for seed in range(experiment.seeds)]
        for method in experiment.methods
    }
    for method, runs in results.items():
        print(f"Bytes saved in each phase of {method}:", *(run["saved"] for run in runs))
    if changes:
        print(markdown(table(experiment, results)))
    else:
        replace_table(f"learning-{name}", table(experiment, results))


if __name__ == "__main__":
    main()
