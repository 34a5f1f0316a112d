"""Linked gain against CPU time: es_trainer's defaults beside its optimizers and its peers.

python benchmarks/learning.py            # three projects, three seeds, 5,000 compiles; hours
python benchmarks/learning.py --quick    # one project, 700 compiles, beside pycma and Nevergrad
python benchmarks/learning.py --recipe   # the same, beside ml-compiler-opt's recipe with 2,100
python benchmarks/learning.py --alone    # each optimizer and PPO with no warm start, 1,500 compiles
python benchmarks/learning.py --memory   # a network with memory, and PPO with distillation
python benchmarks/learning.py --memory --only BC-Max --seeds 1
python benchmarks/learning.py --allocation    # register allocation; see allocation.py
python benchmarks/learning.py --only defaults pycma --seeds 1

Gains are measured on a link that drops and folds functions, with --gc-sections and --icf=all. It
keeps what a program's main reaches, or what a library's global definitions reach. A run on one
project validates on that link too. --unfolded uses the default link, which keeps everything.

It rewrites its tables in docs/benchmarks.md, and only prints a comparison with rivals. Finished
runs are kept under build/bench, and are not repeated.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import fmean

import allocation
import projects
from corpus_scale import cost_of
from tables import DOCS, markdown, percent, replace_table

from es.runs.directory import read_metrics

COLD = "--gin_bindings=WarmStart.rounds=0"
WHOLE = "whole modules"
RECIPE = "ml-compiler-opt's recipe"
TRAINERS = {
    "defaults": [],
    WHOLE: ["--gin_bindings=Training.parts=False"],
    "Monte Carlo alone": [COLD, "--gin_files=monte_carlo.gin"],
    "regression alone": [COLD, "--gin_files=regression.gin"],
    "trust region alone": [COLD, "--gin_files=trust_region.gin"],
    "PPO": ["--gin_files=ppo", "--nosaved_models"],
    "recurrent": ["--gin_files=recurrent"],
    "distillation": ["--gin_files=distillation", "--nosaved_models"],
    RECIPE: ["--gin_files=ml_compiler_opt.gin"],
}
BC_MAX = "BC-Max"
PEERS = ("pycma", "nevergrad")
MODES = {
    "full": {"train": projects.named("train"), "unseen": ["yaml-cpp"], "seeds": 3, "budget": 5000},
    "quick": {"train": ["lziprecover"], "unseen": ["libebml"], "seeds": 1, "budget": 700},
}
# One step of the recipe takes 200 compiles, so the quick budget would give it only three.
MODES["recipe"] = MODES["quick"] | {"budgets": {RECIPE: 2100}, "only": ["defaults", RECIPE]}
MODES["memory"] = {
    "train": ["libebml"],
    "unseen": ["cppunit", "lziprecover"],
    "seeds": 3,
    "budget": 600,
    "only": ["defaults", "recurrent", "PPO", "distillation"],
}
MODES["full"]["only"] = ["defaults"]
MODES["quick"]["only"] = ["defaults", *PEERS]

ALONE = [*(name for name in TRAINERS if name.endswith(" alone")), "PPO"]
ALONE_PROJECTS = ("ninja", "lziprecover")
ALONE_COMPILES = 1500


@cache
def folding_link(corpus: Path) -> str:
    """The flag for a link that keeps only what main, or else any global definition, reaches."""
    listing = ["llvm-nm", "--defined-only", "--extern-only", "-P", *sorted(corpus.rglob("*.bc"))]
    symbols = map(str.split, subprocess.check_output(listing, text=True).splitlines())
    strong = sorted({words[0] for words in symbols if words[1:2] in (["T"], ["D"], ["B"], ["R"])})
    roots = corpus.absolute().with_name(f"{corpus.name}.roots")
    kept = ["main"] if "main" in strong else strong
    roots.write_text("".join(f"--undefined={name}\n" for name in kept))
    link = "ld.lld --gc-sections --icf=all --unresolved-symbols=ignore-all --entry=0"
    return f"--link_command={link} @{shlex.quote(str(roots))} {{objects}} -o {{output}}"


def evaluate(
    policy: Path | str, corpora: list[Path], folds: bool = False, thresholds: bool = False
) -> list[dict]:
    """es_eval's row for each corpus."""
    rows = []
    for corpus in corpora:
        command = ["es_eval", "--json", f"--policy={policy}", f"--corpora={corpus}"]
        command += [folding_link(corpus)] if folds else []
        command += [] if thresholds else ["--thresholds="]
        rows += json.loads(subprocess.check_output(command))["corpora"]
    return rows


def policy_gain(row: dict) -> float:
    return 1 - row["policy_bytes"] / row["baseline_bytes"]


def threshold_gain(row: dict) -> float:
    return 1 - min(row["threshold_bytes"].values()) / row["baseline_bytes"]


