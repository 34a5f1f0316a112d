"""What a worker is waiting for, as its status and its log tell an operator."""

from collections import Counter
from collections.abc import Sequence

from es.distributed.daemon.telemetry import log
from es.distributed.proto import worker_pb2 as pb

_SAMPLES = 10  # The log follows what most of so many looks found, since jobs come in bursts.


def waiting_for(
    clients: Sequence[pb.Client], slots: int, draining: bool, is_stale: bool, is_store_full: bool
) -> str:
    """What keeps the worker from doing more. A stale one has a compiler that has changed."""
    causes = {
        "its last jobs": draining,
        "a restart": is_stale,
        "clients": not clients,
        "free slots": sum(client.running + client.queued for client in clients) >= slots,
        "room in its store": is_store_full,
        "uploads": any(client.uploading for client in clients),
    }
    return next((cause for cause, holds in causes.items() if holds), "jobs")


class WaitLog:
    """Logs a line whenever a worker has come to wait mostly for something else."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._logged = ""

    def note(self, description: pb.Description) -> None:
        self._seen[description.waiting_for] += 1
        if self._seen.total() < _SAMPLES:
            return
        [(cause, _)], self._seen = self._seen.most_common(1), Counter()
        if cause != self._logged:
            self._logged, load = cause, description.load
            clients = [client.name for client in description.clients]
            log(
                "waiting",
                waiting_for=cause,
                running=load.running,
                queued=load.queued,
                clients=clients,
            )
