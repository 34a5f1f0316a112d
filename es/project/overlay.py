"""A view of the current folder in which some files are replaced, for a link to run in."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path


def overlaid_folder(replaced: Mapping[str, str], root: Path) -> Path:
    """The current folder's stand-in under `root`. Each relative path leads to its replacement.

    All else in the folders on their way is a symbolic link to the user's own file.
    """
    here = Path.cwd()
    files = {Path(os.path.normpath(here / name)): file for name, file in replaced.items()}
    folders = {here, *here.parents, *(folder for path in files for folder in path.parents)}
    for folder in folders:
        Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        os.symlink(file, f"{root}{path}")
    for folder in folders:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in folder.iterdir():
                if entry not in folders and entry not in files:
                    os.symlink(entry, f"{root}{entry}")
    return Path(f"{root}{here}")
