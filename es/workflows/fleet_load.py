"""A load test: real compiles on a fleet, at rising loads, with each object checked."""

import itertools
import math
import queue
import statistics
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from es.compilers.base import Compiler
from es.distributed.pool import label_of
from es.distributed.remote.pool import RemotePool
from es.errors import EsError
from es.jobs import Blob, Job, Output, Result
from es.policy.policy import CLANG
from es.processes.limited import run_tool
from es.report.blocks import counted
from es.report.fleet import FleetLoad, LoadLevel, WorkerLoad

_FUNCTION_COUNTS = (20, 40, 60, 80)  # Of the generated files.
_FUNCTION = """
static int step{n}(const int *values, int count) {{
  int total = {n};
  for (int i = 0; i < count; i++) {{
    if (values[i] % {divisor} == 0) total += values[i] * {n};
    else total ^= values[i] >> (i & 7);
  }}
  return total;
}}
int run{n}(const int *values, int count) {{
  return step{n}(values, count) + step{n}(values + 1, count / {divisor});
}}
"""
# The same few come round often, so that uploads end with the warm-up and objects can be compared.
_MOST_MODULES = 32
_SETTLING_SHARE = 0.2  # Of the time at each load. Its results are not counted.


def generated_jobs(toolchain: Compiler, folder: Path) -> list[Job]:
    """Compiles of a few C files, which it writes to `folder`."""
    jobs = []
    for count in _FUNCTION_COUNTS:
        path = source = folder / f"load{count}.c"
        source.write_text("".join(_FUNCTION.format(n=n, divisor=n + 3) for n in range(count)))
        flags: tuple[str, ...] = ("-x", "cpp-output", "-Os")
        if toolchain.name == CLANG:
            path, flags = source.with_suffix(".bc"), ("-cc1", "-emit-obj", "-Oz")
            words = ["-Oz", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-c", source.name]
            if (done := run_tool([toolchain.path, *words], cwd=folder)).returncode:
                said = done.stderr.decode(errors="replace").strip()
                raise EsError(f"{toolchain.path} cannot compile C: {said}", "Give --corpus.")
        jobs.append(Job(Blob.of(path), flags, source=source.name, compiler=toolchain.name))
    return jobs


def measure_fleet(
    pool: RemotePool, jobs: Sequence[Job], seconds: float, say: Callable[[str], None]
) -> FleetLoad:
    """Holds each load for `seconds`: one job, half of the slots, and more than all of them."""
    jobs = jobs[:: math.ceil(len(jobs) / _MOST_MODULES)]
    stream = _JobStream(pool, [replace(job, outputs=Output.OBJECT) for job in jobs])
    say(f"Warming up {counted(pool.slots, 'slot')}.")
    began = time.monotonic()
    stream.run_once(max(2 * pool.slots, len(jobs)))
    warm_up, levels = time.monotonic() - began, []
    for in_flight in sorted({1, math.ceil(pool.slots / 2), 2 * pool.slots}):
        say(f"Keeping {in_flight:,} in flight for {seconds:g} s.")
        stream.hold(in_flight, _SETTLING_SHARE * seconds)
        before, began, used = pool.deliveries(), time.monotonic(), time.process_time()
        waits, cpu_seconds = stream.hold(in_flight, (1 - _SETTLING_SHARE) * seconds)
        after, elapsed = pool.deliveries(), time.monotonic() - began
        levels.append(
            LoadLevel(
                in_flight,
                len(waits) / elapsed,
                cpu_seconds / elapsed,
                statistics.median(waits),
                sorted(waits)[math.ceil(0.95 * len(waits)) - 1],
                (time.process_time() - used) / elapsed,
            )
        )
    workers = [
        WorkerLoad(
            str(address),
            own.slots,
            max(own.results - before[address].results, 0) / elapsed,
            max(own.cpu_seconds - before[address].cpu_seconds, 0) / elapsed,
        )
        for address, own in after.items()
        if own.slots and address in before
    ]
    faults = [f"{at} is out of use: {own.problem}." for at, own in after.items() if own.problem]
    return FleetLoad(warm_up, levels, workers, [*faults, *stream.faults()])


class _JobStream:
    """The same jobs again and again, with a record of any that fail or give another object."""

    def __init__(self, pool: RemotePool, jobs: Sequence[Job]) -> None:
        self._pool, self._jobs, self._in_flight = pool, itertools.cycle(jobs), 0
        self._finished: queue.SimpleQueue[tuple[Job, float, Future[Result]]] = queue.SimpleQueue()
        self._checksums: dict[int, int] = {}  # Of each job's first object, by the job's id.
        self._faults: Counter[str] = Counter()

    def run_once(self, count: int) -> None:
        self._fill(count)
        while self._in_flight:
            self._next_result()

    def hold(self, in_flight: int, seconds: float) -> tuple[list[float], float]:
        """Returns how long each result took to come, and the CPU seconds of all."""
        deadline, waits, cpu_seconds = time.monotonic() + seconds, list[float](), 0.0
        while not waits or time.monotonic() < deadline:
            self._fill(in_flight)
            waited, result = self._next_result()
            waits.append(waited)
            cpu_seconds += result.cpu_seconds
        self._fill(in_flight)
        return waits, cpu_seconds

    def faults(self) -> Iterator[str]:
        for fault, count in self._faults.most_common():
            yield f"{count:,} times, {fault}"

    def _fill(self, in_flight: int) -> None:
        for job in itertools.islice(self._jobs, max(in_flight - self._in_flight, 0)):
            self._submit(job)

    def _submit(self, job: Job) -> None:
        began, self._in_flight = time.monotonic(), self._in_flight + 1
        future = self._pool.submit(job)
        future.add_done_callback(
            lambda _: self._finished.put((job, time.monotonic() - began, future))
        )

    def _next_result(self) -> tuple[float, Result]:
        job, waited, future = self._finished.get()
        result, self._in_flight = future.result(), self._in_flight - 1
        checksum = zlib.crc32(result.object)
        if failure := result.failure:
            said = failure.message.strip().partition("\n")[0]
            self._faults[f"{label_of(job)} failed ({failure.kind.value}): {said}"] += 1
        elif self._checksums.setdefault(id(job), checksum) != checksum:
            advice = "Test the workers one by one, to find which differs."
            self._faults[f"{label_of(job)} gave another object than at first. {advice}"] += 1
        return waited, result
