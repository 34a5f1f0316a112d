"""Keeping what is needed to repeat a failed compile, or one that gave wrong code."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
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
    # A reproducer is a courtesy: failing to write one must not stop the run.
    with contextlib.suppress(OSError, EsError):
        if (failure := result.failure) and (folder := _new_folder(run, module.label)):
            _write_compile(folder, module, job)
            message = f"{module.label}: {failure.kind.value}\n{failure.message}\n"
            (folder / "message.txt").write_text(message, errors="backslashreplace")


def save_difference(
    run: Path, function: str, message: str, images: Mapping[str, bytes], jobs: Mapping[Module, Job]
) -> Path | None:
    """Writes a folder with both images, and with the compiles of the code that ran."""
    with contextlib.suppress(OSError, EsError):
        if folder := _new_folder(run, f"difference-{function}"):
            (folder / "message.txt").write_text(f"{message}\n", errors="backslashreplace")
            for name, data in images.items():
                (folder / name).write_bytes(data)
            for module, job in jobs.items():
                _write_compile(make_private_folder(folder / _file_name(module.name)), module, job)
            return folder
    return None


def _new_folder(run: Path, name: str) -> Path | None:
    root = run / FAILURES_FOLDER
    root.mkdir(0o700, exist_ok=True)
    if (folder := root / _file_name(name)).exists() or len(list(root.iterdir())) >= _MOST_KEPT:
        return None
    folder.mkdir(0o700)
    return folder


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text)[-120:]


def _write_compile(folder: Path, module: Module, job: Job) -> None:
    command = module.compiler.reproducer(job, folder)
    script = folder / "reproduce.sh"
    script.write_bytes(
        os.fsencode(f'#!/bin/sh\ncd "$(dirname "$0")" &&\nexec {shlex.join(command)}\n')
    )
    script.chmod(0o755)
