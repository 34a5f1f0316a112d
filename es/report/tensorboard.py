"""A run's metrics as TensorBoard events."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter


class EventLog(contextlib.AbstractContextManager["EventLog"]):
    """A copy of a run's metrics for TensorBoard.

    Starts afresh from the `earlier` metrics, so that a resume leaves no gap and no repeat.

    metrics.jsonl is the record: a failure to write this copy does not stop a run.
    """

    def __init__(self, directory: Path, earlier: Iterable[Mapping[str, Any]]) -> None:
        # tensorboardX's own writer has a thread, which hangs the run when the disk is full.
        self._writer = None
        with contextlib.suppress(OSError):
            directory.mkdir(exist_ok=True)
            self._writer = RecordWriter(str(directory / "events.out.tfevents.run"))
        self._write(file_version="brain.Event:2")
        for metrics in earlier:
            self.add(metrics)

    def __exit__(self, *_: object) -> None:
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.close()

    def add(self, metrics: Mapping[str, Any]) -> None:
        values = [
            {"tag": name, "simple_value": float(value)}
            for name, value in metrics.items()
            if isinstance(value, int | float) and name != "step"
        ]
        self._write(step=metrics["step"], summary={"value": values})

    def _write(self, **fields: Any) -> None:
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
                self._writer.flush()
