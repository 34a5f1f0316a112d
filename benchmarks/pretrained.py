"""The pretrained policy on projects that it never saw, beside the best plain threshold.

python benchmarks/pretrained.py [--train]

--train first makes es/ship/pretrained.json anew, in about 20 CPU minutes.
"""

import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import projects
from learning import evaluate, joined, policy_gain, threshold_gain
from tables import percent, replace_table

from es.policy.file import write_policy
from es.ship.policies import PRETRAINED, load_policy

SETTINGS = """
Training.parts = False
WarmStart.modules_per_round = 300
Training.validation_modules = 300
"""
GROUPS = {
    "x86-64, held out": ("host", projects.named("held_out")),
    "x86-64, validation": ("host", projects.named("validation")),
    "AArch64": ("aarch64", ["yaml-cpp", "jsoncpp", "muparser", "box2d"]),
    "Cortex-M4": ("cortex-m4", ["jsoncpp", "tinyobjloader", "box2d", "tinyxml2"]),
    "x86-64, libc++": ("libc++", ["jsoncpp", "muparser"]),
}


def train() -> None:
    out = projects.ROOT / "pretrained"
    shutil.rmtree(out, ignore_errors=True)
    corpora = [*map(projects.corpus, projects.named("train") + projects.named("pretrain"))]
    command = ["es_trainer", f"--train_corpora={joined(corpora)}", f"--output_path={out}"]
    subprocess.run([*command, f"--gin_bindings={SETTINGS}", "--max_compiles=6200"], check=True)
    policy = load_policy(out)
    scope = replace(policy.trained_on, cxx_only=True, library_only=True)
    write_policy(replace(policy, trained_on=scope), PRETRAINED)


def measure() -> None:
    rows = [["Project", "Group", "`-Oz` bytes", "Best threshold", "Pretrained"]]
    for group, (target, names) in GROUPS.items():
        corpora = [projects.corpus(name, target) for name in names]
        cxx = []
        for name, row in zip(names, evaluate("pretrained", corpora, thresholds=True), strict=True):
            gains = [threshold_gain(row), policy_gain(row)]
            in_c = projects.PROJECTS[name]["sources"][0].endswith(".c")
            cxx += [] if in_c else [gains]
            label = f"{name} (C)" if in_c else name
            rows.append([label, group, f"{row['baseline_bytes']:,}", *map(percent, gains)])
        means = [f"**{percent(fmean(column))}**" for column in zip(*cxx, strict=True)]
        rows.append(["**mean of C++**", group, "", *means])
    replace_table("pretrained", rows)


if __name__ == "__main__":
    if "--train" in sys.argv:
        train()
    measure()
