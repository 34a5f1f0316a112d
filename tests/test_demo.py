import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "demo" / "run.sh"


@pytest.mark.slow
def test_the_demo_shows_smaller_programs_that_work(toolchain, tmp_path):
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CLANG": str(toolchain.clang),
        "MAKELEVEL": "1",  # As under `make demo`.
        "DEMO_OUTPUT": str(tmp_path / "a folder"),
        "DEMO_BUILDS": "6",
        "DEMO_COMPILES": "180",
    }
    done = subprocess.run(["sh", SCRIPT], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rebuilt = re.findall(r"(\d+) -> +(\d+) bytes,", done.stdout)
    reported = re.findall(r"%; (\d+) -> (\d+)\)", done.stdout.replace(",", ""))
    assert len(rebuilt) == 3 and rebuilt == reported[:3]
    assert re.search(r"Trained for [1-9]", done.stdout)
    assert all(int(after) < int(before) for before, after in rebuilt)
