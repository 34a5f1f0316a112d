"""Letting a ThinLTO link compile only the modules that changed since the slot's last link.

lld's own cache does the work, but has two gaps. Its keys overlook LLVM's options, so entries pass
only between links with equal arguments. And a module that it skips leaves no remarks, so those of
the last link stand in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from es.compiler.job import LinkJob

_CACHE, _EXTRACTED = "thinlto-cache", "extracted"


@dataclass
class ThinLtoReuse:
    """What one slot keeps of its last link."""

    _recipe: tuple[str, LinkJob] | None = None
    _entries: Mapping[str, bytes] = field(default_factory=dict)  # lld's cache, by file name.
    _remarks: Mapping[str, bytes] = field(default_factory=dict)
    _extracted: Sequence[bytes] = ()

    def prepare(self, job: LinkJob, folder: Path) -> list[str]:
        """Lays out the cache, and returns the flags that use it."""
        if not job.saves_objects:  # Only the objects show which entries a link used.
            return []
        if (recipe := (job.series, replace(job, files=()))) != self._recipe:
            self._recipe, self._entries, self._remarks = recipe, {}, {}
        (folder / _CACHE).mkdir()
        for name, content in self._entries.items():
            (folder / _CACHE / name).write_bytes(content)
        return [
            f"--thinlto-cache-dir={folder / _CACHE}",
            "--thinlto-cache-policy=cache_size=0%",
            f"--why-extract={folder / _EXTRACTED}",
        ]

    def complete(
        self, job: LinkJob, folder: Path, objects: Sequence[bytes], remarks: Mapping[str, bytes]
    ) -> Mapping[str, bytes] | None:
        """The remarks of all modules, or None if the link must run again without the cache."""
        if not job.saves_objects:
            return remarks
        # Remarks are filed by each module's place in the link, which archives may change.
        rows = (folder / _EXTRACTED).read_bytes().splitlines()
        extracted = [row.split(b"\t")[1] for row in rows if b"\t" in row]
        if self._entries and extracted != self._extracted:
            self._recipe = None
            return None
        files = (folder / _CACHE).glob("llvmcache-*")
        new = {file.name: file.read_bytes() for file in files if file.name not in self._entries}
        reused = set(objects) - set(new.values())
        kept = {name: content for name, content in self._entries.items() if content in reused}
        self._remarks = {**self._remarks, **remarks} if self._entries else remarks
        self._entries, self._extracted = {**kept, **new}, extracted
        return self._remarks
