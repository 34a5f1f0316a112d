"""Turning a command of ld.lld into the arguments and files of a job."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from es.compilers.gnu_driver import expand_response_files
from es.jobs import Blob
from es.linkers import lld_arguments as lld
from es.linkers.execute import ROOT
from es.linkers.words import files_read
from es.project.link import LinkCommand

_SCRATCH = "/es-scratch"  # Stands for the link's temporary folder, so that equal links are equal.

PackedLink = tuple[tuple[str, ...], tuple[tuple[str, Blob], ...]]


class LinkPacker:
    """Packs the links of one project, from any thread.

    Files that are new in a link also go to `spool`, and stay there while any job needs them. A
    worker asks for a file by its digest, perhaps after the link that first named it has ended.
    """

    def __init__(self, spool: Path) -> None:
        self._spool, self._lock = spool, threading.Lock()
        self._users: Counter[Path] = Counter()
        self._lasting: dict[tuple[str, int, int], Blob] = {}  # Libraries and the like.

    @contextlib.contextmanager
    def packed(self, command: LinkCommand, scratch: Path) -> Iterator[PackedLink]:
        """Raises InputError for an argument that no job can hold."""
        directory = str(command.directory or Path.cwd())
        arguments = lld.read_arguments(expand_response_files(list(command.words[1:]), directory))
        sysroot = next((each.value for each in reversed(arguments) if each.name == "sysroot"), "")
        naming = [str(each) for each in arguments if each.is_path or each.name == lld.LIBRARY]
        paths = files_read(["ld.lld", *naming, "-o", os.devnull], directory, sysroot or "")

        def inside(path: str) -> str:
            if ".." in path.split("/"):
                folder, name = os.path.split(os.path.join(directory, path))
                path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            elif not os.path.isabs(path):
                return path
            for spelling in (str(scratch), os.path.realpath(scratch)):
                path = path.replace(spelling, _SCRATCH)
            return ROOT + path

        words = (
            str(each._replace(value=inside(each.value or "/")) if each.is_path else each)
            for each in arguments
        )
        with contextlib.ExitStack() as stack:
            files = {
                os.path.normpath(inside(path)): self._blob(Path(directory, path), scratch, stack)
                for path in paths
            }
            yield tuple(words), tuple(files.items())

    def _blob(self, file: Path, scratch: Path, stack: contextlib.ExitStack) -> Blob:
        real = Path(os.path.realpath(file))
        if real.is_relative_to(os.path.realpath(scratch)):
            return stack.enter_context(self._spooled(real))
        status = real.stat()
        key = (str(real), status.st_size, status.st_mtime_ns)
        if key not in self._lasting:
            self._lasting[key] = Blob.of(real)
        return self._lasting[key]

    @contextlib.contextmanager
    def _spooled(self, file: Path) -> Iterator[Blob]:
        blob = Blob.of(file)
        kept = self._spool / blob.digest
        with self._lock:
            if not self._users[kept]:
                kept.hardlink_to(file)
            self._users[kept] += 1
        try:
            yield replace(blob, path=kept)
        finally:
            with self._lock:
                self._users[kept] -= 1
                if not self._users[kept]:
                    del self._users[kept]
                    kept.unlink(missing_ok=True)
