"""Keeping what is needed to repeat a failed compile."""

import contextlib
import os
import re
import shlex
from pathlib import Path

from es.compilers.base import Module
from es.errors import EsError
from es.files import make_private_folder
from es.jobs import Job, Result

FAILURES_FOLDER = "failures"
_MOST_KEPT = 20


def close_reproducers(run: Path) -> None:
    """Lets only their owner read the reproducers that a folder already holds."""
    for script in (run / FAILURES_FOLDER).glob("*/reproduce.sh"):
        make_private_folder(script.parent)


def save_reproducer(run: Path, module: Module, job: Job, result: Result) -> None:
    """Writes `failures/MODULE/`, with the message and a script, for a module's first failure."""
    root = run / FAILURES_FOLDER
    folder = root / re.sub(r"[^\w.-]", "_", module.label)[-120:]
    # A reproducer is a courtesy: failing to write one must not stop the run.
    with contextlib.suppress(OSError, EsError):
        root.mkdir(0o700, exist_ok=True)
        if result.failure is None or folder.exists() or len(list(root.iterdir())) >= _MOST_KEPT:
            return
        folder.mkdir(0o700)
        command = module.compiler.reproducer(job, folder)
        script = folder / "reproduce.sh"
        lines = f'#!/bin/sh\ncd "$(dirname "$0")" &&\nexec {shlex.join(command)}\n'
        script.write_bytes(os.fsencode(lines))
        script.chmod(0o755)
        failure = result.failure
        (folder / "message.txt").write_text(
            f"{module.label}: {failure.kind.value}\n{failure.message}\n", errors="backslashreplace"
        )