def joined(corpora: list[Path]) -> str:
    return ",".join(map(str, corpora))


def by_phase(metrics: list[dict]) -> dict[str, dict]:
    """For each phase: its steps, the best gain that it reached, and what it added to the best."""
    phases, best = {}, metrics[0]["baseline_bytes"] if metrics else 0
    for line in metrics:
        own = phases.setdefault(line.get("phase"), {"steps": 0, "reached": 0.0, "added": 0})
        size = line.get("validation_bytes", line["baseline_bytes"])
        own["steps"] += 1
        own["reached"] = max(own["reached"], 1 - size / line["baseline_bytes"])
        own["added"] += best - line["best_bytes"]
        best = line["best_bytes"]
    return phases


def bc_max_rounds(corpora: list[Path], budget: int) -> int:
    """The first clone takes about five compiles a module, and each round at most as many."""
    modules = sum(1 for corpus in corpora for _ in corpus.rglob("*.bc"))
    return budget // (5 * modules) - 1


def run_once(name: str, mode: str, seed: int, folds: bool) -> dict:
    runs = projects.ROOT / ("learning-folded" if folds else "learning")
    out = runs / mode / f"{name.split()[0]}-{seed}"
    record = out / "result.json"
    if not record.exists():
        shutil.rmtree(out, ignore_errors=True)  # A resumed run would hide part of its CPU time.
        budget = MODES[mode].get("budgets", {}).get(name, MODES[mode]["budget"])
        train, unseen = ([*map(projects.corpus, MODES[mode][role])] for role in ("train", "unseen"))
        if name in PEERS:
            peers = Path(__file__).with_name("peers.py")
            command = [sys.executable, peers, name, joined(train), out, str(seed), str(budget)]
        elif name == BC_MAX:
            command = ["es_clone", f"--train_corpora={joined(train)}", f"--output_path={out}"]
            command += [f"--seed={seed}", f"--rounds={bc_max_rounds(train, budget)}"]
        else:
            command = ["es_trainer", f"--train_corpora={joined(train)}", f"--output_path={out}"]
            command += [f"--seed={seed}", f"--max_compiles={budget}", *TRAINERS[name]]
            command += [folding_link(train[0])] if folds and len(train) == 1 else []
        cost = cost_of(command)
        rows = evaluate(out / "policy.json", train + unseen, folds)
        curve = [
            (cost.cpu_seconds * m["compiles"] / budget, 1 - m["best_bytes"] / m["baseline_bytes"])
            for m in read_metrics(out)
        ]
        trained = [
            sum(row[key] for row in rows[: len(train)])
            for key in ("policy_bytes", "baseline_bytes")
        ]
        curve.append((cost.cpu_seconds, 1 - trained[0] / trained[1]))
        gains = [policy_gain(row) for row in rows]
        result = {"gains": gains, "curve": curve, "phases": by_phase(read_metrics(out))}
        record.write_text(json.dumps(result | cost._asdict()))
    return json.loads(record.read_text())


def share_of_time(ours: dict, theirs: dict) -> str:
    """The share of their CPU time in which the defaults reach their final gain."""
    seconds, gain = theirs["curve"][-1]
    if gain <= 0:
        return "at once"
    reached = next((time for time, ours_gain in ours["curve"] if ours_gain >= gain), None)
    return "never" if reached is None else f"{reached / seconds:.0%}"


def table(mode: str, results: dict[str, list[dict]], folds: bool) -> list[list[str]]:
    train, unseen = MODES[mode]["train"], MODES[mode]["unseen"]
    plain = evaluate("compiler", [*map(projects.corpus, train + unseen)], folds, thresholds=True)

    def cells(gains: list[float]) -> list[str]:
        mean = [fmean(gains[: len(train)])] if len(train) > 1 else []
        return [*map(percent, [*gains[: len(train)], *mean, *gains[len(train) :]])]

    has_rivals = "defaults" in results and len(results) > 1
    columns = [*train, *["mean"] * (len(train) > 1), *(f"unseen {name}" for name in unseen)]
    sizes = [f"{row['baseline_bytes']:,}" for row in plain]
    sizes[len(train) : len(train)] = [""] * (len(train) > 1)
    rows = [["", *columns, "CPU minutes", "defaults match it in"], ["`-Oz`, bytes", *sizes, "", ""]]
    rows.append(["best threshold", *cells([*map(threshold_gain, plain)]), "", ""])
    for name, runs in results.items():
        for seed, run in enumerate(runs):
            rival = name != "defaults" and "defaults" in results
            share = share_of_time(results["defaults"][seed], run) if rival else ""
            label = f"{name}, seed {seed}" if MODES[mode]["seeds"] > 1 else name
            rows.append([label, *cells(run["gains"]), f"{run['cpu_seconds'] / 60:.1f}", share])
    return rows if has_rivals else [row[:-1] for row in rows]


