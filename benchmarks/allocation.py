"""What a policy for register allocation saves, alone and on top of es_shrink's other levers.

python benchmarks/learning.py --allocation          # es_trainer, 800 compiles each
python benchmarks/allocation.py [PROGRAM@TARGET ...] # the same for some programs
python benchmarks/allocation.py --lever             # es_shrink --levers allocation

The baseline is -Oz with --gc-sections and --icf=all, without LTO. Each result is built again from
source by es_cc, must have the reported bytes, and must pass the program's own checks.
"""

import argparse
import json
import shutil
from pathlib import Path

import c_programs
import numpy as np
import projects
from levers import ARTIFACT, shell
from option_builds import file_size
from tables import percent, replace_table

from es.compilers.clang.allocation import RECORD_COLUMNS
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import find_toolchain
from es.jobs import Job, Output
from es.policy.allocation import MASK, SLOTS, UNIT, priority_of
from es.policy.arithmetic import BoundNetwork
from es.policy.policy import EVICTION, PRIORITY
from es.ship.policies import load_policy

WORK = projects.ROOT.absolute() / "allocation"
CASES = ["yaml@cortex-m4", "yaml@x86-64", "gif@cortex-m0", "gif@x86-64"]
LEVER_CASES = ["yaml@cortex-m4", "gif@cortex-m0", "json-stream@x86-64"]
PPO_CASES = ["yaml@cortex-m4"]
COMPILES, LEVER_BUILDS, OTHER_BUILDS = 800, 50, 100


def rebuilt(folder: Path, launcher: str = "") -> dict:
    shell(folder, "sh", "build.sh", LTO="", CLANG=f"{launcher} clang".strip())
    return {"bytes": file_size(folder / ARTIFACT), "output": shell(folder, "sh", "run.sh").decode()}


def checked(folder: Path, policy: str, plain: dict, reported: int) -> int:
    ours = rebuilt(folder, f"es_cc --policy {policy}")
    if ours["output"] != plain["output"]:
        raise SystemExit(f"{folder.name}: the result prints {ours['output']!r}.")
    if plain["bytes"] - ours["bytes"] != reported:
        raise SystemExit(f"{folder.name}: {plain['bytes'] - ours['bytes']} saved, not {reported}.")
    return ours["bytes"]


def link_command(folder: Path) -> str:
    """The last line of build.sh, for the corpus's objects. The board's code is one of them."""
    traced = shell(folder, "sh", "-c", "sh -x build.sh 2>&1", LTO="")
    words = traced.decode().splitlines()[-1].removeprefix("+ ").split()[:-2]
    objects = [word for word in words if word.startswith("objects/")]
    place = words.index(objects[0])
    return " ".join([*words[:place], "{objects}", *words[place + len(objects) :], "-o {output}"])


def folder_of(case: str, purpose: str) -> Path:
    return WORK / f"{case.replace('@', '-')}-{purpose}"


def lay_out(case: str, folder: Path) -> None:
    name, target = case.split("@")
    shutil.rmtree(folder, ignore_errors=True)
    c_programs.lay_out(name, folder, target)


def train(case: str, problem: str, by_ppo: bool) -> dict:
    folder = folder_of(case, problem + "-ppo" * by_ppo)
    record = folder.with_suffix(".json")
    if not record.exists():
        lay_out(case, folder)
        plain = rebuilt(folder, "es_cc --record recorded")
        shell(folder, "es_corpus", "--compile_commands=recorded", "--output_path=corpus")
        flags = [f"--problem={problem}", f"--max_compiles={COMPILES}", "--num_workers=1", "--json"]
        flags += ["--train_corpora=corpus", "--output_path=run"]
        flags += ["--gin_files=ppo", "--nosaved_models"] * by_ppo
        verdict = json.loads(
            shell(folder, "es_trainer", *flags, "--link_command", link_command(folder))
        )
        saved = verdict["baseline_bytes"] - verdict["policy_bytes"]
        metrics = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
        learned = min(m["best_bytes"] for m in metrics if m["phase"] != "choices")
        result = {"plain": plain["bytes"], "ours": checked(folder, "run", plain, saved)}
        result["network"] = plain["bytes"] - (verdict["baseline_bytes"] - learned)
        record.write_text(json.dumps(result | {"agreed": export_agreement(folder, problem)}))
    return json.loads(record.read_text())


