"""es_shrink on real projects with their own build files: what it costs, and whether its bytes ship.

python benchmarks/shrink.py [--max_builds 6] [PROJECT ...]

Each result is built again in another folder, once through es_cc and once with ship/. The script
fails unless both, and the artifact that es_shrink leaves, have the reported bytes and pass the
project's check. Sizes come from llvm-size. It needs autoconf, automake, libtool, cmake,
meson, qemu-system-arm, gcc-arm-none-eabi and libnewlib-dev.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import projects
import psutil
from tables import percent, replace_table

PROJECTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
WORK = projects.ROOT.absolute() / "shrink"
OUT = "small"


@dataclass(frozen=True)
class Checkout:
    """A fresh copy of a project's sources."""

    project: dict[str, str]
    folder: Path

    @classmethod
    def of(cls, name: str, label: str) -> "Checkout":
        """Labels are of one length, since a path in an assertion's message counts as bytes."""
        project, root = PROJECTS[name], WORK / name / label
        for stale in (root, root.with_suffix(".saved")):
            shutil.rmtree(stale, ignore_errors=True)
        shutil.copytree(_sources(name), root, symlinks=True)
        return cls(project, root / project.get("folder", ""))

    def run(self, step: str, *arguments: Path, launcher: str = "", line: str = "") -> None:
        variables = {"LAUNCHER": launcher, "LINE": line, "SETUP": self.project["setup"]}
        variables["BENCHMARKS"] = str(Path(__file__).parent.absolute())
        command = ["sh", "-ec", self.project[step], "sh", *map(str, arguments)]
        with (self.folder / f"{step}.log").open("w") as log:
            environment = os.environ | variables
            subprocess.run(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, check=True
            )

    @contextmanager
    def restored(self) -> Iterator[None]:
        saved = shutil.copytree(self.folder, self.folder.with_suffix(".saved"), symlinks=True)
        yield
        shutil.rmtree(self.folder)
        saved.rename(self.folder)

    def checked_bytes(self, file: Path | None = None) -> int:
        file = file or self.folder / self.project["artifact"]
        self.run("check", file)
        elf = self.folder / self.project["elf"] if "elf" in self.project else file
        text, data = (
            subprocess.check_output(["llvm-size", elf], text=True).splitlines()[1].split()[:2]
        )
        return int(text) + int(data)


def measure(name: str, max_builds: int) -> dict:
    tuned = Checkout.of(name, "tuned")
    tuned.run("setup")
    with tuned.restored():
        started = tree_cpu_seconds(psutil.Process())
        tuned.run("build")
        build_seconds = tree_cpu_seconds(psutil.Process()) - started
        baseline = tuned.checked_bytes()
    verdict, seconds = shrink(tuned, max_builds)
    sizes = {"artifact": tuned.checked_bytes(tuned.folder / verdict["artifact"])}
    if not baseline == verdict["baseline_bytes"] == tuned.checked_bytes():
        raise SystemExit(f"{name}: the baseline is {verdict['baseline_bytes']}, not {baseline}.")
    for label in ("es_cc", "ships"):
        again = Checkout.of(name, label)
        shutil.copytree(tuned.folder / OUT / "ship", again.folder / OUT / "ship")
        policy = shutil.copy(tuned.folder / OUT / "policy.json", again.folder / OUT)
        if label == "es_cc":
            again.run("setup", launcher=f"es_cc --policy={policy}")
        else:
            again.run("adopt", line=" ".join(verdict["ship_lines"]))
        again.run("build")
        sizes[label] = again.checked_bytes()
    if set(sizes.values()) != {verdict["policy_bytes"]}:
        raise SystemExit(f"{name}: es_shrink reported {verdict['policy_bytes']}, but: {sizes}.")
    return {
        "modules": verdict["corpora"][0]["modules"],
        "baseline_bytes": baseline,
        "policy_bytes": verdict["policy_bytes"],
        "build_seconds": build_seconds,
        **seconds,
    }


