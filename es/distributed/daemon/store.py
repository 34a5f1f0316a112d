"""A worker's inputs on disk: named by content, capped in size, least recently used out first."""

import hashlib
import itertools
import os
import re
import shutil
import threading
import uuid
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from es.errors import EsError, InputError
from es.files import locked
from es.jobs import Blob
from es.machine import raise_if_exhausted

_NAME = re.compile(r"([0-9a-f]{64})-([0-9]+)")
_BLOCK_BYTES = 4096


class StoreFullError(EsError):
    """A lack of room in the store. There may be room later, or on another worker."""


@dataclass
class _Entry:
    present: bool = False
    verified: bool = False  # A file from an earlier run may have been cut short by a power loss.
    pins: int = 0


def _footprint(blob: Blob) -> int:
    return max(-(-blob.size // _BLOCK_BYTES), 1) * _BLOCK_BYTES


class Store:
    """A worker's cache of the files that clients have sent.

    It takes the first folder under `root` that no worker holds, so a restart finds its files.
    """

    def __init__(self, root: Path, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self._entries: OrderedDict[Blob, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        try:
            self._claim, self.directory = _claim_folder(root.absolute())
            self.blobs, self.scratch = self.directory / "inputs", self.directory / "scratch"
            self.cache = self.directory / "cache"
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self.blobs, self.scratch, self.cache):
                folder.mkdir(exist_ok=True)
            for path in sorted(self.blobs.iterdir(), key=os.path.getmtime):
                if found := _NAME.fullmatch(path.name):
                    self._add(Blob(found[1], int(found[2]), path), _Entry(present=True))
            self._make_room(0)
        except OSError as error:
            raise_if_exhausted(error, root)
            raise InputError(
                f"Cannot keep modules in {root}: {error.strerror}. Name another --store_path."
            ) from None

    def close(self) -> None:
        self._claim.close()

    def locate(self, digest: str, size: int) -> Path:
        return self.blobs / f"{digest}-{size}"

    def pin(self, blobs: Collection[Blob]) -> set[Blob]:
        """Holds room for these distinct blobs until `unpin`. Returns those to be uploaded."""
        if (needed := sum(map(_footprint, blobs))) > self.capacity:
            raise InputError(
                f"The job's inputs take {needed} bytes, and the worker's whole store holds "
                f"{self.capacity}. Raise its --store_mb."
            )
        with self._lock:
            known = [blob for blob in blobs if blob in self._entries]
            new = [blob for blob in blobs if blob not in self._entries]
            if not self._make_room(sum(map(_footprint, new)), keep=known):
                raise StoreFullError("its store is full of modules in use; raise its --store_mb")
            for blob in new:
                self._add(blob, _Entry())
            for blob in blobs:
                self._entries.move_to_end(blob)
                self._entries[blob].pins += 1
        return {blob for blob in blobs if not self._is_intact(blob)}

    def unpin(self, blobs: Collection[Blob]) -> None:
        with self._lock:
            for blob in blobs:
                entry = self._entries[blob]
                entry.pins -= 1
                if not entry.pins and not entry.present:
                    self._remove(blob)

    def admit(self, blob: Blob, upload: Path) -> None:
        """Takes in a checked file. The blob must be pinned."""
        with self._lock:
            upload.replace(blob.path)
            self._entries[blob].present = self._entries[blob].verified = True

    def _is_intact(self, blob: Blob) -> bool:
        entry = self._entries[blob]
        if entry.present and not entry.verified:
            with suppress(OSError):
                entry.verified = Blob.of(blob.path) == blob
        return entry.verified and blob.path.exists()

    def _make_room(self, needed: int, keep: Collection[Blob] = ()) -> bool:
        excess, victims = self.used + needed - self.capacity, []
        for blob, entry in self._entries.items():
            if excess <= 0:
                break
            if not entry.pins and blob not in keep:
                victims.append(blob)
                excess -= _footprint(blob)
        if excess <= 0:
            for blob in victims:
                self._remove(blob)
        return excess <= 0

    def _add(self, blob: Blob, entry: _Entry) -> None:
        self._entries[blob] = entry
        self.used += _footprint(blob)

    def _remove(self, blob: Blob) -> None:
        del self._entries[blob]
        self.used -= _footprint(blob)
        with suppress(OSError):
            blob.path.unlink()


def _claim_folder(root: Path) -> tuple[IO[str], Path]:
    root.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        folder = root / f"worker-{number}"
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(BlockingIOError):
            return locked(folder / "lock", wait=False), folder
    raise AssertionError


class Upload:
    """One pinned blob on its way in. A fault is kept for `finish`, since more chunks will come."""

    def __init__(self, store: Store, blob: Blob) -> None:
        self._store, self._blob = store, blob
        self._hash, self._size = hashlib.sha256(), 0
        self._path = store.scratch / f"upload-{uuid.uuid4().hex}"
        self._disk_error: OSError | None = None

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._blob.size or self._disk_error:
            return
        self._hash.update(data)
        try:
            with open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                file.write(data)
        except OSError as error:
            self._disk_error = error

    def finish(self) -> None:
        try:
            if self._disk_error:
                raise self._disk_error
            if problem := self._mismatch():
                raise InputError(f"The upload {problem}. Did the corpus change during the run?")
            self._store.admit(self._blob, self._path)
        except OSError as error:
            raise StoreFullError(
                f"it cannot write to its store in {self._store.directory}: {error.strerror}"
            ) from None
        finally:
            self.discard()

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _mismatch(self) -> str | None:
        if self._size > self._blob.size:
            return f"is larger than the {self._blob.size} bytes declared"
        if self._size < self._blob.size or self._hash.hexdigest() != self._blob.digest:
            return f"is corrupt: it does not have the SHA-256 digest {self._blob.digest[:12]}"
        return None
