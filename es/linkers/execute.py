"""One link job in, one result out."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from es.jobs import Failure, FailureKind, LinkJob, Result
from es.linkers.reports import REMARKS, record_flags
from es.linkers.thinlto_reuse import LtoRecords, ThinLtoReuse
from es.processes.limited import LimitedProcess, compilers

IMAGE = "es-image"  # lld saves LTO's objects beside its inputs, under names that start so.
ROOT = "es-root"  # The folder among the inputs that stands for the client's "/".

_reuse = ThinLtoReuse()


def write_response_file(path: Path, words: Iterable[str]) -> str:
    """Returns the word by which lld or GNU ld reads it."""
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in words)
    path.write_bytes(os.fsencode("".join(f'"{word}"\n' for word in quoted)))
    return f"@{path}"


def execute_link(job: LinkJob, lld: Path | None, scratch: Path | None = None) -> Result:
    """Runs the link in a private folder. `object` is the image, and a failed link is a result."""
    result = _link(job, lld, scratch)
    return result or _link(job, lld, scratch) or Result()


def _link(job: LinkJob, lld: Path | None, scratch: Path | None) -> Result | None:
    """Returns None, and clears the ThinLTO cache, if its objects were stale."""
    with tempfile.TemporaryDirectory(prefix="es-job-", dir=scratch) as name:
        folder = Path(name)
        (inputs := folder / "inputs").mkdir()
        for file_name, blob in job.files:
            (inputs / file_name).parent.mkdir(parents=True, exist_ok=True)
            (inputs / file_name).symlink_to(blob.path)
        # An object can name libraries for lld to open, and a script can name absolute paths.
        words = [*job.arguments, "--no-dependent-libraries", "--chroot", ROOT, "-o", f"../{IMAGE}"]
        words += record_flags(job.saves_objects, job.remark_passes, folder)
        words += _reuse.prepare(job, folder)
        if compilers.limits.memory_bytes:  # A worker's slot is one core.
            words.append("--threads=1")
        command = [str(lld), write_response_file(folder / "words", words)]
        with LimitedProcess(command, inputs, job.cpu_seconds) as process:
            ended = process.wait()
        if ended.failure or not (folder / IMAGE).exists():
            failure = ended.failure or Failure(FailureKind.COMPILE_ERROR, "lld wrote no image")
            return Result(failure=failure, cpu_seconds=ended.cpu_seconds)
        objects = [path.read_bytes() for path in folder.rglob(f"{IMAGE}*.lto*.o")]
        remarks = {path.name: path.read_bytes() for path in folder.glob(f"{REMARKS}*")}
        if (records := _reuse.complete(folder, LtoRecords(objects, remarks))) is None:
            return None
        objects = sorted(records.objects) if job.saves_objects else []
        numbered = {f"{IMAGE}.lto.{number}.o": data for number, data in enumerate(objects)}
        return Result(
            cpu_seconds=ended.cpu_seconds,
            object=(folder / IMAGE).read_bytes(),
            side_files={**numbered, **dict(sorted(records.remarks.items()))},
        )
