"""What runs on a Dask worker.

Dask can neither stop a running task nor see a compiler's memory, so the task does both itself.
"""

import contextlib
import dataclasses
import functools
import queue
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from distributed import get_worker

from es.compilers.base import Compiler, find_compiler
from es.distributed import PROTOCOL_VERSION
from es.distributed.slot import AbandonedError, Confinement, Slot
from es.errors import EsError, InputError
from es.jobs import AnyJob, Blob, Job, LinkJob, Result, RewardJob, StepSample
from es.linkers.identity import require_lld
from es.machine import raise_if_exhausted
from es.processes.limited import ResourceLimits

_MIN_MEMORY_BYTES = 512 << 20

_idle_slots: dict[tuple[str, Compiler], queue.LifoQueue[Slot]] = {}


def compile_job(
    version: int, wanted: Compiler, sealed: "Opaque", *contents: Any
) -> Result | EsError:
    """Runs the job. An error is returned, or Dask would log it.

    `contents` are the job's inputs in order, and then what `without_shared` took from it.
    """
    worker = get_worker()
    try:
        if version != PROTOCOL_VERSION:
            raise InputError(
                f"it speaks protocol version {PROTOCOL_VERSION}, and the client speaks {version}. "
                "Install the same es-inliner on both."
            )
        toolchain = _matching_toolchain(wanted)
        job, count = sealed.value, len(sealed.value.inputs)
        if isinstance(job, LinkJob):
            require_lld(toolchain.tool("ld.lld"), job.linker)
        if isinstance(job, RewardJob):
            job = _with_shared(job, *(each.value for each in contents[count:]))
        return _run(worker, toolchain, job, contents[:count])
    except EsError as error:
        return type(error)(f"Cannot use the Dask worker {worker.address}: {error}")


class Opaque:
    """A wrapper that keeps Dask from searching a job, with all its policy, for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def itself(self) -> "Opaque":
        return self


def without_shared(job: RewardJob) -> tuple[RewardJob, list[object]]:
    """The job without the large things that all jobs of its step hold, and those things."""
    shared = [job.weights, *(sample.sharing for sample in job.samples)]
    return _with_shared(job, *[None] * len(shared)), shared


def _with_shared(job: RewardJob, weights: Any, *sharing: Any) -> RewardJob:
    samples = []
    for sample, own in zip(job.samples, sharing, strict=True):
        policy = sample.job.policy
        assert policy.network
        network = policy.network.with_weights(())  # Each point brings its own.
        bare = dataclasses.replace(sample.job, policy=dataclasses.replace(policy, network=network))
        samples.append(StepSample(bare, sample.points, own))
    return RewardJob(weights, tuple(samples))


def close_idle_slots() -> None:
    for slots in list(_idle_slots.values()):
        with contextlib.suppress(queue.Empty):
            while True:
                slots.get_nowait().close()


@functools.cache
def _matching_toolchain(wanted: Compiler) -> Compiler:
    """The client's compiler: at the client's path, else under one of its names on PATH."""
    found = f"no usable {wanted.name}"
    versioned = f"{wanted.name}-{wanted.version.partition('.')[0]}"
    for name in (wanted.path, wanted.path.name, versioned, None):
        with contextlib.suppress(InputError):
            toolchain = find_compiler(wanted.name, name)
            if toolchain.identity == wanted.identity:
                return toolchain
            found = toolchain.identity
    raise InputError(
        f"it has {found}, and the client has {wanted.identity}. "
        "Put the same build on the worker's PATH."
    )


def _run(worker: Any, toolchain: Compiler, job: AnyJob, contents: Sequence[bytes]) -> Result:
    idle = _idle_slots.setdefault((worker.id, toolchain), queue.LifoQueue())
    try:
        slot = idle.get_nowait()
    except queue.Empty:
        slot = Slot(toolchain, _confinement(worker))
    try:
        with tempfile.TemporaryDirectory(prefix="es-inputs-", dir=worker.local_directory) as folder:
            for blob, content in zip(job.inputs, contents, strict=True):
                Path(folder, blob.digest).write_bytes(content)
            return slot.run(_moved(job, Path(folder)), _is_wanted(worker))
    except AbandonedError:
        slot.close()
        raise
    except OSError as error:
        raise_if_exhausted(error, worker.local_directory)
        raise
    finally:
        idle.put(slot)


def _confinement(worker: Any) -> Confinement:
    memory = worker.memory_manager.memory_limit
    share = max(memory // worker.state.nthreads, _MIN_MEMORY_BYTES) if memory else None
    return Confinement(ResourceLimits(memory_bytes=share), scratch=Path(worker.local_directory))


def _is_wanted(worker: Any) -> Callable[[], bool]:
    """Dask marks a running task as cancelled when its client lets go of it, or dies."""
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state != "cancelled" and worker.status.name not in ("closing", "closed")


def _moved(value: Any, folder: Path) -> Any:
    """The job with each of its blobs in `folder`."""
    if isinstance(value, Blob):
        return dataclasses.replace(value, path=folder / value.digest)
    if isinstance(value, LinkJob):
        files = tuple((name, _moved(blob, folder)) for name, blob in value.files)
        return dataclasses.replace(value, files=files)
    if isinstance(value, RewardJob):
        samples = (dataclasses.replace(s, job=_moved(s.job, folder)) for s in value.samples)
        return dataclasses.replace(value, samples=tuple(samples))
    if isinstance(value, Job):
        return Job(**{name: _moved(field, folder) for name, field in vars(value).items()})
    return value
