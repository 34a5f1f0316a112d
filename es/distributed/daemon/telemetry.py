"""What an operator sees of a worker: JSON lines on stderr, and Prometheus metrics."""

import contextlib
import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    start_http_server,
)

from es.distributed.transport import Address
from es.errors import InputError


def log(event: str, level: str = "info", **fields: object) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = json.dumps({"time": time, "level": level, "event": event, **fields}, default=str)
    with contextlib.suppress(OSError):  # A full log must not stop the work.
        sys.stderr.write(f"{line}\n")


class WorkerMetrics:
    """The counters and gauges that a worker offers to Prometheus."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.jobs = Counter("es_worker_jobs", "Jobs answered.", ["outcome"], registry=registry)
        self.uploaded = Counter("es_worker_upload_bytes", "Input received.", registry=registry)
        self.cpu_seconds = Histogram(
            "es_worker_job_cpu_seconds",
            "The compiler's CPU time for a job.",
            buckets=[0.03, 0.1, 0.3, 1, 3, 10, 30, 100],
            registry=registry,
        )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"es_worker_{name}", meaning, registry=self._registry).set_function(read)

    def serve(self, address: Address) -> Address:
        try:
            server, _ = start_http_server(address.port, address.host, self._registry)
        except OSError as error:
            raise InputError(
                f"Cannot serve metrics on {address}: {error.strerror}. "
                "Name another --metrics_listen."
            ) from None
        return address._replace(port=server.server_port)
