"""What es_shrink saves with both levers, beside gcc, and what that costs in run time.

python benchmarks/levers.py [--max_builds 150] [--no_lto] [--gcc] [--max_options N] [PROGRAM ...]
python benchmarks/levers.py --tables

The programs are those of c_programs.py by default, or the C++ programs ninja and lziprecover. The
baseline is clang -Oz with --gc-sections and --icf=all, or gcc -Os with --gc-sections. There is no
--allow and no plugin. Each result is built again from source with ship/, must have the reported
bytes, and must run as the baseline does.
"""

import argparse
import gzip
import itertools
import json
import os
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import c_programs
import projects
from option_builds import file_size
from tables import percent, replace_table

from es.binaries.elf import SHF_EXECINSTR, Elf
from es.safety.execution import Checker
from es.safety.running import effort_for
from es.safety.violation import LIFTABLE_RULES

WORK = projects.ROOT.absolute() / "levers"
ARTIFACT = "program.elf"
# What each C++ program is run on. The output must not depend on the build.
CXX_RUNS = {
    "ninja": 'cp program.elf ninja && "$PYTHON" misc/output_test.py 2>&1 | tail -n 1 | grep -x OK',
    "lziprecover": "./program.elf -cd testsuite/test.txt.lz | cmp - testsuite/test.txt"
    " && ./program.elf -l testsuite/test.txt.lz",
}
_OTHER_SOURCES = {"lziprecover": ["lunzcrash.cc"]}  # Its corpus does without this one.
_CXX_BUILD = """set -e
CC="clang++ -Oz" LINK="-fuse-ld=lld -Wl,--icf=all" LTO=${{LTO--flto}}
if [ -n "$GCC" ]; then CC="g++ -Os" LINK=; fi
{compiles}
$CC $LTO $LINK -Wl,--gc-sections *.o -lpthread -o program.elf
"""
_FULL_BUILDS = 150
_TIMED_ROUNDS = "300"
_MODES = {
    "lto": "clang, full LTO",
    "plain": "clang, no LTO",
    "gcc_lto": "gcc, `-flto`",
    "gcc_plain": "gcc, no LTO",
}


