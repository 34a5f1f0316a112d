"""The user's own commands, which measure or test an image. They run on this machine only."""

import contextlib
import math
import os
import re
import selectors
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es.errors import InputError
from es.processes.limited import raise_machine_fault
from es.processes.sandbox import Sandbox
from es.processes.watchdog import watched_session

_KEPT_BYTES = 4000
_PIPE_BYTES = 1 << 20  # One read of this size empties any pipe.
_POLL_SECONDS = 0.05
_SIZE_EXAMPLE = "--size_command 'gzip -c {output} | wc -c'"


class CommandOutcome(NamedTuple):
    """How a command ended, and the end of what it printed."""

    exit_code: int | None  # None if it ran out of time.
    stdout: str
    stderr: str

    @property
    def printed(self) -> str:
        return (self.stdout + self.stderr).strip()

    def raise_machine_fault(self, tool: str, folder: Path, runs_tests: bool = False) -> None:
        """Raises MachineError if the machine spoilt this command, which writes in `folder`."""
        if self.exit_code:
            raise_machine_fault(tool, self.exit_code, self.printed, folder, runs_tests=runs_tests)
        elif not runs_tests:
            # A shell reports only its last step, so success may hide a file that was cut short.
            raise_machine_fault(tool, 0, self.stderr, folder, runs_tests=True)


def run_to_end(
    words: Sequence[str],
    directory: Path | None = None,
    seconds: float | None = None,
    sandbox: Sandbox | None = None,
) -> CommandOutcome:
    """Runs a command, none of whose children outlives it or us.

    Its output goes to no file, so a full disk cannot hide it and an endless loop cannot fill one.
    """
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    start = sandbox.start if sandbox else subprocess.Popen
    with watched_session(words, directory, start) as process, selectors.PollSelector() as pipes:
        assert process.stdout
        assert process.stderr
        tails = {process.stdout.fileno(): b"", process.stderr.fileno(): b""}
        for pipe in tails:
            pipes.register(pipe, selectors.EVENT_READ)

        def read(wait: float) -> None:
            for key, _ in pipes.select(wait):
                if not (chunk := os.read(key.fd, _PIPE_BYTES)):
                    pipes.unregister(key.fd)
                tails[key.fd] = (tails[key.fd] + chunk)[-_KEPT_BYTES:]

        # A child in the background may keep the pipes open after the command has ended.
        while pipes.get_map() and process.poll() is None and time.monotonic() < deadline:
            read(_POLL_SECONDS)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(None if seconds is None else max(deadline - time.monotonic(), 0))
        read(0)
        stdout, stderr = (tail.decode(errors="replace") for tail in tails.values())
        return CommandOutcome(process.returncode, stdout, stderr)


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

    def printed_time(self, image: Path) -> float:
        done = self._run(image)
        found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d\d?)?)[ \t]*[^\d\s]*\s*", done.stdout)
        if done.exit_code != 0 or not found:
            fix = "\nIt must succeed and print one number, such as seconds or cycles."
            raise InputError(self._account_of(done), fix)
        return float(found[1])

    def failure(self, image: Path) -> str | None:
        """How the command ended and what it printed, unless it succeeded."""
        done = self._run(image)
        return None if done.exit_code == 0 else self._account_of(done)

    def _run(self, image: Path) -> CommandOutcome:
        script = re.sub(r"""(["']?)\{output\}\1""", lambda _: shlex.quote(str(image)), self.text)
        done = run_to_end(["/bin/sh", "-c", script], seconds=self.seconds)
        done.raise_machine_fault(self.flag, image.parent, runs_tests=self.flag != "--size_command")
        return done

    def _account_of(self, done: CommandOutcome) -> str:
        ending = f"exited with {done.exit_code}"
        if done.exit_code is None:
            ending = f"ran past --check_deadline ({self.seconds:g} s)"
        return f"{self.flag} {ending} and printed:\n{done.printed or '(nothing)'}"
