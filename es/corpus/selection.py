"""Choosing the part of a build that goes into a corpus, and naming its sources."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from es.errors import InputError


@dataclass(frozen=True)
class Selection:
    """The user's --include and --exclude patterns, matched against source and object paths."""

    include: str | None = None
    exclude: str | None = None

    def __post_init__(self) -> None:
        for flag, pattern in (("--include", self.include), ("--exclude", self.exclude)):
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise InputError(
                    f"{flag} {pattern} is not a regular expression ({error}). "
                    "Write it like 'tests/|_test\\.cc$'."
                ) from None

    def takes(self, *paths: str) -> bool:
        if self.exclude and any(re.search(self.exclude, path) for path in paths):
            return False
        return not self.include or any(re.search(self.include, path) for path in paths)


def common_folder(files: Iterable[str]) -> str:
    """The deepest folder that holds all of these absolute paths."""
    return os.path.commonpath({os.path.dirname(file) for file in files} or {"/"})


def within(folder: str, path: str) -> str:
    """The path relative to the folder, or the whole path if it lies outside."""
    return path.removeprefix(folder.rstrip("/") + "/")
