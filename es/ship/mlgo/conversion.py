"""Running a conversion in a child process.

TensorFlow starts threads, logs freely and keeps hundreds of megabytes; a child takes all that away.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from es.errors import EsError, InputError

_REFUSED, _NO_TENSORFLOW = 2, 3  # The child's exit codes. Its stdout holds the reason.
_INSTALL = "Run pip install 'es-inliner[tensorflow]', or in a checkout, pip install '.[tensorflow]'"


def convert(task: str, source: Path, target: Path, purpose: str, *more: str) -> None:
    """Has the child call `task`, a function of this package such as "traces.write_table".

    It gets `source`, `target` and `more`. `purpose` starts any message, as in "Reading DIR".
    """
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f"{purpose} needs TensorFlow. {_INSTALL}")
    # -P keeps files in the working folder from shadowing libraries.
    command = [sys.executable, "-P", "-m", __name__, task, str(source), str(target), *more]
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "2"},
    )
    reason = done.stdout.strip().rpartition("\n")[2]
    if done.returncode == _NO_TENSORFLOW:
        raise InputError(f"{purpose} needs TensorFlow, which does not load ({reason}). {_INSTALL}")
    if done.returncode == _REFUSED:
        raise InputError(f"{purpose} failed: {reason}")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise EsError(f"{purpose} failed in TensorFlow (exit {done.returncode}): {last_line}")


def _run_in_child(task: str, source: str, target: str, *more: str) -> int:
    module, _, function = task.partition(".")
    try:
        importlib.import_module("tensorflow")
        run = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    except ImportError as error:
        print(" ".join(str(error).split())[:200])
        return _NO_TENSORFLOW
    try:
        run(Path(source), Path(target), *more)
    except InputError as error:
        print(error)
        return _REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(_run_in_child(*sys.argv[1:]))