def lay_out(name: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if name not in CXX_RUNS:
        c_programs.lay_out(name, folder)
        return
    shutil.copytree(projects.tree(name), folder)
    entries = projects.commands(name)
    flags = [word for word in entries[0]["arguments"][1:-1] if word != "-Oz"]
    sources = [*(entry["file"] for entry in entries), *_OTHER_SOURCES.get(name, ())]
    compiles = [f"$CC $LTO {shlex.join([*flags, source])}" for source in sources]
    (folder / "build.sh").write_text(_CXX_BUILD.format(compiles="\n".join(compiles)))
    (folder / "run.sh").write_text(f"PYTHON={sys.executable}\n{CXX_RUNS[name]}\n")


def shell(folder: Path, *words: str, **variables: str) -> bytes:
    environment = {**os.environ, "CLANG": "clang", "ES_INLINER_PLUGIN": "0", **variables}
    return subprocess.check_output(words, cwd=folder, env=environment)


def figures(folder: Path, timed: bool) -> dict:
    """The bytes, the gzipped bytes and the output of the program that the folder holds now."""
    subprocess.run(["llvm-strip", ARTIFACT, "-o", "stripped"], cwd=folder, check=True)
    found = {
        "bytes": file_size(folder / ARTIFACT),
        "gzipped": len(gzip.compress((folder / "stripped").read_bytes())),
        "output": shell(folder, "sh", "run.sh").decode(),
    }
    if timed:
        found["seconds"] = min(cpu_seconds(folder, "sh", "run.sh", _TIMED_ROUNDS) for _ in range(3))
    return found


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def cpu_seconds(folder: Path, *words: str) -> float:
    before = children_seconds()
    shell(folder, *words)
    return children_seconds() - before


def check_seconds(plain: bytes, tuned: bytes, builds: int) -> float:
    """Repeats the work of the check by running in a search of so many builds."""
    code_bytes = sum(each.size for each in Elf(plain).sections if each.flags & SHF_EXECINSTR)
    start, checker = time.process_time(), Checker(plain)
    checker.find_inputs(effort=effort_for(builds, code_bytes))
    checker.compare(tuned)
    return time.process_time() - start


def measure(
    name: str, builds: int, lto: bool, gcc: bool, workers: int, max_options: int | None = None
) -> dict:
    kind = f"{'gcc_' * gcc}{'lto' if lto else 'plain'}{'_short' * bool(max_options)}"
    folder = WORK / f"{name}-{builds}-{kind}"
    mode = {"LTO": "-flto" * lto, "GCC": "1" * gcc}
    lay_out(name, folder)
    flags = f"--artifact {ARTIFACT} --output_path small --max_builds {builds} --json".split()
    flags += [f"--max_options={max_options}"] * bool(max_options)
    command = ["es_shrink", *flags, f"--num_workers={workers}", "--", "sh", "build.sh"]
    before = children_seconds()
    verdict = json.loads(shell(folder, *command, **mode))
    seconds, timed = children_seconds() - before, builds >= _FULL_BUILDS and lto and not gcc
    timed = timed and name not in CXX_RUNS
    result = {"verdict": verdict, "seconds": seconds, "plain": figures(folder, timed)}
    if builds >= _FULL_BUILDS:
        images = (each.read_bytes() for each in (folder / ARTIFACT, folder / "small" / ARTIFACT))
        result["check_seconds"] = check_seconds(*images, builds)
    path = f"{folder}/small/ship/bin{os.pathsep}{os.environ['PATH']}"
    shell(folder, "sh", "build.sh", PATH=path, **mode)
    result["ours"] = figures(folder, timed)
    measured = [result[each]["bytes"] for each in ("plain", "ours")]
    if measured != [verdict["baseline_bytes"], verdict["policy_bytes"]]:
        raise SystemExit(f"{name}: the builds have {measured} bytes, unlike the verdict.")
    if result["ours"]["output"] != result["plain"]["output"]:
        raise SystemExit(f"{name}: the result prints {result['ours']['output']!r}.")
    if timed:
        shell(folder, "sh", "build.sh", **mode | {"GCC": "1"})
        result["gcc"] = figures(folder, timed)
    folder.with_suffix(".json").write_text(json.dumps(result))
    return result


def gain(result: dict, who: str = "ours", key: str = "bytes") -> float:
    return 1 - result[who][key] / result["plain"][key]


def stored(name: str, builds: int | str, mode: str) -> dict | None:
    path = next(WORK.glob(f"{name}-{builds}-{mode}.json"), None)
    return path and json.loads(path.read_text())


def of_all(builds: int, mode: str) -> dict[str, dict]:
    """The results of the eight C programs. It is empty unless all of them were measured."""
    results = {name: stored(name, builds, mode) for name in c_programs.runnable()}
    return results if all(results.values()) else {}


def write_gains(marker: str, modes: dict[str, str]) -> None:
    """For each mode, a column of baselines and one of gains for each budget that was run."""
    names, held_out = c_programs.runnable(), c_programs.runnable("held_out")
    labels = [
        f"{n}, {c_programs.PROGRAMS[n]['target']}" + ", held out" * (n in held_out) for n in names
    ]
    columns = [["Program", *labels, "**Mean**", "**Mean, held out**"]]
    for mode, title in modes.items():
        runs = {builds: found for builds in (20, 60, 150) if (found := of_all(builds, mode))}
        for position, (builds, results) in enumerate(runs.items()):
            baselines = [f"{results[name]['plain']['bytes']:,}" for name in names]
            columns += [[f"Baseline, {title}", *baselines, "", ""]] * (position == 0)
            gains = [gain(results[name]) for name in names]
            means = [statistics.mean(gain(results[n]) for n in each) for each in (names, held_out)]
            columns.append([f"{builds} builds", *map(percent, gains + means)])
    if len(columns) > 1:
        replace_table(marker, [list(row) for row in zip(*columns, strict=True)])


def write_short_lists() -> None:
    rows = [["Program", "Gain", "Options", "Measured", "With the limit", "Share kept", "Measured"]]
    free = of_all(60, "lto")
    for name, short in of_all(60, "lto_short").items() if free else ():
        counts = [
            [len(each["verdict"].get(key, ())) for key in ("options", "unmeasured_options")]
            for each in (free[name], short)
        ]
        (measured, unmeasured), (listed, missing) = counts
        usual = [percent(gain(free[name])), str(measured + unmeasured), str(measured)]
        kept = f"{gain(short) / gain(free[name]):.0%}"
        rows.append([name, *usual, percent(gain(short)), kept, f"{listed} of {listed + missing}"])
    if len(rows) > 1:
        replace_table("levers, short lists", rows)


def write_costs() -> None:
    costs = [["Program", "gcc", "Gzipped", "Ours", "gcc", "Run time, ours", "Run time, gcc"]]
    rules = [["Program", *(f"`{rule}`" for rule in LIFTABLE_RULES)]]
    for name, result in of_all(150, "lto").items():
        sizes = [percent(gain(result, "gcc")), f"{result['plain']['gzipped']:,}"]
        zipped = [percent(gain(result, who, "gzipped")) for who in ("ours", "gcc")]
        times = [f"{1 - gain(result, who, 'seconds'):.2f}×" for who in ("ours", "gcc")]
        costs.append([name, *sizes, *zipped, *times])
        offers = {
            each["allow"]: each["saved_bytes"] for each in result["verdict"].get("offers", ())
        }
        rules.append([name, *(str(offers.get(rule, "")) for rule in LIFTABLE_RULES)])
    if len(costs) > 1:
        replace_table("levers, costs", costs)
        replace_table("levers, rules", rules)


def write_cxx_table() -> None:
    rows = [["Program", "Builds", "Baseline", "Gain"]]
    for name, (mode, title) in itertools.product(CXX_RUNS, _MODES.items()):
        if result := stored(name, "*", mode):
            figures = [f"{result['plain']['bytes']:,}", percent(gain(result))]
            rows.append([f"{name}, {title}", str(result["verdict"]["builds"]), *figures])
    replace_table("levers, C++", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM")
    parser.add_argument("--max_builds", type=int, default=150)
    parser.add_argument("--no_lto", action="store_true")
    parser.add_argument("--gcc", action="store_true")
    parser.add_argument("--max_options", type=int)
    parser.add_argument("--num_workers", type=int, default=1)
    parser.add_argument("--tables", action="store_true", help="Write up the results on disk.")
    options = parser.parse_args()
    if options.tables:
        write_gains("levers, C", {"lto": "full LTO", "plain": "no LTO"})
        write_gains("levers, gcc", {"gcc_plain": "no LTO", "gcc_lto": "`-flto`"})
        write_costs()
        write_short_lists()
        write_cxx_table()
        return
    for name in options.names or c_programs.runnable():
        settings = (not options.no_lto, options.gcc, options.num_workers, options.max_options)
        result = measure(name, options.max_builds, *settings)
        check = f"check {result.get('check_seconds', 0):.0f} s"
        seconds, levers = f"{result['seconds']:.0f} s", result["verdict"].get("levers")
        print(name, percent(gain(result)), seconds, check, levers, flush=True)


if __name__ == "__main__":
    main()