def shrink(checkout: Checkout, max_builds: int) -> tuple[dict, dict[str, float]]:
    """The verdict, and the CPU seconds until the proof and until the first smaller result."""
    project, seconds = checkout.project, {}
    flags = f"--output_path {OUT} --max_builds {max_builds} --num_workers 1 --json".split()
    command = [
        "es_shrink",
        "--artifact",
        project["artifact"],
        *flags,
        "--",
        *shlex.split(project["build"]),
    ]
    log, verdict = checkout.folder / "shrink.log", checkout.folder / "verdict.json"
    events = {
        "proof_seconds": lambda: b"and linked it again" in log.read_bytes(),
        "result_seconds": lambda: _has_smaller_result(checkout.folder / OUT / "metrics.jsonl"),
    }
    with log.open("w") as errors, verdict.open("w") as output:
        process = psutil.Popen(
            command, cwd=checkout.folder, env=with_empty_cache(), stdout=output, stderr=errors
        )
        while process.poll() is None:
            for event, has_happened in events.items():
                if event not in seconds and has_happened():
                    seconds[event] = tree_cpu_seconds(process)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(log.read_text()[-3000:])
    return json.loads(verdict.read_text()), seconds


def with_empty_cache() -> dict[str, str]:
    """An environment in which no job is known. The plugin's build and the like are kept."""
    cache = WORK / "cache"
    for found in ("results", "inputs"):
        shutil.rmtree(cache / found, ignore_errors=True)
    return os.environ | {"ES_INLINER_CACHE": str(cache)}


def _has_smaller_result(metrics: Path) -> bool:
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return any(row["best_bytes"] < row["baseline_bytes"] for row in map(json.loads, lines))


def tree_cpu_seconds(process: psutil.Process) -> float:
    """With all that it has started, ended or not."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        try:
            total += sum(each.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total


def _sources(name: str) -> Path:
    """The authors' own release, without Debian's changes."""
    project, folder = PROJECTS[name], WORK / name / "sources"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            release = project.get("release")
            projects._apt("source", "--tar-only", project["package"], cwd=scratch, release=release)
            subprocess.run(
                ["tar", "xf", *Path(scratch).glob("*.orig.tar.*z*")][:3], cwd=scratch, check=True
            )
            unpacked = next(path for path in Path(scratch).iterdir() if path.is_dir())
            if "prepare" in project:
                Checkout(project, unpacked).run("prepare")
            unpacked.rename(folder)
    return folder


def _row(name: str, result: dict) -> list[str]:
    before, after, build = result["baseline_bytes"], result["policy_bytes"], result["build_seconds"]
    costs = [result.get(event) for event in ("proof_seconds", "result_seconds")]
    return [
        f"{name}: {PROJECTS[name]['about']}",
        str(result["modules"]),
        f"{before:,}",
        f"{after:,}",
        percent(1 - after / before),
        f"{build:.1f} s",
        *(f"{cost / build:.1f}" if cost else "none" for cost in costs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT")
    parser.add_argument("--max_builds", type=int, default=6)
    options = parser.parse_args()
    names = [
        name
        for name, project in PROJECTS.items()
        if "big_builds" not in project and project.get("firmware") != "only"
    ]
    for name in options.names or names:
        result = measure(name, options.max_builds)
        (WORK / name / "result.json").write_text(json.dumps(result))
        print(name, result, flush=True)
    results = {name: WORK / name / "result.json" for name in names}
    if all(path.exists() for path in results.values()):
        header = [
            "Project",
            "Modules",
            "Baseline",
            "Result",
            "Gain",
            "Plain build",
            "Proof",
            "First gain",
        ]
        rows = [_row(name, json.loads(path.read_text())) for name, path in results.items()]
        replace_table("shrink", [header, *rows])


if __name__ == "__main__":
    main()
