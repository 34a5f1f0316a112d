"""Building an artifact from source, with a launcher before the build's own commands."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from es.compilers.driver_flags import without_outputs
from es.compilers.recorded import RecordedCommand
from es.errors import EsError
from es.processes.limited import run_tool
from es.project.link import LinkCommand
from es.recording.artifact import shown_path
from es.recording.link import RecordedLink
from es.recording.modules import single_source_command
from es.recording.recording import RecordedCompile, Recording
from es.recording.step_sandbox import scratch_sandbox


@dataclass(frozen=True)
class LaunchedLink(RecordedLink):
    """The build's own link, with a launcher before the linker."""

    launcher: Sequence[str] = ()

    def command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> LinkCommand:
        words, directory = super().command(objects, flags, scratch, output)
        return LinkCommand([*self.launcher, *words], directory)


def compile_from_source(
    recording: Recording,
    compiles: Mapping[str, RecordedCompile],
    launcher: Sequence[str],
    threads: int,
) -> dict[str, bytes]:
    """The objects, by module name. The user's tree is only read."""

    def compiled(each: RecordedCompile) -> bytes:
        with tempfile.TemporaryDirectory(prefix="es-source-") as scratch:
            return compile_in(Path(scratch), recording, each, launcher, {})[0]

    executor = ThreadPoolExecutor(threads)
    try:
        return dict(zip(compiles, executor.map(compiled, compiles.values()), strict=True))
    finally:
        executor.shutdown(cancel_futures=True)


def compile_in(
    scratch: Path,
    recording: Recording,
    each: RecordedCompile,
    launcher: Sequence[str],
    variables: Mapping[str, str],
    flags: Sequence[str] = (),
) -> tuple[bytes, str]:
    """The object, if the launcher makes one, and the messages. It can write only to `scratch`."""

    def run(command: RecordedCommand, words: Sequence[str], directory: str | Path) -> str:
        done = run_tool(
            words,
            scratch,
            sandbox=scratch_sandbox(scratch),
            cwd=directory,
            env={**os.environ, **command.variables, **variables, "TMPDIR": str(scratch)},
        )
        said = os.fsdecode(done.stderr)
        if done.returncode:
            raise EsError(
                f"{shown_path(each.source_path)} fails to compile with the policy:\n"
                f"{said.strip()[-4000:]}"
            )
        return said

    command, _ = single_source_command(recording, each)
    arguments = without_outputs(command.words[1:])
    output = written = scratch / os.path.basename(each.output)
    if each.assembler:
        written = scratch / os.path.basename(each.assembly)
        arguments = [word for word in arguments if word != "-c"]
    # A command that also linked now has flags that go unused.
    own = [
        "-S" if each.assembler else "-c",
        "-Wno-unused-command-line-argument",
        "-o",
        str(written),
    ]
    if "-fmodules" in arguments:
        arguments.append(f"-fmodules-cache-path={scratch}")
    said = run(command, [*launcher, command.words[0], *own, *arguments, *flags], command.directory)
    if (second := each.assembler) and written.exists():
        given = [str(written) if w == each.assembly else w for w in without_outputs(second.words)]
        folder = second.directory if os.path.isdir(second.directory) else scratch
        run(second, [*given, "-o", str(output)], folder)
    return output.read_bytes() if output.exists() else b"", said
