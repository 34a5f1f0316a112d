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
# The policy leaves C alone.
HELD_OUT = ("libconfig", "clipper", "minisat", "jsonnet", "flatbuffers", "soundtouch", "fmt")
VALIDATION = ("yaml-cpp", "jsoncpp", "tinyobjloader")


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
    for group, names in {"held out": HELD_OUT, "validation": VALIDATION}.items():
        measured = evaluate("pretrained", [*map(projects.corpus, names)], thresholds=True)
        gains = [(threshold_gain(row), policy_gain(row)) for row in measured]
        for name, row, own in zip(names, measured, gains, strict=True):
            rows.append([name, group, f"{row['baseline_bytes']:,}", *map(percent, own)])
            if row["violation"]:
                print(f"{name} breaks a rule: {row['violation']}")
        means = [f"**{percent(fmean(column))}**" for column in zip(*gains, strict=True)]
        rows.append(["**mean**", group, "", *means])
    replace_table("pretrained", rows)


if __name__ == "__main__":
    if "--train" in sys.argv:
        train()
    measure()
