"""One job in, one result out."""

import tempfile
from pathlib import Path

from es.binaries.elf import is_elf
from es.binaries.lto import is_for_lto
from es.binaries.sizes import object_sizes
from es.compilers.gcc import dumps
from es.compilers.gcc.apply import redeclarations, settings
from es.compilers.gcc.flags import lto_of
from es.compilers.gcc.installation import Installation
from es.errors import InputError
from es.jobs import Failure, FailureKind, Job, ObjectSizes, Output, Result
from es.processes.limited import LimitedProcess

_MODULE, _OBJECT, _CLONES, _CALLS = "module.i", "module.o", "module.clones", "module.ci"


def prepared_command(job: Job, gcc: Installation, folder: Path) -> list[str]:
    """Writes the job's text to `folder`, and returns the command that compiles it there."""
    lines = redeclarations(job.policy, job.source, gcc, job.flags)
    (folder / _MODULE).write_bytes(job.module.path.read_bytes() + lines.encode())
    flags = [*job.flags, *(word for words in settings(job.policy) for word in words)]
    # Otherwise the names of an LTO object's sections are random.
    seed = [f"-frandom-seed={job.module.digest}"] if lto_of(flags) else []
    return [str(gcc.path), *seed, *flags, "-w", "-c", _MODULE, "-o", _OBJECT]


def execute(job: Job, gcc: Installation, scratch: Path | None = None) -> Result:
    """Runs the job in a private folder under `scratch`. A failed compile is a result."""
    with tempfile.TemporaryDirectory(prefix="es-job-", dir=scratch) as name:
        folder = Path(name)
        try:
            command = prepared_command(job, gcc, folder)
        except InputError as error:
            return Result(failure=Failure(FailureKind.UNSUPPORTED, str(error)))
        if Output.CALL_SITES in job.outputs:
            command.append(f"-fdump-ipa-clones={_CLONES}")
        if job.outputs & (Output.CALL_SITES | Output.STACK_FRAMES) and not lto_of(command):
            command.append("-fcallgraph-info=su")
        with LimitedProcess(command, folder, job.cpu_seconds) as process:
            ended = process.wait()
        if ended.failure:
            return Result(failure=ended.failure, cpu_seconds=ended.cpu_seconds)
        return _result(job, folder, ended.cpu_seconds)


def _result(job: Job, folder: Path, cpu_seconds: float) -> Result:
    data = (folder / _OBJECT).read_bytes() if (folder / _OBJECT).exists() else b""
    if not is_elf(data):
        return Result(failure=Failure(FailureKind.COMPILE_ERROR, "gcc wrote no ELF object"))
    clones, calls = (
        path.read_text(errors="replace") if path.exists() else ""
        for path in (folder / _CLONES, folder / _CALLS)
    )
    by_function = Output.FUNCTION_SIZES in job.outputs
    return Result(
        # Under LTO, no code of the compile reaches the image.
        sizes=ObjectSizes(0) if is_for_lto(data) else object_sizes(data, by_function),
        cpu_seconds=cpu_seconds,
        call_sites=dumps.compile_call_sites(clones, calls)
        if Output.CALL_SITES in job.outputs
        else (),
        stack_frames=dumps.frames(calls) if Output.STACK_FRAMES in job.outputs else {},
        object=data if Output.OBJECT in job.outputs else b"",
    )
