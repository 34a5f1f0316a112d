"""Noting a build's compiles as they run, for builds that write no compilation database.

Each command gets an ordinary compilation database of its own, so parallel jobs need no lock.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

from es.compilers.driver_flags import COMPILER_CHECK
from es.compilers.gnu_driver import OBJECT_SUFFIXES, Invocation
from es.errors import EsError, InputError
from es.files import write_atomically
from es.tool_names import compiler_position

_NO_OBJECT = frozenset({"-E", "-M", "-MM", "-###", "-fsyntax-only"})


def record_compile(directory: str, command: list[str]) -> None:
    """Records `command`, which is about to run in this folder, if it compiles or links.

    A later command for the same output replaces the record. Links are kept only so that es_corpus
    can list the objects whose compiles are missing.
    """
    folder, here = Path(os.path.expanduser(directory)), os.getcwd()
    if not folder.is_absolute() and os.environ.get("MAKELEVEL", "0") not in ("0", "1"):
        raise InputError(
            f"--record {directory} would name another folder in each one that make enters. "
            f"Give an absolute path, as in --record $PWD/{directory}."
        )
    compiler, *arguments = command[compiler_position(command) :]
    invocation = Invocation(arguments)
    sources, output = [*invocation.sources, *invocation.other_sources], invocation.output
    objects = [word for word in invocation.words if word.endswith(OBJECT_SUFFIXES)]
    files = sources or (objects[:1] if invocation.links else [])
    if not files or not _NO_OBJECT.isdisjoint(invocation.flags) or output == os.devnull:
        return
    if any(COMPILER_CHECK.search(os.path.join(here, path)) for path in (*files, output)):
        return
    # Builds delete their response files afterwards, so the record holds their words.
    words = [shutil.which(compiler) or compiler, *invocation.words]
    entries = [{"directory": here, "file": file, "arguments": words} for file in files]
    name = hashlib.sha256(json.dumps([here, sources, output]).encode()).hexdigest()[:24]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EsError(f"Cannot make {folder}: {error.strerror}. Record elsewhere.") from None
    write_atomically(folder / f"{name}.compile.json", json.dumps(entries))
