import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "demo" / "run.sh"


@pytest.mark.slow
def test_the_demo_shows_a_smaller_program_that_works(toolchain, tmp_path):
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CLANG": str(toolchain.clang),
        "MAKELEVEL": "1",  # As under `make demo`.
        "DEMO_OUTPUT": str(tmp_path / "a folder"),
        "DEMO_TRAINING_COMPILES": "50",
        "DEMO_TUNING_COMPILES": "50",
    }
    done = subprocess.run(["sh", SCRIPT], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    plain, trained, tuned = map(int, re.findall(r"(\d+) bytes +[\d.]+% saved", done.stdout))
    assert max(trained, tuned) < plain
