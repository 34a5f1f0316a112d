"""Letting a ThinLTO link compile only the modules that changed since the slot's last link.

lld's own cache does the work, but has three gaps. Its keys overlook LLVM's options, so entries pass
only between links with equal arguments. A module that it skips leaves no remarks, so those of the
last link stand in. And with a cache, lld saves empty objects, so the entries stand in for those.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from es.binaries.elf import Elf
from es.jobs import LinkJob

_CACHE, _EXTRACTED = "thinlto-cache", "extracted"


class LtoRecords(NamedTuple):
    """What LTO leaves beside the image."""

    objects: Sequence[bytes]
    remarks: Mapping[str, bytes]  # By file name.


class _CachedObject(NamedTuple):
    file_name: str
    source: str  # It tells which entry a new one replaces.
    content: bytes


@dataclass
class ThinLtoReuse:
    """What one slot keeps of its last link."""

    _recipe: tuple[str, LinkJob] | None = None
    _entries: Sequence[_CachedObject] = ()
    _remarks: Mapping[str, bytes] = field(default_factory=dict)
    _modules: tuple[int, Sequence[bytes]] = (0, ())  # How many, and those taken from archives.

    def prepare(self, job: LinkJob, folder: Path) -> list[str]:
        """Lays out the cache, and returns the flags that use it."""
        if (recipe := (job.series, replace(job, files=()))) != self._recipe:
            self._recipe, self._entries = recipe, ()
        (folder / _CACHE).mkdir()
        for entry in self._entries:
            (folder / _CACHE / entry.file_name).write_bytes(entry.content)
        return [
            f"--thinlto-cache-dir={folder / _CACHE}",
            "--thinlto-cache-policy=cache_size=0%",
            f"--why-extract={folder / _EXTRACTED}",
        ]

    def complete(self, folder: Path, left: LtoRecords) -> LtoRecords | None:
        """The records of all modules, or None if the link must run again without the cache."""
        known = {entry.file_name for entry in self._entries}
        files = (folder / _CACHE).glob("llvmcache-*")
        new = [_read_entry(file) for file in files if file.name not in known]
        replaced = {entry.source for entry in new}
        used = [*new, *(entry for entry in self._entries if entry.source not in replaced)]
        # Remarks are filed by each module's place in the link, which archives may change.
        rows = (folder / _EXTRACTED).read_bytes().splitlines()
        modules = len(used), [row.split(b"\t")[1] for row in rows if b"\t" in row]
        if known and modules != self._modules:
            self._recipe = None
            return None
        sources = Counter(entry.source for entry in used)
        self._entries = [entry for entry in used if sources[entry.source] == 1]
        self._remarks = {**self._remarks, **left.remarks} if known else left.remarks
        self._modules = modules
        stand_ins = [] if all(left.objects) else [entry.content for entry in used]
        return LtoRecords([*filter(None, left.objects), *stand_ins], self._remarks)


def _read_entry(file: Path) -> _CachedObject:
    elf = Elf(content := file.read_bytes())
    source = next((elf.symbol_name(symbol) for symbol in elf.symbols if symbol.is_file), "")
    return _CachedObject(file.name, source, content)
