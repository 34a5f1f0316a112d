"""The output folder of a run: its lock, its checkpoint and its log of metrics."""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from es.errors import EsError, InputError
from es.files import locked, write_atomically
from es.machine import raise_if_exhausted
from es.ownership import REPORT_SIGN, require_own
from es.runs.reproducers import close_reproducers

CHECKPOINT_FILE = "checkpoint.npz"
METRICS_FILE = "metrics.jsonl"
CORPUS_PATH_FILE = "corpus_path.txt"
_LOCK_FILE = ".lock"
# A run that ends before its first checkpoint may leave these, each of which begins in this way.
_EARLY_FILES = {
    METRICS_FILE: rb'\A\{"step": \d+, .*"compiles"',
    CORPUS_PATH_FILE: rb"\A/.*\n\Z",
    "sweep.json": rb'\A\{\s*"format_version": \d+,\s*"finished"',
}
_UNFINISHED_WRITE = f".*.{'[0-9a-f]' * 8}.tmp"
_FORMAT_VERSION = 1

Identity = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """All that an exact resume needs: JSON values, and arrays."""

    values: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)


class RunDirectory:
    """The folder of a run, locked for as long as the run uses it.

    `identity` maps each thing that a resume must not change, in words, to its value. `migrate`
    takes a stored identity and this one, and returns the first as this release would write it.
    `writes` has a glob pattern for each other file that the run replaces.
    """

    def __init__(
        self,
        path: Path,
        identity: Mapping[str, Any],
        migrate: Callable[[Identity, Identity], Identity] = lambda stored, wanted: stored,
        writes: Sequence[str] = (),
    ) -> None:
        self.path, self._migrate, self._writes = path, migrate, writes
        self._identity = json.loads(json.dumps(identity))
        self._metrics_bytes = 0
        self._starts_over = False

    def __enter__(self) -> Self:
        try:
            require_own_run(self.path, self._writes)
            self._lock = locked(self.path / _LOCK_FILE, wait=False)
        except BlockingIOError:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose another --output_path."
            ) from None
        except OSError as error:
            raise_if_exhausted(error, self.path)
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --output_path."
            ) from None
        for leftover in self.path.glob(_UNFINISHED_WRITE):
            leftover.unlink()
        close_reproducers(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def start_over(self) -> None:
        """Makes `resume` ignore the checkpoint, which stays on disk until the first `save`."""
        self._starts_over = True

    def resume(self) -> Checkpoint | None:
        """The last checkpoint, if any. Metrics written after it are dropped, to be made again."""
        path, metrics = self.path / CHECKPOINT_FILE, self.path / METRICS_FILE
        if self._starts_over:
            metrics.unlink(missing_ok=True)
            return None
        if not path.exists():
            if (self.path / "policy.json").exists():
                raise InputError(
                    f"{self.path} holds a policy.json but no checkpoint to resume from. "
                    "Choose another --output_path, so that it is not overwritten."
                )
            metrics.unlink(missing_ok=True)
            return None
        header, arrays = _read_checkpoint(path)
        self.require_same_run(header["identity"])
        if metrics.exists():
            # After a power loss the last line may be cut short, and the next must not join it.
            self._metrics_bytes = metrics.read_bytes().rfind(b"\n", 0, header["metrics_bytes"]) + 1
            os.truncate(metrics, self._metrics_bytes)
        return Checkpoint(header["values"], arrays)

    def require_same_run(self, stored: Identity) -> None:
        """Only what both identities name is compared, so that a later release may add a setting."""
        stored = self._migrate(stored, self._identity)
        for key, wanted in self._identity.items():
            if stored.get(key, wanted) != wanted:
                raise InputError(
                    f"{self.path} holds a run with another {key}: {_brief(stored[key])}, not "
                    f"{_brief(wanted)}. Repeat that run's command to resume it, "
                    "or choose another --output_path."
                )

    def save(self, checkpoint: Checkpoint) -> None:
        header = {
            "format_version": _FORMAT_VERSION,
            "identity": self._identity,
            "metrics_bytes": self._metrics_bytes,
            "values": checkpoint.values,
        }
        arrays: dict[str, Any] = {f"array.{name}": a for name, a in checkpoint.arrays.items()}
        buffer = io.BytesIO()
        np.savez(buffer, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        write_atomically(self.path / CHECKPOINT_FILE, buffer.getvalue())

    def record(self, metrics: Mapping[str, Any]) -> None:
        """Appends a line. Call `save` next, or a resume will drop it."""
        path = self.path / METRICS_FILE
        try:
            with path.open("ab") as file:
                file.write(json.dumps(metrics).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
                self._metrics_bytes = file.tell()
        except OSError as error:
            raise EsError(
                f"Cannot write {path}: {error.strerror}. Mend that, and the same command resumes."
            ) from None


def require_own_run(directory: Path, writes: Sequence[str]) -> None:
    """Raises InputError if a run in the folder would replace a file that no run wrote."""
    require_own(report := directory / "report.html", REPORT_SIGN)
    if (directory / CHECKPOINT_FILE).exists():
        return  # It is read before anything is written, and refused unless it is of this run.
    has_held_a_run = report.exists() or (directory / _LOCK_FILE).exists()
    for pattern in (METRICS_FILE, *writes):
        for path in directory.glob(pattern):
            require_own(path, _EARLY_FILES.get(pattern) if has_held_a_run else None)


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Every whole line that is not damaged. It is safe to call while the run is going."""
    path = directory / METRICS_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    metrics = []
    for line in lines:
        with contextlib.suppress(ValueError):
            metrics.append(json.loads(line))
    return [each for each in metrics if isinstance(each, dict)]


def stored_identity(directory: Path) -> Identity:
    """The identity of the run in the folder. It is empty if the folder holds no run."""
    path = directory / CHECKPOINT_FILE
    return _read_checkpoint(path)[0]["identity"] if os.path.isfile(path) else {}


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
            arrays = {k.removeprefix("array."): stored[k] for k in stored.files if k != "header"}
    except (EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise_if_exhausted(error, path.parent)
        raise InputError(
            f"{path} is damaged. Choose another --output_path, and start from the policy.json "
            "beside it."
        ) from None
    if header["format_version"] != _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer es-inliner. Upgrade to resume it.")
    return header, arrays


def _brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 90 else f"{text[:90]}…"
