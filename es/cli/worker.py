"""Lend this machine's cores to es_trainer, es_tune and the rest, or look at workers.

Examples:
  es_worker --listen 127.0.0.1:7070 --slots 8
  es_worker --status 127.0.0.1:7070
  es_worker --load_test @workers.txt
"""

import json
import signal
import tempfile
import time
from pathlib import Path

from es import __version__
from es.cli.command import command
from es.compilers.base import Compiler, find_compiler
from es.distributed.daemon.peers import can_tell_users
from es.distributed.daemon.sandbox import SandboxError, job_environment, with_sandbox
from es.distributed.daemon.server import Worker, WorkerSettings
from es.distributed.daemon.store import Store
from es.distributed.daemon.telemetry import log
from es.distributed.local import usable_cores
from es.distributed.remote.pool import RemotePool
from es.distributed.remote.status import as_dict, worker_status
from es.distributed.slot import Confinement
from es.distributed.transport import Address, Keys
from es.errors import InputError
from es.files import cache_directory
from es.policy.policy import CLANG, GCC
from es.processes.limited import ResourceLimits
from es.report.fleet import load_text, status_text
from es.requests import flags, inputs, pools
from es.requests.keywords import notice

_FLAGS = (
    flags.text("listen", "HOST:PORT; port 0 picks one.", "127.0.0.1:7070"),
    flags.whole("slots", "Jobs at once; by default, one for each core.", None, 1, pools.MAX_SLOTS),
    inputs.CLANG,
    flags.text("gcc_path", "Serve builds that use this gcc. With --clang_path, serve both."),
    *pools.KEY_FLAGS,
    flags.switch("insecure", "Let anyone who reaches --listen compile here."),
    flags.choice(
        "sandbox", "Only off lets it start with no sandbox.", ["auto", "require", "off"], "auto"
    ),
    flags.repeated("sandbox_path", "Another path that jobs may read."),
    flags.repeated("allow_flag", "Another flag to accept, as in '-mllvm -new-option=*'."),
    flags.text("store_path", "Where to keep modules; by default, ~/.cache."),
    flags.whole("store_mb", "The most that stored modules may take.", 4096, 1, 1 << 30),
    flags.whole(
        "max_cpu_seconds", "The longest time limit that a job may ask for.", 3600, 1, 10**9
    ),
    flags.whole("max_memory_mb", "Memory for one compiler.", 4096, 1, 1 << 30),
    flags.whole("max_output_mb", "The largest file that a compiler may write.", 512, 1, 1024),
    flags.whole("nice", "How far to lower the compilers' priority.", 5, 0, 19),
    flags.whole("drain_seconds", "After SIGTERM, how long running jobs may go on.", 30, 0, 10**6),
    flags.text("metrics_listen", "HOST:PORT for Prometheus."),
    flags.listed("status", f"Do not serve: show these workers, {pools.WORKER_FORMS}."),
    flags.listed("load_test", "Do not serve: measure what these workers deliver."),
    flags.text("corpus", "The modules for --load_test; by default, generated C files."),
    flags.number("load_seconds", "How long --load_test holds each of its loads.", 10, 0.1, 3600),
    flags.switch("json", "Print --status or --load_test as JSON, for scripts."),
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> int:
    keys = pools.keys_from(values)
    if values.status is not None and values.load_test is not None:
        raise InputError("--status and --load_test each name workers.", "Give one of them.")
    if values.load_test is not None:
        return _load_test(values, keys)
    if given := [name for name in ("corpus", "load_seconds") if values[name].present]:
        raise InputError(f"--{given[0]} is for --load_test.", "Leave it out.")
    if values.status is not None:
        return _status(values, keys)
    _serve(values, keys)
    return 0


def _status(values: flags.Values, keys: Keys) -> int:
    roster = pools.roster_from(values, "status")
    workers = worker_status(roster, keys)
    for problem in roster.problems or ([] if workers else ["No worker is listed."]):
        notice(problem)
    print(json.dumps(workers, indent=1) if values.json else status_text(workers))
    return int(bool(roster.problems) or not workers or any("error" in each for each in workers))


def _load_test(values: flags.Values, keys: Keys) -> int:
    from es.compilers.clang.toolchain import find_toolchain
    from es.workflows.fleet_load import generated_jobs, measure_fleet

    if values.gcc_path and (values.clang_path or values.corpus):
        raise InputError(
            "A load test uses one compiler, and a corpus is for clang.",
            "Give --gcc_path alone, or leave it out.",
        )
    values.refuse_empty("corpus")
    toolchain, roster = _toolchain(values), pools.roster_from(values, "load_test")
    with tempfile.TemporaryDirectory(prefix="es-load-") as folder:
        if values.corpus:
            corpora = inputs.open_corpora([values.corpus], find_toolchain(toolchain.path))
            jobs = [module.job() for corpus in corpora for module in corpus.modules]
        else:
            jobs = generated_jobs(toolchain, Path(folder))
        with RemotePool(toolchain, roster, keys, notice=notice) as pool:
            found = measure_fleet(pool, jobs, values.load_seconds, notice)
    print(json.dumps(found.to_json(), indent=1) if values.json else load_text(found))
    return int(bool(found.faults))


def _toolchain(values: flags.Values) -> Compiler:
    if not values.gcc_path:
        return find_compiler(CLANG, values.clang_path)
    gcc = find_compiler(GCC, values.gcc_path)
    if not values.clang_path:
        return gcc
    from es.compilers.mixed.toolchain import pair_of

    return pair_of(find_compiler(CLANG, values.clang_path), gcc)


def _serve(values: flags.Values, keys: Keys) -> None:
    address = Address.parse(values.listen, "--listen")
    secured = bool(keys.tokens or keys.roots) and bool(keys.server_credentials())
    if not (secured or values.insecure or address.is_loopback):
        raise InputError(
            f"{address} is not a loopback address. Give --tls_cert and --tls_key with --tls_ca "
            "or --token_file, or else --insecure to let anyone who reaches it compile here."
        )
    toolchain = _toolchain(values)
    toolchain.allow_list(values.allow_flag)  # A bad pattern is refused before the store is made.
    root = Path(values.store_path).expanduser() if values.store_path else cache_directory()
    store = Store(root, values.store_mb << 20)
    confinement = _confinement(values, toolchain, store, keys)
    slots = values.slots or usable_cores()
    settings = WorkerSettings(
        toolchain,
        slots,
        values.max_cpu_seconds,
        confinement,
        values.allow_flag,
        keys,
        values.insecure,
        __version__,
    )
    if settings.serves_own_user_only and not can_tell_users():
        raise InputError(
            "This system does not say which user a client is.",
            "Give --token_file, or --insecure to serve every user of this machine.",
        )
    worker = Worker(settings, store)
    metrics = values.metrics_listen and worker.metrics.serve(
        Address.parse(values.metrics_listen, "--metrics_listen")
    )

    signals: list[int] = []
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda number, frame: signals.append(number))
    address = worker.start(address)
    try:
        own = as_dict(worker.description())
        log(
            "started",
            address=str(address),
            slots=slots,
            toolchain=toolchain.identity,
            compilers=own["compilers"],
            linkers=own["linkers"],
            sandbox=confinement.sandbox_name,
            release=__version__,
            secured=secured,
            store=store.directory,
            metrics=metrics and str(metrics),
        )
        if values.sandbox == "off":
            log("no_sandbox", "warning", message="a client can read any file that this user can")
        print(f"listening on {address}", flush=True)
        while not signals:
            time.sleep(0.1)
        log("draining", seconds=values.drain_seconds)
    finally:
        worker.stop(values.drain_seconds, hurry=lambda: len(signals) > 1)
    log("stopped")


def _confinement(
    values: flags.Values, toolchain: Compiler, store: Store, keys: Keys
) -> Confinement:
    readable = [Path(path).expanduser() for path in values.sandbox_path]
    if missing := [path for path in readable if not path.exists()]:
        raise InputError(f"--sandbox_path {missing[0]} does not exist.")
    limits = ResourceLimits(values.max_memory_mb << 20, values.max_output_mb << 20)
    plain = Confinement(limits, values.nice, store.scratch, job_environment(toolchain, store.cache))
    if values.sandbox == "off":
        return plain
    try:
        confinement = with_sandbox(plain, toolchain, [store.blobs, *readable], store.cache)
    except SandboxError as error:
        raise InputError(
            f"No sandbox works here: {error}.",
            "Install bubblewrap, or give --sandbox_path for a compiler's files in unusual places. "
            "With --sandbox off, a client can read any file that this user can.",
        ) from None
    for secret in filter(None, (keys.key, keys.token_file)):
        if shown := next(filter(secret.resolve().is_relative_to, confinement.readable), None):
            raise InputError(f"Clients could read {secret}, as jobs see {shown}.", "Move it.")
    return confinement
