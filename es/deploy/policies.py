"""Finding the policy that a `--policy` value names."""

import os
from pathlib import Path

from es.policy.file import read_policy
from es.policy.policy import COMPILER, Policy


def load_policy(name: str | Path) -> Policy:
    """`compiler`, a policy file, or the output folder of a run."""
    if name == "compiler":
        return COMPILER
    path = Path(os.path.expanduser(name))
    return read_policy(path / "policy.json" if path.is_dir() else path)
