"""The user's own commands, which measure or test an image. They run on this machine only."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from es.errors import InputError

_KEPT_BYTES = 4000
_SIZE_EXAMPLE = "--size_command 'gzip -c {output} | wc -c'"


class CommandOutcome(NamedTuple):
    """How a command ended, and the end of what it printed."""

    exit_code: int | None  # None if it ran out of time.
    stdout: str
    stderr: str

    @property
    def printed(self) -> str:
        return (self.stdout + self.stderr).strip()


def run_to_end(
    words: Sequence[str], directory: Path | None = None, seconds: float | None = None
) -> CommandOutcome:
    """Runs a command in a process group of its own, so that none of its children outlives it."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            words,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            exit_code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return CommandOutcome(exit_code, _tail(stdout), _tail(stderr))


@dataclass(frozen=True)
class UserCommand:
    """A shell command that a flag gave, in which `{output}` stands for the linked file."""

    flag: str
    text: str
    seconds: float | None = None  # A wrong build may loop for ever.

    def __post_init__(self) -> None:
        if "{output}" not in self.text:
            raise InputError(
                f"{self.flag} needs {{output}}, which stands for the linked file, as in "
                f"{_SIZE_EXAMPLE} or --check_command './run_tests.sh {{output}}'."
            )

    def printed_size(self, image: Path) -> int:
        done = self._run(image)
        found = re.fullmatch(r"\s*(\d+|0x[0-9a-fA-F]+)(?:[ \t]+[^\d\s][^\n]*)?\s*", done.stdout)
        if done.exit_code != 0 or not found:
            fix = f"\nIt must succeed and print one number of bytes, as in {_SIZE_EXAMPLE}."
            raise InputError(self._account_of(done), fix)
        return int(found[1], 16 if found[1].startswith("0x") else 10)

    def failure(self, image: Path) -> str | None:
        """How the command ended and what it printed, unless it succeeded."""
        done = self._run(image)
        return None if done.exit_code == 0 else self._account_of(done)

    def _run(self, image: Path) -> CommandOutcome:
        script = re.sub(r"""(["']?)\{output\}\1""", lambda _: shlex.quote(str(image)), self.text)
        return run_to_end(["/bin/sh", "-c", script], seconds=self.seconds)

    def _account_of(self, done: CommandOutcome) -> str:
        ending = f"exited with {done.exit_code}"
        if done.exit_code is None:
            ending = f"ran past --check_deadline ({self.seconds:g} s)"
        return f"{self.flag} {ending} and printed:\n{done.printed or '(nothing)'}"


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
    return file.read().decode(errors="replace")