def export_agreement(folder: Path, problem: str) -> list[int]:
    """Counts up to 2,000 real questions, and those that each runtime answers as the policy did."""
    import tensorflow as tf

    shell(
        folder, "es_export", "--policy=run/last_policy.json", "--format=mlgo", "--output_path=model"
    )
    action = tf.saved_model.load(str(folder / "model")).signatures["action"]
    lite = tf.lite.Interpreter(str(folder / "model/model.tflite")).get_signature_runner()
    specs, counts = action.structured_input_signature[1], np.zeros(3, int)
    for features, answer in list(questions(folder, problem))[:2000]:
        fed = {}
        for name, spec in specs.items():
            values = features[name] / UNIT if spec.dtype.is_floating else features[name]
            fed[name] = np.resize(values, spec.shape).astype(spec.dtype.as_numpy_dtype)
        given = [next(iter(each(**fed).values())) for each in (action, lite)]
        counts += [1, *(np.asarray(each).item() == answer for each in given)]
    return counts.tolist()


def questions(folder: Path, problem: str):
    """Each question's features by name, with the answer that the compiler got."""
    toolchain, policy = find_toolchain(), load_policy(folder / "run/last_policy.json")
    for module in Corpus(folder / "corpus", toolchain).modules:
        job = Job(module.bitcode, module.flags, policy, Output.OBSERVATIONS, problem=problem)
        seen = execute(job, toolchain).observations
        names, rows = seen.feature_names, feature_rows(seen)
        for number in np.unique(rows[:, 1]):
            own = rows[rows[:, 1] == number]
            record = dict(zip(RECORD_COLUMNS, own.T, strict=False))
            if problem == PRIORITY:
                score = BoundNetwork(policy.allocators[problem].network, names).scores(own)
                yield dict(zip(names, own.T, strict=True)), priority_of(score).item()
                continue
            table = np.zeros((SLOTS, len(names)), np.int64)
            table[record["slot"]] = own
            features = dict(zip(names, table.T, strict=True))
            features["progress"] = features["progress"][features[MASK] != 0]
            yield features, record["slot"][record["chosen"] != 0].item()


def lever(case: str) -> dict:
    folder = folder_of(case, "lever")
    record = folder.with_suffix(".json")
    if not record.exists():
        lay_out(case, folder)
        plain, sizes = rebuilt(folder), []
        first = ["--output_path=first", f"--max_builds={OTHER_BUILDS}"]
        second = ["--output_path=second", f"--max_builds={LEVER_BUILDS}", "--levers=allocation"]
        for flags in (first, [*second, "--policy=first/policy.json"]):
            command = ["es_shrink", f"--artifact={ARTIFACT}", "--num_workers=1", "--json", *flags]
            verdict = json.loads(shell(folder, *command, "--", "sh", "build.sh", LTO=""))
            sizes.append(verdict["policy_bytes"])
        checked(folder, "second/policy.json", plain, plain["bytes"] - sizes[1])
        record.write_text(json.dumps([plain["bytes"], *sizes]))
    return json.loads(record.read_text())


def write_table(cases: list[str] = CASES) -> None:
    rows = [["Program", "Problem", "Baseline", "Network alone", "With choices by name"]]
    rows[0].append("Questions; alike in TensorFlow; in TFLite")
    for case in cases:
        runs = [(PRIORITY, False), (EVICTION, False), *[(EVICTION, True)] * (case in PPO_CASES)]
        for problem, by_ppo in runs:
            result, label = train(case, problem, by_ppo), problem + ", by PPO" * by_ppo
            gains = [percent(1 - result[key] / result["plain"]) for key in ("network", "ours")]
            agreed = "; ".join(f"{count:,}" for count in result["agreed"])
            rows.append([case.replace("@", ", "), label, f"{result['plain']:,}", *gains, agreed])
    replace_table("allocation", rows)


def write_lever_table(cases: list[str]) -> None:
    rows = [
        ["Program", "Baseline", "After inlining and options", "After allocation", "Saved by it"]
    ]
    for case in cases:
        sizes = lever(case)
        rows.append([case.replace("@", ", "), *(f"{size:,}" for size in sizes)])
        rows[-1].append(percent(1 - sizes[2] / sizes[1]))
    replace_table("allocation, lever", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", metavar="PROGRAM@TARGET")
    parser.add_argument("--lever", action="store_true")
    options = parser.parse_args()
    if options.lever:
        write_lever_table(options.cases or LEVER_CASES)
    else:
        write_table(options.cases or CASES)
