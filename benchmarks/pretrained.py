"""The pretrained policy on projects that it never saw, beside the best plain threshold.

python benchmarks/pretrained.py [--train]

--train first makes es/deploy/pretrained.json anew, in about 35 CPU minutes.
"""

import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import projects
from learning import evaluate, joined, policy_gain, threshold_gain
from tables import percent, replace_table

from es.deploy.policies import PRETRAINED, load_policy
from es.policy.file import write_policy

SETTINGS = """
WarmStart.rounds = 9
WarmStart.modules_per_round = 400
WarmStart.probes_per_round = 1
WarmStart.caution = 1.5
BlackboxLearnerConfig.total_steps = 1
"""
ALSO_TRAINED_FOR = {"libc++": ["leveldb", "re2"], "cortex-m4": ["ninja"]}
HELD_OUT = {
    "host": projects.named("held_out"),
    "aarch64": ["yaml-cpp", "jsoncpp", "muparser", "box2d"],
    "cortex-m4": ["jsoncpp", "tinyobjloader", "box2d", "tinyxml2"],
    "libc++": ["jsoncpp", "muparser"],
}


def train() -> None:
    out = projects.ROOT / "pretrained"
    corpora = [*map(projects.corpus, projects.named("train") + projects.named("pretrain"))]
    corpora += [projects.corpus(n, t) for t, names in ALSO_TRAINED_FOR.items() for n in names]
    judges = [*map(projects.corpus, projects.named("validation"))]
    command = ["es_trainer", f"--train_corpora={joined(corpora)}", f"--output_path={out}"]
    command += [f"--eval_corpora={joined(judges)}", f"--gin_bindings={SETTINGS}"]
    subprocess.run([*command, "--max_compiles=9000"], check=True)
    policy = load_policy(out)
    scope = replace(policy.trained_on, cxx_only=True, library_only=True)
    write_policy(replace(policy, trained_on=scope), PRETRAINED)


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
        means = [f"**{percent(fmean(column))}**" for column in zip(*cxx, strict=True)]
        rows.append(["**mean of C++**", target, "", *means])
    replace_table("pretrained", rows)


if __name__ == "__main__":
    if "--train" in sys.argv:
        train()
    measure()
