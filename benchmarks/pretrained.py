"""The pretrained policy on projects that it never saw, beside the best plain threshold.

python benchmarks/pretrained.py [--train]

--train first makes es/deploy/pretrained.json anew, in about 20 CPU minutes.
"""

import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import projects
from learning import evaluate, policy_gain, threshold_gain
from tables import percent, replace_table

from es.deploy.policies import PRETRAINED, load_policy
from es.policy.file import write_policy

SETTINGS = """
WarmStart.modules_per_round = 300
Training.validation_modules = 300
"""
HELD_OUT = {
    "host": projects.named("held_out"),
    "aarch64": ["yaml-cpp", "jsoncpp"],
    "cortex-m4": ["box2d"],
}


def train() -> None:
    out = projects.ROOT / "pretrained"
    shutil.rmtree(out, ignore_errors=True)
    corpora = [
        projects.corpus(name) for role in ("train", "pretrain") for name in projects.named(role)
    ]
    command = ["es_trainer", f"--train_corpora={','.join(map(str, corpora))}"]
    command += [f"--output_path={out}", f"--gin_bindings={SETTINGS}", "--max_compiles=6200"]
    subprocess.run(command, check=True)
    policy = load_policy(out)
    write_policy(replace(policy, trained_on=replace(policy.trained_on, cxx_only=True)), PRETRAINED)


def measure() -> None:
    rows = [["Project", "Target", "`-Oz` bytes", "Best threshold", "Pretrained"]]
    for target, names in HELD_OUT.items():
        corpora = [projects.corpus(name, target) for name in names]
        cxx = []
        for name, row in zip(names, evaluate("pretrained", corpora, thresholds=True), strict=True):
            gains = [threshold_gain(row), policy_gain(row)]
            in_c = projects.PROJECTS[name]["sources"][0].endswith(".c")
            cxx += [] if in_c else [gains]
            label = f"{name} (C)" if in_c else name
            rows.append([label, target, f"{row['baseline_bytes']:,}", *map(percent, gains)])
        if len(cxx) > 1:
            means = [f"**{percent(fmean(column))}**" for column in zip(*cxx, strict=True)]
            rows.append(["**mean of C++**", target, "", *means])
    replace_table("pretrained", rows)


if __name__ == "__main__":
    if "--train" in sys.argv:
        train()
    measure()
