"""What running LTO links as jobs is worth, on a C program of c_programs.py under full LTO.

python benchmarks/pooled_links.py cpu [--program yaml] [--max_builds 40]
python benchmarks/pooled_links.py slots [--program gif] [--rounds N] [--stretch 60]

`cpu` needs two idle cores. It runs es_shrink on two local slots and then on two real workers.

`slots` simulates a cluster. es_shrink, the protocol and the workers are real, and so is every
result: a first run makes them. In a second run each slot answers from that record, after `stretch`
times the CPU time that the job took. The client's own work is not stretched.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import c_programs
import projects
import psutil
from shrink import with_empty_cache
from tables import percent, plot_gains, replace_table
from workers import TOOLCHAIN, cpu_seconds, worker
from workers_scale import SLOTS_PER_WORKER

from es.distributed.daemon import activity, server
from es.distributed.daemon.store import Store
from es.distributed.local import LocalPool
from es.distributed.transport import Address
from es.jobs import LinkJob
from es.runs.cache import ResultCache
from es.runs.directory import CHECKPOINT_FILE, METRICS_FILE, read_metrics

WORK = projects.ROOT.absolute() / "pooled-links"
BUDGETS = {2: 150, 32: 1024, 256: 8192}  # By slots: the --max_builds whose batches fill them.
LEAST_ROUNDS = 2


@contextlib.contextmanager
def shrinking(folder: Path, *flags: str) -> Iterator[psutil.Popen]:
    shutil.rmtree(folder / "small", ignore_errors=True)
    shutil.rmtree(folder / "objects", ignore_errors=True)
    command = ["es_shrink", "--artifact=program.elf", "--output_path=small", *flags]
    environment = with_empty_cache() | {"CLANG": str(TOOLCHAIN.clang), "ES_INLINER_PLUGIN": "0"}
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [*command, "--", "sh", "build.sh"], cwd=folder, env=environment, stdout=log, stderr=log
        )
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def round_ends(folder: Path, process: psutil.Popen) -> Iterator[dict]:
    """Each line of the run's metrics as it appears, with the time and the run's CPU seconds."""
    seen = 0
    while process.poll() is None:
        for line in read_metrics(folder / "small")[seen:]:
            seen += 1
            with contextlib.suppress(psutil.NoSuchProcess):
                yield line | {"time": time.monotonic(), "cpu": cpu_seconds(process)}
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, (folder / "log").read_text())


def cpu(options: argparse.Namespace, folder: Path) -> None:
    def run(flag: str) -> tuple[dict, str]:
        before = sum(psutil.Process().cpu_times()[2:4])
        with shrinking(folder, flag, f"--max_builds={options.max_builds}") as process:
            first, *_, last = round_ends(folder, process)
        figures = {
            "whole_run_cpu_seconds": sum(psutil.Process().cpu_times()[2:4]) - before,
            "search_cpu_seconds": last["cpu"] - first["cpu"],
            "search_wall_seconds": last["time"] - first["time"],
        }
        return figures, (folder / "small" / "policy.json").read_text()

    local, policy = run("--num_workers=2")
    with tempfile.TemporaryDirectory() as stores, contextlib.ExitStack() as stack:
        started = [stack.enter_context(worker(Path(stores, name), "--slots=1")) for name in "ab"]
        client, same = run(f"--workers={','.join(str(address) for _, address in started)}")
    if same != policy:
        raise SystemExit("The workers gave another policy.")
    print(json.dumps({"local": local, "client of two workers": client}, indent=1))
    busy = local["search_cpu_seconds"] / local["search_wall_seconds"] / 2
    share = client["whole_run_cpu_seconds"] / local["whole_run_cpu_seconds"]
    print(f"Two cores are {percent(busy)} busy. The client takes {percent(share)} of a local run.")


@contextlib.contextmanager
def simulated_workers(slots: int, stretch: float) -> Iterator[tuple[str, list]]:
    """Their addresses, and a growing list of the start and end of each job that was of use."""
    spans = []

    class SimulatedSlot:
        def run(self, job, wanted):
            began = time.monotonic()
            submit = record.submit_link if isinstance(job, LinkJob) else record.submit
            result = submit(job).result()
            seconds = stretch * (result.cpu_seconds + result.spared_seconds)
            while wanted() and (left := began + seconds - time.monotonic()) > 0:
                time.sleep(min(left, 1))
            spans.extend([(began, began + seconds)] * wanted())
            return replace(result, cpu_seconds=seconds or 1000)  # No job of a first run is late.

        def close(self):
            pass

    with tempfile.TemporaryDirectory() as stores, contextlib.ExitStack() as stack:
        record = ResultCache(LocalPool(TOOLCHAIN), TOOLCHAIN, WORK / "record", 1 << 32)
        stack.enter_context(record)
        addresses = []
        for first in range(0, slots, SLOTS_PER_WORKER):
            settings = server.WorkerSettings(TOOLCHAIN, min(SLOTS_PER_WORKER, slots - first))
            daemon = server.Worker(
                settings, Store(Path(stores), 1 << 32), lambda *_: SimulatedSlot()
            )
            addresses.append(str(daemon.start(Address("127.0.0.1", 0))))
            stack.callback(daemon.stop)
        yield ",".join(addresses), spans


def simulate(folder: Path, slots: int, rounds: int, stretch: float) -> list[dict]:
    """The guess and the rounds up to a checkpoint, each with the seconds that slots had worked."""
    with (
        simulated_workers(slots, stretch) as (addresses, spans),
        shrinking(folder, f"--workers={addresses}", f"--max_builds={BUDGETS[slots]}") as process,
    ):
        lines, started = [], time.monotonic()
        for line in round_ends(folder, process):
            worked = sum(end - start for start, end in spans)
            lines.append(line | {"worked": worked, "minutes": (line["time"] - started) / 60})
            if line["step"] >= rounds and has_checkpoint(folder / "small"):
                break
    return lines


def has_checkpoint(run: Path) -> bool:
    """Whether the latest round has ended with one, and so with no trial in flight."""
    time.sleep(1)
    return (run / CHECKPOINT_FILE).stat().st_mtime >= (run / METRICS_FILE).stat().st_mtime


def slots(options: argparse.Namespace, folder: Path) -> None:
    server.log = activity.log = lambda *_, **__: None
    for count in options.slots:
        recorded = simulate(folder, count, options.rounds, stretch=0)
        lines = simulate(folder, count, recorded[-1]["step"], options.stretch)
        (WORK / f"{count}.json").write_text(json.dumps(lines))
    stored = {count: WORK / f"{count}.json" for count in BUDGETS}
    runs = {count: json.loads(path.read_text()) for count, path in stored.items() if path.exists()}
    rows = [["Slots", "Rounds", "Builds", "Minutes", "Gain", "Busy", "The client's CPU seconds"]]
    for count, (first, *_, last) in runs.items():
        busy = (last["worked"] - first["worked"]) / (last["time"] - first["time"]) / count
        rows.append(
            [str(count), str(last["step"]), f"{last['builds']:,}", f"{last['minutes']:.1f}"]
        )
        rows[-1] += [percent(saved(last)), f"{busy:.0%}", f"{last['cpu'] - first['cpu']:.0f}"]
    replace_table("slots", rows)
    curves = {
        f"{count} slots": [(line["minutes"], 100 * saved(line)) for line in lines]
        for count, lines in runs.items()
    }
    plot_gains("slots.svg", "minutes since the command began", curves)


def saved(line: dict) -> float:
    return 1 - line["best_bytes"] / line["baseline_bytes"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cpu", "slots"])
    parser.add_argument("--program")
    parser.add_argument("--max_builds", type=int, default=40)
    parser.add_argument("--slots", type=int, nargs="+", choices=BUDGETS, default=BUDGETS)
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS)
    parser.add_argument("--stretch", type=float, default=60)
    arguments = parser.parse_args()
    measure, usual = {"cpu": (cpu, "yaml"), "slots": (slots, "gif")}[arguments.what]
    name = arguments.program or usual
    measure(arguments, c_programs.lay_out(name, WORK / name))
