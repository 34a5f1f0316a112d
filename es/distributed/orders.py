"""Jobs as the orders of one session, which sends the parts that they share only once."""

import json
import re
from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from es.distributed.proto import worker_pb2 as pb
from es.distributed.wire import (
    blob_message,
    named_sizes,
    read_named_sizes,
    read_text,
    read_vector,
    read_words,
    text_bytes,
    vector_bytes,
    words_bytes,
)
from es.errors import InputError
from es.jobs import (
    MAX_POINTS,
    MAX_SAMPLES,
    SEED_BYTES,
    AnyJob,
    Blob,
    Job,
    LinkJob,
    Output,
    Point,
    RewardJob,
    StepSample,
    StepWeights,
)
from es.policy.file import policy_from_json, policy_to_json
from es.policy.options import COMPILERS, option_table
from es.policy.policy import COMPILER, PROBLEMS, Policy

T = TypeVar("T")
_PARTS = 32  # More than one job can name: three for each sample, and the step's weights.
_DIGEST = re.compile("[0-9a-f]{64}")
_UPGRADE = "Install the same es-inliner on both machines."


class JobEncoder:
    """One session's sending end. What policies share is sent once, and then only named."""

    def __init__(self) -> None:
        # Keys hold the ids of objects. Keeping what was sent keeps those ids unique.
        self._sent: OrderedDict[Hashable, tuple[int, object]] = OrderedDict()

    def add(self, orders: pb.Orders, job_id: int, job: AnyJob) -> None:
        if isinstance(job, LinkJob):
            message = _link_message(job)
        elif isinstance(job, RewardJob):
            message = self._rewards(orders, job)
        else:
            message = self._compile(orders, job)
            if network := job.policy.network:
                message.policy.weights = vector_bytes(network.weights)
        orders.orders.add(id=job_id, job=message)

    def _compile(self, orders: pb.Orders, job: Job) -> pb.Job:
        """The job without its weights."""
        return pb.Job(
            module=blob_message(job.module),
            flags=words_bytes(job.flags),
            policy=self._policy(orders, job.policy, job.source),
            outputs=job.outputs.value,
            source=text_bytes(job.source),
            thinlto_index=blob_message(job.thinlto_index) if job.thinlto_index else None,
            replay=job.replay,
            cpu_seconds=job.cpu_seconds,
            compiler=job.compiler,
            problem=job.problem,
            sampling_seed=job.sampling_seed,
        )

    def _rewards(self, orders: pb.Orders, job: RewardJob) -> pb.Job:
        message = pb.Job()
        message.rewards.weights_part = self._part(orders, id(job.weights), job.weights, _step_part)
        for sample in job.samples:
            centres, signs, seeds = zip(*sample.points, strict=True)
            own = message.rewards.samples.add(
                job=self._compile(orders, sample.job),
                centres=centres,
                signs=signs,
                seeds=b"".join(seeds),
            )
            if sharing := sample.sharing:
                own.sharing_part = self._part(orders, id(sharing), sharing, _sharing_part)
        return message

    def _policy(self, orders: pb.Orders, policy: Policy, source: str) -> pb.Policy:
        options = policy.options_for(source).items()
        message = pb.Policy(options=[pb.Option(name=name, value=value) for name, value in options])
        if network := policy.network:
            form = (id(network.features), network.layers, network.prior, network.growth_limit)
            key = (*form, network.memory, id(network.link_facts), policy.trained_on)
            message.network_part = self._part(orders, key, policy, _network_part)
        by_name = Policy(
            decisions=policy.decisions,
            attributes=policy.attributes,
            allocators=policy.allocators,
            compiler=policy.compiler,
        )
        if not by_name.is_compiler:
            parts = (policy.decisions, policy.attributes, policy.allocators)
            name = tuple(id(part) if part else None for part in parts)
            message.decisions_part = self._part(orders, name, by_name, _policy_part)
        return message

    def _part(
        self, orders: pb.Orders, key: Hashable, content: T, encode: Callable[[T], pb.Part]
    ) -> int:
        if key not in self._sent:
            full = len(self._sent) == _PARTS
            index = self._sent.popitem(last=False)[1][0] if full else len(self._sent) + 1
            orders.orders.add(part=encode(content)).part.index = index
            self._sent[key] = (index, content)
        self._sent.move_to_end(key)
        return self._sent[key][0]


