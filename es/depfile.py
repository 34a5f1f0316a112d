"""The Make rules in which a compiler or a linker lists the files that it read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_END_OF_RULE = re.compile(rb"(?<!\\)\n|\Z")
_UNSPELLABLE = re.compile(r"""[\x00-\x1f"&'*;<=>?[\\\]^`|%]""")


def prerequisites(depfile: Path) -> list[str]:
    """The files of the first rule, or none if the tool wrote no depfile."""
    rules = os.fsdecode(depfile.read_bytes()) if depfile.is_file() else ""
    listed = rules.partition(": ")[2].replace("\\\n", " ").partition("\n")[0]
    paths = re.findall(r"(?:\\[ #]|[^ ])+", listed)
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", path) for path in paths]


def add_dependencies(depfile: Path, files: Sequence[Path], phony: bool) -> None:
    """Adds files to the first rule, so that a change to one rebuilds the object.

    `phony` is -MP: each file also gets an empty rule, so that Make outlives its removal.
    """
    if not files or not depfile.is_file():
        return
    rules = depfile.read_bytes()
    names = [os.fsencode(make_escaped(str(file))) for file in files]
    added = b"".join(b" \\\n  " + name for name in names)
    rules = _END_OF_RULE.sub(lambda end: added + end[0], rules, count=1)
    # A new file, since ccache may have linked the old one to its own copy.
    depfile.unlink()
    depfile.write_bytes(rules + b"".join(name + b":\n" for name in names if phony))


def can_be_spelled(path: Path) -> bool:
    """Whether some spelling of the path in a depfile is read rightly by both Make and Ninja."""
    return not _UNSPELLABLE.search(str(path))


def make_escaped(path: str) -> str:
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")
