"""Flags that say where jobs run, and opening a session on that pool."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from es.compilers.base import Compiler
from es.distributed.by_compiler import pool_for
from es.distributed.local import LocalPool
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import DEFAULT_CPU_SECONDS
from es.report.progress import CompileProgress
from es.requests import flags, inputs
from es.requests.keywords import notice
from es.workflows.session import Session

# gRPC and Dask are slow to import, so only the pool in use is loaded.
if TYPE_CHECKING:
    from es.distributed.remote.roster import Roster
    from es.distributed.transport import Keys

_PLACES = ("num_workers", "workers", "dask_scheduler")
_KEYS = {
    "tls_cert": "This end's TLS certificate, for gRPC.",
    "tls_key": "The key of --tls_cert.",
    "tls_ca": "The certificate that vouches for the other end.",
    "token_file": "A file with the secret that workers and their clients share. It may change.",
}
MAX_SLOTS = 4096
WORKER_FORMS = "HOST:PORT, dns:NAME:PORT or @FILE, joined by commas"

KEY_FLAGS = [flags.text(name, meaning) for name, meaning in _KEYS.items()]
DEADLINE = flags.number(
    "request_deadline", "CPU seconds that one compile may take.", DEFAULT_CPU_SECONDS, 0.01, 1e6
)
POOL_FLAGS = (
    flags.whole(
        "num_workers",
        "Compile on this many local cores; by default, on all that may be used.",
        least=1,
        most=MAX_SLOTS,
    ),
    flags.listed("workers", f"Compile on these es_workers: {WORKER_FORMS}."),
    flags.text(
        "client_name", "What workers call this run; by default, its user, host and command."
    ),
    flags.text("dask_scheduler", "Compile on this Dask cluster."),
    flags.number(
        "worker_wait",
        "Seconds to wait when no worker is there. By default 15 at the start and 120 later "
        "for --workers, and 1800 for Dask.",
    ),
    DEADLINE,
    *KEY_FLAGS,
)
SESSION_FLAGS = (inputs.CLANG, inputs.JSON, *POOL_FLAGS)


def keys_from(values: flags.Values) -> "Keys":
    from es.distributed.transport import Keys

    values.refuse_empty(*_KEYS)
    paths = (values[name].value for name in _KEYS)
    return Keys(*(Path(path).expanduser() if path else None for path in paths))


def roster_from(values: flags.Values, name: str) -> "Roster":
    from es.distributed.remote.roster import Roster

    return Roster.parse([text for text in values[name].value or [] if text] or [""], f"--{name}")


@contextmanager
def open_session(
    values: flags.Values, toolchain: Compiler, folder: Path | None = None
) -> Iterator[Session]:
    with open_pool(values, toolchain) as pool, CompileProgress() as progress:
        has_workers = not isinstance(pool, LocalPool)
        deadline, another = values.request_deadline, partial(open_pool, values)
        yield Session(toolchain, pool, folder, deadline, progress, has_workers, another)


def open_pool(values: flags.Values, toolchain: Compiler) -> Pool:
    chosen = [f"--{name}" for name in _PLACES if values[name].value is not None]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} each say where to compile. Give one of them.")
    if values.workers is not None:
        return _remote_pool(values, toolchain)
    if values.client_name:
        raise InputError("--client_name is for --workers.", "Leave it out.")
    if given := [name for name in _KEYS if values[name].value]:
        raise InputError(f"--{given[0]} is for --workers. Dask takes TLS from its own settings.")
    if values.dask_scheduler is not None:
        return pool_for(toolchain, lambda member: _dask_pool(values, member))
    return LocalPool(toolchain, values.num_workers)


def _remote_pool(values: flags.Values, whole: Compiler) -> Pool:
    from es.distributed.remote.pool import Patience, RemotePool

    wait = values.worker_wait
    patience = Patience() if wait is None else Patience(max(wait, 5), wait)
    roster, keys = roster_from(values, "workers"), keys_from(values)

    def open_one(member: Compiler) -> Pool:
        others = {each.identity for each in whole.members} - {member.identity}
        return RemotePool(member, roster, keys, patience, notice, values.client_name, others)

    return pool_for(whole, open_one)


def _dask_pool(values: flags.Values, toolchain: Compiler) -> Pool:
    if not values.dask_scheduler.strip():
        raise InputError("--dask_scheduler is empty. Give an address like tcp://host:8786.")
    try:
        from es.distributed.dask_pool import DEFAULT_WAIT_SECONDS, DaskPool
    except ImportError:
        raise InputError(
            '--dask_scheduler needs the extra `dask`. In the checkout: pip install ".[dask]"'
        ) from None
    wait = DEFAULT_WAIT_SECONDS if values.worker_wait is None else values.worker_wait
    return DaskPool(toolchain, values.dask_scheduler.strip(), wait, notice)
