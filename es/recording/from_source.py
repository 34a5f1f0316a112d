"""Compiling an artifact's sources under a policy, with the build's own commands and es_cc."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from es.compilers.driver_flags import without_outputs
from es.errors import EsError
from es.processes.limited import run_tool
from es.recording.artifact import shown_path
from es.recording.modules import single_source_command
from es.recording.recording import RecordedCompile, Recording


def compile_from_source(
    recording: Recording,
    compiles: Mapping[str, RecordedCompile],
    launcher_flags: Sequence[str],
    threads: int,
) -> dict[str, bytes]:
    """The objects, by module name. The user's tree is only read."""
    launcher = [sys.executable, "-P", "-m", "es.cli.cc", *launcher_flags]

    def compiled(each: RecordedCompile) -> bytes:
        command, _ = single_source_command(recording, each)
        arguments = without_outputs(command.words[1:])
        with tempfile.TemporaryDirectory(prefix="es-source-") as scratch:
            output = Path(scratch, os.path.basename(each.output))
            # A command that also linked now has flags that go unused.
            own = ["-c", "-Qunused-arguments", "-o", str(output)]
            done = run_tool(
                [*launcher, command.words[0], *own, *arguments],
                scratch,
                cwd=command.directory,
                env={**os.environ, **command.variables, "ES_SHIP": "", "TMPDIR": scratch},
            )
            if done.returncode:
                said = os.fsdecode(done.stderr).strip()[-4000:]
                raise EsError(
                    f"{shown_path(each.source_path)} fails to compile through es_cc:\n{said}"
                )
            return output.read_bytes()

    executor = ThreadPoolExecutor(threads)
    try:
        return dict(zip(compiles, executor.map(compiled, compiles.values()), strict=True))
    finally:
        executor.shutdown(cancel_futures=True)
