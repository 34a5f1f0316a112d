"""Asking workers what they are and what they are doing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.message import Message

from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto.worker_pb2_grpc import WorkerStub
from es.distributed.remote.diagnosis import diagnose
from es.distributed.remote.roster import Roster
from es.distributed.transport import Address, Keys

_SECONDS = 10


def worker_status(workers: Roster | Sequence[Address], keys: Keys) -> list[dict[str, Any]]:
    """For each worker its `Description`, or else an "error"."""
    members = (workers if isinstance(workers, Roster) else Roster(workers)).members()

    def ask(address: Address, host: str) -> dict[str, Any]:
        keys.check_client(address)
        try:
            with keys.channel(address, host) as channel:
                describe = WorkerStub(channel).Describe
                found = describe(pb.DescribeRequest(), timeout=_SECONDS, metadata=keys.metadata)
        except grpc.RpcError as error:
            return {"address": str(address), "error": diagnose(error, address, host, keys).reason}
        return {"address": str(address), **as_dict(found)}

    with ThreadPoolExecutor(32) as threads:
        return list(threads.map(ask, members, members.values()))


def as_dict(message: Any) -> dict[str, Any]:
    # Protobuf's own JSON leaves out zeros and quotes large numbers.
    return {field.name: _plain(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    return as_dict(value) if isinstance(value, Message) else list(map(_plain, value))