def _link_message(job: LinkJob) -> pb.Job:
    link = pb.Link(
        linker=job.linker,
        arguments=words_bytes(job.arguments),
        files=[
            pb.LinkFile(name=text_bytes(name), blob=blob_message(blob)) for name, blob in job.files
        ],
        saves_objects=job.saves_objects,
        remark_passes=job.remark_passes,
        series=job.series,
    )
    return pb.Job(link=link, cpu_seconds=job.cpu_seconds)


def _policy_part(policy: Policy) -> pb.Part:
    return pb.Part(policy_file=json.dumps(policy_to_json(policy), separators=(",", ":")).encode())


def _network_part(policy: Policy) -> pb.Part:
    assert policy.network
    zeros = policy.network.with_weights([0.0] * policy.network.weight_count)
    return _policy_part(Policy(zeros, trained_on=policy.trained_on))


def _step_part(weights: StepWeights) -> pb.Part:
    message = pb.StepWeights(
        centres=map(vector_bytes, weights.centres),
        deviations=vector_bytes(weights.deviations),
        noise_digest=weights.noise_digest,
    )
    return pb.Part(step_weights=message)


def _sharing_part(sharing: Mapping[str, int]) -> pb.Part:
    return pb.Part(sharing=named_sizes(sharing))


def _part_content(part: pb.Part) -> Policy | StepWeights | dict[str, int]:
    if part.HasField("step_weights"):
        step = part.step_weights
        centres, deviations = tuple(map(read_vector, step.centres)), read_vector(step.deviations)
        if any(len(centre) != len(deviations) for centre in centres):
            raise ValueError("the step's vectors differ in length")
        return StepWeights(centres, deviations, step.noise_digest)
    if part.HasField("sharing"):
        if min(part.sharing.sizes, default=1) < 1:
            raise ValueError("no module holds a shared group")
        return read_named_sizes(part.sharing)
    return policy_from_json(json.loads(part.policy_file), "The policy")


