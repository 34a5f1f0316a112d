"""Running clang's driver and front end in a build's folder, without writing into it."""

import os
import re
import subprocess
from collections.abc import Sequence

from es.compilers.clang.extraction.store import SkipError
from es.compilers.driver_flags import without
from es.compilers.gnu_driver import printed_jobs
from es.processes.limited import run_tool

_SECONDS = 900

_OUTPUT_PAIRS = re.compile(
    r"-o|-MT|-dependency-(?:file|dot)|-header-include-file|-split-dwarf-output|-stack-usage-file"
    r"|-opt-record-(?:file|passes|format)|-serialize-diagnostic-file|-diagnostic-log-file"
    r"|-index-(?:store|unit-output)-path|-module-dependency-dir|-load|-add-plugin|-plugin-arg-.*"
)
_OUTPUT_WORDS = re.compile(
    r"-ftime-trace.*|-stats-file.*|-fmodule-output.*|-fmodules-cache-path=.*"
)


def cc1_jobs(driver: Sequence[str], arguments: Sequence[str], directory: str) -> list[list[str]]:
    """The `-cc1` commands that the driver would run, without their outputs and plugins.

    Each ends with `-x`, the language and the input. Raises SkipError if the driver refuses.
    """
    while True:
        done = _run([*driver, "-###", *arguments], directory)
        said = os.fsdecode(done.stderr)
        # A command that also links may name objects that are gone.
        gone = re.findall(r"error: no such file or directory: '(.*\.(?:o|a|so[.\d]*))'", said)
        if set(gone).isdisjoint(arguments):
            break
        arguments = [word for word in arguments if word not in gone]
    if done.returncode or re.search(r"^\S+: error: ", said, re.MULTILINE):
        raise SkipError(first_error(said))
    jobs = [job for job in printed_jobs(said) if job[1:2] == ["-cc1"] and job[-3] == "-x"]
    return [without(job, _OUTPUT_PAIRS, _OUTPUT_WORDS) for job in jobs]


def run_cc1(command: Sequence[str], directory: str, output: str) -> None:
    """Runs a `-cc1` command that writes `output`, and raises SkipError if it does not."""
    done = _run([*command, "-o", output], directory, os.path.dirname(output))
    if done.returncode or not os.path.exists(output):
        raise SkipError(first_error(os.fsdecode(done.stderr)))


def first_error(said: str) -> str:
    """The first error in clang's output, as the reason for skipping a module."""
    errors = (line for line in said.splitlines() if "error: " in line)
    error = next(errors, said.strip().partition("\n")[0] or "clang failed without a message")
    if missing := re.search(r"'(.*)' file not found", error):
        return f"{missing[1]} is not found; if it is generated, run the build first"
    return error[:500]


def _run(
    command: Sequence[str], directory: str, *written: str
) -> "subprocess.CompletedProcess[bytes]":
    try:
        return run_tool(command, *written, cwd=directory, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise SkipError(f"clang took over {_SECONDS} s") from None
    except OSError as error:
        raise SkipError(f"cannot run clang: {error.strerror} ({error.filename})") from None
