"""What es_cc or ship/cc adds to a command, in CPU time of the whole process tree.

python benchmarks/launcher.py [--clang clang++] [--repeats 5]
python benchmarks/launcher.py --builds logger sheet regex    # what ship/ adds to whole builds
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import c_programs

from es.compilers.clang.answers import AnswerLog, feature_rows, network_answerer
from es.compilers.clang.channel import INLINER, Channel
from es.policy.file import write_policy
from es.policy.initial import RULE_ONLY, initial_network
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.processes.limited import LimitedProcess

ES_CC = str(Path(sys.executable).with_name("es_cc"))
DEMOS = Path(__file__).resolve().parents[1] / "demo"
SOURCE = DEMOS / "sheet/src/parser.cpp"
DECISIONS = 1000
OPTIONS = {"inline-threshold": "15", "disable-lsr": "1", "disable-machine-licm": "1"}


def cpu_seconds(command: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_policies(clang: str, folder: Path) -> None:
    """Both decide as -Oz does, so that the compiler has the same work to do."""
    recorder = AnswerLog(network_answerer(RULE_ONLY))
    command = [clang, "-std=c++17", "-Oz", "-c", str(SOURCE), *INLINER.flags("channel")]
    with (
        Channel(folder / "channel") as channel,
        LimitedProcess(command, folder, 60, channel.hang_up),
    ):
        channel.serve(recorder)
    seen = recorder.observations
    network = initial_network(seen.feature_names, feature_rows(seen), (64, 64), seed=0)
    write_policy(Policy(network), folder / "network.json")
    absent = {FunctionKey(f"elsewhere{number}"): True for number in range(DECISIONS)}
    write_policy(Policy(decisions=Decisions(absent)), folder / "callees.json")


def write_options(clang: str, folder: Path) -> None:
    """A policy of options alone, and its ship/."""
    entry = {"directory": str(folder), "file": "empty.cpp", "command": f"{clang} -Oz -c empty.cpp"}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    write_policy(Policy(options=OPTIONS), folder / "options.json")
    exporting = ["--policy=options.json", "--corpus=corpus", "--format=ship", "--output_path=ship"]
    for name, flags in (
        ("es_corpus", ["--compile_commands=.", "--output_path=corpus"]),
        ("es_export", exporting),
    ):
        cpu_seconds([str(Path(ES_CC).with_name(name)), *flags], folder)


def print_builds(names: list[str], repeats: int) -> None:
    """Each build runs in turn without and with a ship/ that holds a short search's result."""
    print("| Build | Plain, CPU | Added, CPU | Plain, wall | Added, wall |\n|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name)
            if (DEMOS / name).is_dir():
                shutil.copytree(DEMOS / name, folder)
                build, shipped = "make -sB", "make -sB -f Makefile -f small/ship/ship.mk"
            else:
                c_programs.lay_out(name, folder)
                build, shipped = "sh build.sh", 'CLANG="$PWD/small/ship/cc clang" sh build.sh'
            search = ["--max_builds=1", "--output_path=small", "--", *build.split()]
            cpu_seconds([str(Path(ES_CC).with_name("es_shrink")), *search], folder)
            times = [[timed(text, folder) for text in (build, shipped)] for _ in range(repeats)]
            cells = []
            for clock in (0, 1):
                plain = statistics.median(pair[0][clock] for pair in times)
                share = statistics.median(pair[1][clock] / pair[0][clock] - 1 for pair in times)
                cells += [f"{plain:.2f} s", f"{share:.1%}"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def timed(text: str, folder: Path) -> tuple[float, float]:
    """The CPU seconds and the seconds on the wall clock that a shell command takes."""
    started = time.monotonic()
    return cpu_seconds(["sh", "-c", text], folder), time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", default="clang++")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--builds", nargs="+", help="Demos, or programs of c_programs.py.")
    options = parser.parse_args()
    if options.builds:
        print_builds(options.builds, options.repeats)
        return
    empty, real = ["-Oz", "-c", "empty.cpp"], ["-std=c++17", "-Oz", "-c", str(SOURCE)]
    cases = [
        ("`--version`, passed through", "network.json", ["--version"]),
        (f"An empty file, {DECISIONS:,} decisions by callee", "callees.json", empty),
        ("An empty file, a network", "network.json", empty),
        ("An empty file, options", "options.json", empty),
        ("An empty file, options, through `ship/cc`", None, empty),
        (f"`{SOURCE.name}` of the demo, {DECISIONS:,} decisions by callee", "callees.json", real),
        (f"`{SOURCE.name}` of the demo, a network", "network.json", real),
    ]
    print("| Command | Plain clang | Added by the launcher |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "empty.cpp").touch()
        write_policies(options.clang, folder)
        write_options(options.clang, folder)
        for label, policy, arguments in cases:
            plain = [options.clang, *arguments]
            launcher = [ES_CC, "--policy", policy] if policy else ["ship/cc"]
            pair = (plain, [*launcher, *plain])
            times = [[cpu_seconds(c, folder) for c in pair] for _ in range(options.repeats)]
            base = statistics.median(alone for alone, _ in times)
            added = statistics.median(launched - alone for alone, launched in times)
            print(f"| {label} | {1000 * base:.0f} ms | {1000 * added:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
