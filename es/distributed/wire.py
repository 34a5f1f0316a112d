"""Results and plain values as the messages of protos/worker.proto. These need no session."""

import math
import re
import sys
from array import array
from collections.abc import Iterable, Mapping

from es.distributed.proto import worker_pb2 as pb
from es.errors import InputError
from es.jobs import (
    Blob,
    CallSite,
    Failure,
    FailureKind,
    ObjectSizes,
    Observations,
    Result,
    SampleCosts,
)

_SIDE_FILE = re.compile(r"\w[\w.-]*")


def encode_result(result: Result) -> pb.Result:
    sizes, failure, seen = result.sizes, result.failure, result.observations
    message = pb.Result(
        sizes=_sizes_message(sizes) if sizes else None,
        failure=_failure_message(failure) if failure else None,
        cpu_seconds=result.cpu_seconds,
        decision_count=result.decision_count,
        trajectory=result.trajectory,
        observations=pb.Observations(**vars(seen)) if seen else None,
        stack_frames=named_sizes(result.stack_frames),
        object=result.object,
        side_files=[pb.SideFile(name=n, content=data) for n, data in result.side_files.items()],
        costs=map(_costs_message, result.costs),
    )
    for site in result.call_sites:
        message.call_sites.add(
            caller=text_bytes(site.caller),
            callee=text_bytes(site.callee),
            inlined=site.inlined,
            optional=site.optional,
            cost=site.cost,
        )
    return message


def decode_result(message: pb.Result) -> Result:
    if not all(_SIDE_FILE.fullmatch(file.name) for file in message.side_files):
        raise ValueError("a side file's name is a path")
    if message.costs:
        return Result(cpu_seconds=message.cpu_seconds, costs=tuple(map(_costs, message.costs)))
    failure = _failure(message.failure) if message.HasField("failure") else None
    observations = None
    if message.HasField("observations"):
        seen = message.observations
        observations = Observations(tuple(seen.feature_names), seen.data)
    return Result(
        sizes=_sizes(message.sizes) if message.HasField("sizes") else None,
        failure=failure,
        cpu_seconds=message.cpu_seconds,
        decision_count=message.decision_count,
        trajectory=message.trajectory,
        observations=observations,
        call_sites=tuple(map(_call_site, message.call_sites)),
        stack_frames=read_named_sizes(message.stack_frames),
        object=message.object,
        side_files={file.name: file.content for file in message.side_files},
    )


def _costs_message(costs: SampleCosts) -> pb.SampleCosts:
    failures = {place: _failure_message(each) for place, each in costs.failures.items()}
    return pb.SampleCosts(**{**vars(costs), "failures": failures})


def _costs(message: pb.SampleCosts) -> SampleCosts:
    failures = {place: _failure(message.failures[place]) for place in sorted(message.failures)}
    costs, least = tuple(message.costs[:]), (message.least_bytes, message.trajectory)
    return SampleCosts(costs, failures, message.cpu_seconds, *least)


def _failure(message: pb.Failure) -> Failure:
    return Failure(FailureKind(message.kind), read_text(message.message))


def _failure_message(failure: Failure) -> pb.Failure:
    return pb.Failure(kind=failure.kind.value, message=text_bytes(failure.message))


def _sizes_message(sizes: ObjectSizes) -> pb.ObjectSizes:
    return pb.ObjectSizes(
        total=sizes.total,
        groups=named_sizes(sizes.groups),
        functions=named_sizes(sizes.functions),
    )


def _sizes(message: pb.ObjectSizes) -> ObjectSizes:
    return ObjectSizes(
        total=message.total,
        groups=read_named_sizes(message.groups),
        functions=read_named_sizes(message.functions),
    )


def _call_site(site: pb.CallSite) -> CallSite:
    cost = site.cost if site.HasField("cost") else None
    return CallSite(
        read_text(site.caller), read_text(site.callee), site.inlined, site.optional, cost
    )


def blob_message(blob: Blob) -> pb.Blob:
    return pb.Blob(digest=blob.digest, size=blob.size)


def vector_bytes(values: "array[float]") -> bytes:
    return _little_endian(values).tobytes()


def read_vector(data: bytes) -> "array[float]":
    weights = _little_endian(array("f", data))
    # The top byte alone clears all but huge values, and is ten times quicker to search.
    tops = data[3::4]
    if (0x7F in tops or 0xFF in tops) and not all(map(math.isfinite, weights)):
        raise InputError("The policy holds a weight that is not finite.")
    return weights


def named_sizes(sizes: Mapping[str, int]) -> pb.NamedSizes:
    return pb.NamedSizes(names=words_bytes(sizes), sizes=list(sizes.values()))


def read_named_sizes(message: pb.NamedSizes) -> dict[str, int]:
    return dict(zip(read_words(message.names), message.sizes[:], strict=True))


def words_bytes(words: Iterable[str]) -> bytes:
    return text_bytes("\0".join([*words, ""]))


def read_words(data: bytes) -> list[str]:
    return read_text(data).split("\0")[:-1]


def text_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _little_endian(values: "array[float]") -> "array[float]":
    if sys.byteorder == "big":
        values = array("f", values)
        values.byteswap()
    return values
