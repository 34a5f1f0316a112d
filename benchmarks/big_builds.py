"""es_shrink on a large ThinLTO program and on a small one: its gain, CPU time and memory.

python benchmarks/big_builds.py [--max_builds 12] [PROJECT ...]

The result must have the reported bytes and pass the project's tests. Our own CPU time is that of
es_shrink and its slots, beside LLVM's, from the end of the proof to the end of the search.
"""

import argparse
import contextlib
import json
import resource
import shlex
import subprocess
import time

import psutil
from shrink import OUT, PROJECTS, WORK, Checkout, tree_cpu_seconds, with_empty_cache
from tables import percent, replace_table

NAMES = [name for name, project in PROJECTS.items() if "big_builds" in project]
_SEARCH = (b"and linked it again", b"Building the result from source")


def own_cpu_seconds(process: psutil.Process) -> float:
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:2]) if "python" in each.exe() else 0
    return total


def own_memory(process: psutil.Process) -> int:
    total = 0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += each.memory_info().rss if "python" in each.exe() else 0
    return total


def measure(name: str, max_builds: int) -> dict:
    checkout = Checkout.of(name, "tuned")
    checkout.run("setup")
    project, log = checkout.project, checkout.folder / "shrink.log"
    command = ["es_shrink", f"--artifact={project['artifact']}", f"--output_path={OUT}", "--json"]
    command += [f"--max_builds={max_builds}", "--num_workers=2", "--"]
    command += shlex.split(project["build"])
    marks, peak = [], 0
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with log.open("w") as errors, (checkout.folder / "verdict.json").open("w+") as output:
        process = psutil.Popen(
            command, cwd=checkout.folder, env=with_empty_cache(), stdout=output, stderr=errors
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, own_memory(process))
                if len(marks) < 2 and _SEARCH[len(marks)] in log.read_bytes():
                    marks.append((own_cpu_seconds(process), tree_cpu_seconds(process)))
            time.sleep(0.5)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command, log.read_text())
        output.seek(0)
        verdict = json.load(output)
    whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    sizes = [
        checkout.checked_bytes(),
        checkout.checked_bytes(checkout.folder / verdict["artifact"]),
    ]
    if sizes != [verdict["baseline_bytes"], verdict["policy_bytes"]]:
        raise SystemExit(f"{name}: the files have {sizes} bytes, unlike the verdict.")
    own, everything = (end - start for start, end in zip(*marks, strict=True))
    costs = {"seconds": whole, "own": own, "llvm": everything - own, "peak_bytes": peak}
    return {"verdict": verdict, **costs}


def row(name: str, result: dict) -> list[str]:
    verdict = result["verdict"]
    return [
        name,
        str(verdict["corpora"][0]["modules"]),
        f"{verdict['baseline_bytes']:,}",
        str(verdict["builds"]),
        percent(verdict["gain"]),
        f"{result['seconds'] / 60:.1f}",
        f"{result['own']:.0f} s, {percent(result['own'] / result['llvm'])}",
        f"{result['peak_bytes'] >> 20} MiB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT")
    parser.add_argument("--max_builds", type=int, default=12)
    options = parser.parse_args()
    results = {name: WORK / name / "result.json" for name in NAMES}
    for name in options.names or NAMES:
        result = measure(name, options.max_builds)
        results[name].write_text(json.dumps(result))
        print(row(name, result), flush=True)
    if all(path.exists() for path in results.values()):
        header = ["Program", "Modules", "Baseline", "Builds", "Gain", "CPU minutes"]
        rows = [row(name, json.loads(path.read_text())) for name, path in results.items()]
        replace_table("big builds", [[*header, "Our own CPU time", "Our memory"], *rows])


if __name__ == "__main__":
    main()
