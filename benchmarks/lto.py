"""Real executables without LTO, with ThinLTO and with full LTO: their sizes, and their tests.

For each mode it trains a policy on ninja, measures it beside -Oz and the best threshold, builds
ninja and lua from source with the exported plugin, and runs their tests. Training resumes.

python benchmarks/lto.py [--compiles 500] [--jobs N] [--modes none thin full] [--unit_tests]
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import projects

from es.binaries.image_size import image_bytes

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


def build_and_test(name, mode, plugin, options):
    """The bytes of the executable built from source. Raises if a test fails."""
    folder, entries = WORK / mode / name / "build", projects.commands(name, flags=MODES[mode])
    flags = [f"-fpass-plugin={plugin}"]
    link = [*DRIVERS[name], *LINK_FLAGS, f"-Wl,--load-pass-plugin={plugin}"]
    objects = compile_all(entries, flags, folder, options.jobs)
    subprocess.run([*link, *objects, "-o", folder / name], check=True)
    if name == "lua":
        tests = [[folder / "lua", Path(__file__).with_name("lua_checks.lua").absolute()]]
    else:
        tests = [[sys.executable, projects.tree(name) / "misc/output_test.py"]]
    if name == "ninja" and options.unit_tests:
        library = [each for each in objects if each.name != "ninja.cc.o"]
        own = compile_all(unit_test_entries(entries[0]), flags, folder, options.jobs)
        subprocess.run([*link, *library, *own, "-o", folder / "ninja_test"], check=True)
        tests.append([folder / "ninja_test"])
    for test in tests:
        with (folder / f"{Path(test[-1]).name}.log").open("w") as log:
            subprocess.run(
                test, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True
            )
    return image_bytes((folder / name).read_bytes())


def unit_test_entries(model):
    for_windows = ("includes_normalize_test.cc", "msvc_helper_test.cc")
    return [
        {**model, "file": source, "arguments": [*model["arguments"][:-1], source]}
        for source in sorted(projects.tree("ninja").glob("src/*test.cc"))
        if source.name not in for_windows and not source.name.endswith("perftest.cc")
    ]


def print_sizes(mode, options):
    run, ninja = WORK / mode / "run", corpus("ninja", mode)
    shared = [link_command("ninja"), f"--num_workers={options.jobs}"]
    budget = ["--seed=0", f"--max_compiles={options.compiles}"]
    es("es_trainer", "--train_corpora", ninja, *budget, *shared, "--output_path", run)
    verdict = json.loads(es("es_eval", "--policy", run, "--corpora", ninja, *shared, "--json"))
    (row,) = verdict["corpora"]
    assert not row["caveat"], row["caveat"]
    before, sizes = row["baseline_bytes"], [verdict["threshold_bytes"], row["policy_bytes"]]
    threshold, policy = (f"{size:,} ({1 - size / before:.1%})" for size in sizes)
    print(
        f"| {mode} | {before:,} | {threshold} at {row['best_threshold']} | {policy} |", flush=True
    )


def print_builds(mode, options):
    folder = WORK / mode
    es("es_export", "--policy", folder / "run", "--format=plugin", "--output_path", folder)
    for name in DRIVERS:
        size = build_and_test(name, mode, folder / "plugin.so", options)
        print(f"{name}, LTO {mode}: {size:,} bytes from source; its tests pass", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--only", choices=["sizes", "builds"], help="builds need an earlier run")
    parser.add_argument("--unit_tests", action="store_true", help="build and run ninja_test too")
    options = parser.parse_args()
    if options.only != "builds":
        print("| LTO | -Oz | Best threshold | Policy |")
        for mode in options.modes:
            print_sizes(mode, options)
    if options.only != "sizes":
        for mode in options.modes:
            print_builds(mode, options)


if __name__ == "__main__":
    main()
