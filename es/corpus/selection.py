"""Choosing the part of a build that goes into a corpus."""

import re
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
