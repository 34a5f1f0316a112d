"""Asking workers what they are and what they are doing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from es.distributed.proto import worker_pb2 as pb
from es.distributed.proto.worker_pb2_grpc import WorkerStub
from es.distributed.remote.diagnosis import diagnose
from es.distributed.transport import Address, Keys

_SECONDS = 10


def worker_status(addresses: Sequence[Address], keys: Keys) -> list[dict[str, Any]]:
    """For each worker its `Description`, or else an "error"."""

    def ask(address: Address) -> dict[str, Any]:
        keys.check_client(address)
        try:
            with keys.channel(address) as channel:
                describe = WorkerStub(channel).Describe
                found = describe(pb.DescribeRequest(), timeout=_SECONDS, metadata=keys.metadata)
        except grpc.RpcError as error:
            return {"address": str(address), "error": diagnose(error, address, keys).reason}
        return {"address": str(address), **_as_dict(found)}

    with ThreadPoolExecutor(32) as threads:
        return list(threads.map(ask, addresses))


def _as_dict(message: Any) -> dict[str, Any]:
    # Protobuf's own JSON leaves out zeros and quotes large numbers.
    values = ((field, getattr(message, field.name)) for field in message.DESCRIPTOR.fields)
    return {field.name: _as_dict(value) if field.message_type else value for field, value in values}
