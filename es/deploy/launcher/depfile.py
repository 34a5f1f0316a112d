"""Adding the policy to a compile's Make rule, so that a changed policy rebuilds the object."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_END_OF_RULE = re.compile(rb"(?<!\\)\n|\Z")


def add_dependencies(depfile: Path, files: Sequence[Path], phony: bool) -> None:
    """`phony` is -MP: each file also gets an empty rule, so that Make outlives its removal."""
    if not files or not depfile.is_file():
        return
    rules = depfile.read_bytes()
    names = [os.fsencode(make_escaped(str(file))) for file in files]
    added = b"".join(b" \\\n  " + name for name in names)
    rules = _END_OF_RULE.sub(lambda end: added + end[0], rules, count=1)
    # A new file, since ccache may have linked the old one to its own copy.
    depfile.unlink()
    depfile.write_bytes(rules + b"".join(name + b":\n" for name in names if phony))


def make_escaped(path: str) -> str:
    return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")