def memory_table(results: dict[str, list[dict]], folds: bool) -> list[list[str]]:
    """Each cell has the mean over the seeds, and then each seed's own gain."""
    train, unseen = MODES["memory"]["train"], MODES["memory"]["unseen"]
    plain = evaluate("compiler", [*map(projects.corpus, train + unseen)], folds, thresholds=True)
    rows = [["", *train, *(f"unseen {name}" for name in unseen), "CPU seconds"]]
    rows.append(["`-Oz`, bytes", *(f"{row['baseline_bytes']:,}" for row in plain), ""])
    rows.append(["best threshold", *(percent(threshold_gain(row)) for row in plain), ""])
    for name, runs in results.items():
        cells = [
            f"{percent(fmean(gains))} ({', '.join(percent(gain)[:-1] for gain in gains)})"
            for gains in zip(*(run["gains"] for run in runs), strict=True)
        ]
        rows.append([name, *cells, f"{fmean(run['cpu_seconds'] for run in runs):.0f}"])
    return rows


def phase_table(runs: list[dict]) -> list[list[str]]:
    rows = [["", "Rounds", "Best gain, all three projects together", "Bytes that it added"]]
    for seed, run in enumerate(runs):
        for phase, own in run["phases"].items():
            label = f"{phase.replace('_', ' ')}, seed {seed}"
            rows.append([label, str(own["steps"]), f"{own['reached']:.2%}", f"{own['added']:,}"])
    return rows


def alone_table(names: list[str], cases: list[str], folds: bool) -> list[list[str]]:
    """A case is a project, or PROJECT:COMPILES."""
    labels = ["", "Compiles", "`-Oz`, bytes", "best threshold"]
    columns = [[*labels, *(name.removesuffix(" alone") for name in names)]]
    for case in cases:
        project, _, compiles = case.partition(":")
        mode, budget = f"alone-{case.replace(':', '-')}", int(compiles or ALONE_COMPILES)
        MODES[mode] = {"train": [project], "unseen": [], "budget": budget}
        (plain,) = evaluate("compiler", [projects.corpus(project)], folds, thresholds=True)
        runs = [run_once(name, mode, 0, folds) for name in names]
        gains = [threshold_gain(plain), *(run["gains"][0] for run in runs)]
        sizes = [f"{budget:,}", f"{plain['baseline_bytes']:,}"]
        columns.append([project, *sizes, *map(percent, gains)])
    return [list(row) for row in zip(*columns, strict=True)]


def plot(results: dict[str, list[dict]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "es"})
    figure, axes = plt.subplots(figsize=(7.5, 3.6), layout="constrained")
    for index, (name, runs) in enumerate(results.items()):
        for seed, run in enumerate(runs):
            points = [(0, 0), *((time / 60, 100 * gain) for time, gain in run["curve"])]
            label = None if seed else name
            axes.step(*zip(*points, strict=True), where="post", color=f"C{index}", label=label)
    axes.set(xlabel="CPU minutes", ylabel="linked bytes saved on the training projects, %")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--quick", dest="mode", action="store_const", const="quick", default="full")
    parser.add_argument("--recipe", dest="mode", action="store_const", const="recipe")
    parser.add_argument("--memory", dest="mode", action="store_const", const="memory")
    parser.add_argument("--unfolded", dest="folds", action="store_false")
    parser.add_argument("--alone", nargs="*", metavar="PROJECT[:COMPILES]")
    parser.add_argument("--allocation", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*TRAINERS, BC_MAX, *PEERS])
    parser.add_argument("--seeds", type=int, help="fewer seeds")
    parser.add_argument("--rival_seeds", type=int, help="fewer seeds for all but the defaults")
    arguments = parser.parse_args()
    folds = arguments.folds
    if arguments.allocation:
        allocation.write_table()
        return
    if arguments.alone is not None:
        chosen = arguments.alone or list(ALONE_PROJECTS)
        replace_table("learning-alone", alone_table(arguments.only or ALONE, chosen, folds))
        return
    mode = arguments.mode
    seeds = range(MODES[mode]["seeds"])[: arguments.seeds]
    rival_seeds = seeds[: arguments.rival_seeds]
    results = {
        name: [
            run_once(name, mode, s, folds) for s in (seeds if name == "defaults" else rival_seeds)
        ]
        for name in arguments.only or MODES[mode]["only"]
    }
    if mode == "memory" and not arguments.only:
        replace_table("learning-memory", memory_table(results, folds))
        return
    rows = table(mode, results, folds)
    if mode != "full" or list(results) != ["defaults"]:
        print(markdown(rows))
        return
    replace_table("learning-full", rows)
    replace_table("learning-phases", phase_table(results["defaults"]))
    plot(results, DOCS / "learning-full.svg")


if __name__ == "__main__":
    main()
