"""The Make rules in which a compiler or a linker lists the files that it read."""

import os
import re
from pathlib import Path


def prerequisites(depfile: Path) -> list[str]:
    """The files of the first rule, or none if the tool wrote no depfile."""
    rules = os.fsdecode(depfile.read_bytes()) if depfile.is_file() else ""
    listed = rules.partition(": ")[2].replace("\\\n", " ").partition("\n")[0]
    paths = re.findall(r"(?:\\[ #]|[^ ])+", listed)
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", path) for path in paths]
