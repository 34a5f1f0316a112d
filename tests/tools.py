"""Releases of clang and ccache that are newer than Debian's, for the slow tests.

python -m tests.tools    # Fetches them from conda-forge into build/tools.
"""

from pathlib import Path

import pytest

from es.compilers.clang.fetch import install_afresh
from es.compilers.clang.installation import FETCHED_MARK

FOLDER = Path(__file__).parents[1] / "build" / "tools"
PACKAGES = {"clang-23": "clangxx 23.*", "ccache-4.14": "ccache 4.14.*"}


def fetched_tool(name):
    """The program's path. The test is skipped if it has not been fetched."""
    if not (FOLDER / name / FETCHED_MARK).exists():
        pytest.skip(f"{name} is not in {FOLDER}; `python -m tests.tools` fetches it")
    return FOLDER / name / "bin" / name.partition("-")[0]


if __name__ == "__main__":
    for name, package in PACKAGES.items():
        if not (FOLDER / name / FETCHED_MARK).exists():
            install_afresh([package], FOLDER / name)
