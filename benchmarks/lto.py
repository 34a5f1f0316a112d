"""Real executables without LTO, with ThinLTO and with full LTO: their sizes, and their tests.

For each mode it trains a policy on ninja, measures it beside -Oz and the best threshold, builds
ninja and lua from source with the exported plugin, and runs their tests. It resumes.

python benchmarks/lto.py [--compiles 1200] [--jobs N] [--modes none,thin,full]
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import projects

from es.compiler.sizes import text_bytes

MODES = {"none": (), "thin": ("-flto=thin",), "full": ("-flto",)}
DRIVERS = {"ninja": ["clang++"], "lua": ["clang", "-lm", "-ldl"]}
LINK_FLAGS = ["-fuse-ld=lld", "-Wl,--gc-sections"]
WORK = projects.ROOT.absolute() / "lto"


def es(command, *arguments):
    return subprocess.run(
        [command, *map(str, arguments)], check=True, stdout=subprocess.PIPE
    ).stdout


def link_command(name):
    return "--link_command=" + " ".join([*DRIVERS[name], *LINK_FLAGS, "{objects} -o {output}"])


def corpus(name, mode):
    folder = WORK / mode / name / "corpus"
    if not (folder / "corpus_description.json").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        database = folder.with_name("compile_commands.json")
        database.write_text(json.dumps(projects.commands(name, flags=MODES[mode])))
        es("es_corpus", "--compile_commands", database, "--output_path", folder)
    return folder


def compile_all(entries, flags, folder, jobs):
    def compile_one(entry):
        output = folder / f"{Path(entry['file']).name}.o"
        command = [*entry["arguments"], *flags, "-o", output]
        subprocess.run(command, cwd=entry["directory"], check=True)
        return output

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(jobs) as threads:
        return list(threads.map(compile_one, entries))


def build_and_test(name, mode, plugin, jobs):
    """The bytes of the executable built from source. Raises if a test fails."""
    folder, entries = WORK / mode / name / "build", projects.commands(name, flags=MODES[mode])
    flags = [f"-fpass-plugin={plugin}"]
    link = [*DRIVERS[name], *LINK_FLAGS, f"-Wl,--load-pass-plugin={plugin}"]
    objects = compile_all(entries, flags, folder, jobs)
    subprocess.run([*link, *objects, "-o", folder / name], check=True)
    if name == "lua":
        tests = [[folder / "lua", Path(__file__).with_name("lua_checks.lua").absolute()]]
    else:
        tree, model = projects.tree(name), entries[0]
        skipped = ("includes_normalize_test.cc", "msvc_helper_test.cc")  # For Windows.
        sources = [*sorted(tree.glob("src/*_test.cc")), tree / "src/test.cc"]
        own = [
            {**model, "file": source, "arguments": [*model["arguments"][:-1], source]}
            for source in sources
            if source.name not in skipped
        ]
        library = [each for each in objects if each.name != "ninja.cc.o"]
        parts = [*library, *compile_all(own, flags, folder, jobs)]
        subprocess.run([*link, *parts, "-o", folder / "ninja_test"], check=True)
        tests = [[folder / "ninja_test"], [sys.executable, tree / "misc/output_test.py"]]
    for test in tests:
        with (folder / f"{Path(test[-1]).name}.log").open("w") as log:
            subprocess.run(
                test, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True
            )
    return text_bytes((folder / name).read_bytes())


def measure(name, mode, policy, jobs):
    record = WORK / mode / name / "measured.json"
    plugin = WORK / mode / "plugin"
    es("es_export", "--policy", policy, "--format=plugin", "--output_path", plugin)
    digest = (plugin / "plugin.digest").read_text().strip()
    if record.exists() and (known := json.loads(record.read_text()))["digest"] == digest:
        return known
    options = [f"--corpora={corpus(name, mode)}", link_command(name), f"--num_workers={jobs}"]
    (row,) = json.loads(es("es_eval", "--policy", policy, *options, "--json"))["corpora"]
    assert not row["caveat"], row["caveat"]
    row |= {"digest": digest, "built_bytes": build_and_test(name, mode, plugin / "plugin.so", jobs)}
    record.write_text(json.dumps(row))
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=1200)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--modes", default=",".join(MODES))
    options = parser.parse_args()
    print("| Program | LTO | -Oz | Best threshold | Policy | Built from source, tests passed |")
    for mode in options.modes.split(","):
        run = WORK / mode / "run"
        training = [f"--train_corpora={corpus('ninja', mode)}", link_command("ninja"), "--seed=0"]
        limits = [f"--max_compiles={options.compiles}", f"--num_workers={options.jobs}"]
        es("es_trainer", *training, *limits, "--output_path", run)
        for name in DRIVERS:
            row = measure(name, mode, run / "policy.json", options.jobs)
            before, best = row["baseline_bytes"], row["best_threshold"]
            sizes = [row["threshold_bytes"][str(best)], row["policy_bytes"]]
            threshold, policy = (f"{size:,} ({1 - size / before:.1%})" for size in sizes)
            cells = [name, mode, f"{before:,}", f"{threshold} at {best}", policy]
            print("|", " | ".join(cells), f"| {row['built_bytes']:,} |", flush=True)


if __name__ == "__main__":
    main()