class JobDecoder:
    """One session's receiving end. Trusts nothing: a fault is an `InputError`."""

    def __init__(self, locate: Callable[[str, int], Path]) -> None:
        self._locate = locate
        self._parts: dict[int, object] = {}  # A string says why a part cannot be read.
        # The samples of one module come in a row, and reading its job is most of their cost.
        self._last_sample: tuple[tuple[bytes, int], Job] | None = None

    def keep(self, part: pb.Part) -> None:
        """A part that cannot be read fails the jobs that use it."""
        if not 1 <= part.index <= _PARTS:
            raise InputError(f"A policy's part has the index {part.index}, not 1 to {_PARTS}.")
        self._last_sample = None
        try:
            self._parts[part.index] = _part_content(part)
        except (InputError, RecursionError, ValueError) as error:
            self._parts[part.index] = f"The policy cannot be read: {error}"

    def job(self, message: pb.Job) -> AnyJob:
        if message.HasField("link"):
            return self._link(message.link, message.cpu_seconds)
        if message.HasField("rewards"):
            return self._rewards(message.rewards)
        return self._compile(message)

    def _compile(self, message: pb.Job, weights: "array[float] | None" = None) -> Job:
        if message.compiler not in COMPILERS or message.problem not in PROBLEMS:
            what = f"{message.compiler[:40]!r} jobs for {message.problem[:40]!r}"
            raise InputError(f"This worker does not run {what}. {_UPGRADE}")
        if message.outputs >> len(Output):
            raise InputError(f"The job asks for an output that this worker lacks. {_UPGRADE}")
        has_index = message.HasField("thinlto_index")
        return Job(
            module=self.blob(message.module),
            flags=tuple(read_words(message.flags)),
            policy=self._policy(message.policy, message.compiler, weights),
            outputs=Output(message.outputs),
            source=read_text(message.source),
            thinlto_index=self.blob(message.thinlto_index) if has_index else None,
            replay=message.replay if message.HasField("replay") else None,
            cpu_seconds=message.cpu_seconds,
            compiler=message.compiler,
            problem=message.problem,
            sampling_seed=message.sampling_seed if message.HasField("sampling_seed") else None,
        )

    def blob(self, message: pb.Blob) -> Blob:
        if not _DIGEST.fullmatch(message.digest):
            raise InputError(f"{message.digest[:80]!r} is not a SHA-256 digest.")
        return Blob(message.digest, message.size, self._locate(message.digest, message.size))

    def _link(self, message: pb.Link, cpu_seconds: float) -> LinkJob:
        if not message.files:
            raise InputError("The link has no input files.")
        return LinkJob(
            linker=message.linker,
            arguments=tuple(read_words(message.arguments)),
            files=tuple((read_text(file.name), self.blob(file.blob)) for file in message.files),
            saves_objects=message.saves_objects,
            remark_passes=message.remark_passes,
            cpu_seconds=cpu_seconds,
            series=message.series,
        )

    def _rewards(self, message: pb.Rewards) -> RewardJob:
        weights = self._part(part := message.weights_part, StepWeights)
        counts = [len(sample.signs) for sample in message.samples]
        if not 0 < len(counts) <= MAX_SAMPLES or 0 in counts or sum(counts) > MAX_POINTS:
            raise InputError(f"A job takes 1 to {MAX_SAMPLES} modules and {MAX_POINTS} points.")
        return RewardJob(weights, tuple(self._sample(each, part) for each in message.samples))

    def _sample(self, message: pb.Sample, weights_part: int) -> StepSample:
        weights = self._part(weights_part, StepWeights)
        centres, signs, data = message.centres[:], message.signs[:], message.seeds
        is_whole = len(centres) == len(signs) == len(data) / SEED_BYTES
        if not is_whole or not {-1, 0, 1}.issuperset(signs) or max(centres) >= len(weights.centres):
            raise InputError("The job names a point that its step does not have.")
        key = (message.job.SerializeToString(), weights_part)
        if not self._last_sample or self._last_sample[0] != key:
            self._last_sample = key, self._compile(message.job, weights.centres[0])
        job = self._last_sample[1]
        if not job.policy.network:
            raise InputError("The job perturbs a policy that has no network.")
        sharing = self._part(message.sharing_part, dict) if message.sharing_part else {}
        seeds = (data[start : start + SEED_BYTES] for start in range(0, len(data), SEED_BYTES))
        return StepSample(job, tuple(map(Point, centres, signs, seeds)), sharing)

    def _policy(self, message: pb.Policy, compiler: str, weights: "array[float] | None") -> Policy:
        policy = self._part(message.network_part, Policy) if message.network_part else COMPILER
        if network := policy.network:
            data = message.weights
            if (4 * len(weights) if weights else len(data)) != 4 * network.weight_count:
                raise InputError(f"The policy's layers need {network.weight_count} weights.")
            network = replace(network, weights=weights or read_vector(data))
        try:
            options = option_table(compiler).validated({o.name: o.value for o in message.options})
        except ValueError as error:
            raise InputError(f"The job's options cannot be used: {error}. {_UPGRADE}") from None
        by_name = self._part(message.decisions_part, Policy) if message.decisions_part else COMPILER
        if by_name.attributes and by_name.compiler != compiler:
            raise InputError("The job's attributes are those of another compiler.")
        if by_name.options or by_name.file_options or by_name.scope or policy.has_options:
            raise InputError("A part of the job's policy holds more than one compile takes.")
        return replace(
            by_name,
            network=network,
            options=options,
            compiler=compiler,
            trained_on=policy.trained_on,
        )

    def _part(self, index: int, kind: type[T]) -> T:
        part = self._parts.get(index)
        if isinstance(part, kind):
            return part
        raise InputError(
            part if isinstance(part, str) else "A part that the job names was not sent."
        )
