"""Running a conversion in a child process.

TensorFlow starts threads, logs freely and keeps hundreds of megabytes; a child takes all that away.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from es.errors import EsError, InputError

REFUSED, NO_TENSORFLOW = 2, 3  # The child's exit codes. Its stdout holds the reason.
_INSTALL = "Run pip install 'es-inliner[tensorflow]', or in a checkout, pip install '.[tensorflow]'"


def convert(direction: str, source: Path, target: Path, purpose: str) -> None:
    """`purpose` starts any message, as in "Reading DIR"."""
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f"{purpose} needs TensorFlow. {_INSTALL}")
    # -P keeps files in the working folder from shadowing libraries.
    command = [sys.executable, "-P", "-m", "es.ship.mlgo", direction, str(source), str(target)]
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "2"},
    )
    reason = done.stdout.strip().rpartition("\n")[2]
    if done.returncode == NO_TENSORFLOW:
        raise InputError(f"{purpose} needs TensorFlow, which does not load ({reason}). {_INSTALL}")
    if done.returncode == REFUSED:
        raise InputError(f"{purpose} failed: {reason}")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise EsError(f"{purpose} failed in TensorFlow (exit {done.returncode}): {last_line}")
