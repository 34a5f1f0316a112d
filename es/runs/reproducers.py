"""Keeping what is needed to repeat a failed compile."""

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path

from es.compilers.clang.corpus import Module
from es.compilers.clang.execute import plain_command
from es.compilers.clang.toolchain import Toolchain
from es.errors import EsError
from es.jobs import Job, Result
from es.policy.file import write_policy

FAILURES_FOLDER = "failures"
_MOST_KEPT = 20


def save_reproducer(
    run: Path, toolchain: Toolchain, module: Module, job: Job, result: Result
) -> None:
    """Writes `failures/MODULE/`, with the message and a script, for a module's first failure."""
    root = run / FAILURES_FOLDER
    folder = root / re.sub(r"[^\w.-]", "_", module.label)[-120:]
    # A reproducer is a courtesy: failing to write one must not stop the run.
    with contextlib.suppress(OSError, EsError):
        root.mkdir(exist_ok=True)
        if result.failure is None or folder.exists() or len(list(root.iterdir())) >= _MOST_KEPT:
            return
        folder.mkdir()
        shutil.copyfile(job.module.path, folder / "module.bc")
        if job.thinlto_index:
            shutil.copyfile(job.thinlto_index.path, folder / "module.thinlto.bc")
        command = plain_command(job, toolchain)
        if not job.policy.is_compiler:
            write_policy(job.policy, folder / "policy.json")
            command = ["es_cc", "--policy", "policy.json", "--source", job.source, *command]
        script = folder / "reproduce.sh"
        lines = f'#!/bin/sh\ncd "$(dirname "$0")" &&\nexec {shlex.join(command)}\n'
        script.write_bytes(os.fsencode(lines))
        script.chmod(0o755)
        failure = result.failure
        (folder / "message.txt").write_text(
            f"{module.label}: {failure.kind.value}\n{failure.message}\n", errors="backslashreplace"
        )
