"""What an operator reads about a fleet: its status, and the figures of a load test."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from es.report.blocks import counted, listed, plain_table

_BUSY_CLIENT = 0.8  # Of a core, which is about all that a Python process can use.
_BUSY_WORKER = 0.7


@dataclass(frozen=True)
class LoadLevel:
    """What a fleet delivered while a client kept some number of jobs in flight."""

    in_flight: int
    jobs_per_second: float
    cores: float  # The compilers' CPU seconds in each second.
    median_seconds: float  # From a job's submission to its result.
    slow_seconds: float  # The 95th percentile of the same.
    client_cores: float


@dataclass(frozen=True)
class WorkerLoad:
    """What one worker delivered under the full load."""

    address: str
    slots: int
    jobs_per_second: float
    cores: float


@dataclass(frozen=True)
class FleetLoad:
    """The result of a load test."""

    warm_up_seconds: float
    levels: Sequence[LoadLevel]
    workers: Sequence[WorkerLoad]
    faults: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def load_text(load: FleetLoad) -> str:
    levels = [["In flight", "Jobs/s", "Cores", "Median s", "95% s", "Client's cores"]]
    for level in load.levels:
        figures = (level.cores, level.median_seconds, level.slow_seconds, level.client_cores)
        rate = f"{level.jobs_per_second:,.1f}"
        levels.append([f"{level.in_flight:,}", rate, *(f"{each:.2f}" for each in figures)])
    workers = [["Worker", "Slots", "Jobs/s", "Cores", "Of its slots"]]
    for each in load.workers:
        rates = [f"{each.jobs_per_second:,.1f}", f"{each.cores:.2f}"]
        workers.append([each.address, str(each.slots), *rates, f"{each.cores / each.slots:.0%}"])
    tables = [plain_table(levels, range(6)), plain_table(workers, range(1, 5))]
    return "\n\n".join("\n".join(lines) for lines in (*tables, _conclusions(load)))


def _conclusions(load: FleetLoad) -> Iterator[str]:
    full, slots = load.levels[-1], sum(each.slots for each in load.workers)
    yield (
        f"The fleet delivers {full.jobs_per_second:,.1f} compiles a second, which is the work of "
        f"{full.cores:,.1f} cores on {counted(slots, 'slot')}."
    )
    yield f"Starting the slots and sending the modules took {load.warm_up_seconds:.1f} s."
    slow = [each.address for each in load.workers if each.cores < _BUSY_WORKER * each.slots]
    if full.client_cores > _BUSY_CLIENT:
        yield "This client is the limit. With longer jobs, one client can feed more slots."
    elif slow:
        yield (
            f"Compilers ran less than {_BUSY_WORKER:.0%} of the time on {listed(slow)}. Look for "
            "other clients in --status, for fewer free cores than slots, or for a slow network."
        )
    yield from load.faults


def status_text(workers: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(line for worker in workers for line in _status_lines(worker))


def _status_lines(worker: Mapping[str, Any]) -> Iterator[str]:
    if "error" in worker:
        yield f"{worker['address']}  unusable: {worker['error']}"
        return
    load, waiting = worker["load"], worker["waiting_for"]
    yield (
        f"{worker['address']}  {'draining' if worker['draining'] else 'serving'}  "
        f"slots {load['running']}/{worker['slots']}  queued {load['queued']}  "
        f"clients {load['sessions']}  done {load['finished']}  "
        f"store {load['stored_bytes'] >> 20}/{worker['limits']['store_bytes'] >> 20} MB  "
        f"sandbox {worker['sandbox']}  release {worker['release'] or 'unknown'}"
    )
    if waiting:
        yield f"  waiting for {waiting}"
    for tool in [*worker["compilers"], *worker["linkers"]]:
        yield f"  {tool['name']}  {tool['identity']}  {tool['path']}"
    if not worker["compilers"]:  # A worker of any protocol version answers with this much.
        yield f"  {worker['toolchain']}"
    for client in worker["clients"]:
        oldest = f" (oldest {client['oldest_job_seconds']:.0f} s)" if client["running"] else ""
        yield (
            f"  client {client['name'] or client['peer']}  running {client['running']}{oldest}  "
            f"queued {client['queued']}  uploading {client['uploading']}  "
            f"done {client['finished']}  connected {client['connected_seconds']:.0f} s  "
            f"release {client['release'] or 'unknown'}"
        )
