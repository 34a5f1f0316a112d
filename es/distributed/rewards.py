"""Running a `RewardJob`: each point's weights are made from its seed, and only costs go back."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from es.errors import InputError
from es.jobs import (
    NO_COST,
    SEED_BYTES,
    Job,
    Point,
    Result,
    RewardJob,
    SampleCosts,
    StepSample,
    StepWeights,
)
from es.optimizers.sampling import seeded_noise

_DIGESTED_NUMBERS = 1 << 14  # Enough to reach the tails, which NumPy draws in another way.


@cache
def noise_digest() -> str:
    """Tells apart two machines that draw different noise, as two releases of NumPy may."""
    noise = seeded_noise(bytes(SEED_BYTES), _DIGESTED_NUMBERS).astype("<f4")
    return hashlib.sha256(noise.tobytes()).hexdigest()[:16]


def job_at(weights: StepWeights, job: Job, point: Point) -> Job:
    """The job with the weights of one point."""
    assert job.policy.network
    values = np.frombuffer(weights.centres[point.centre], np.float32)
    if point.sign:
        noise = seeded_noise(point.seed, len(values)).astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            values = values + point.sign * np.frombuffer(weights.deviations, np.float32) * noise
    if not np.isfinite(values).all():
        raise InputError("A perturbation has a weight that is not finite.", "Use less noise.")
    return replace(job, policy=replace(job.policy, network=job.policy.network.with_weights(values)))


def compiles_of(job: RewardJob) -> Iterator[Job]:
    """One compile for each point of each sample, in order."""
    if job.weights.noise_digest != noise_digest():
        raise InputError(
            f"Its NumPy {np.__version__} draws other noise from a seed than the client's does.",
            "Install the same NumPy on both.",
        )
    for sample in job.samples:
        yield from (job_at(job.weights, sample.job, point) for point in sample.points)


def summary_of(job: RewardJob, results: Iterable[Result]) -> Result:
    """The job's result, from those of `compiles_of`."""
    remaining = iter(results)
    costs = tuple(_costs(each, list(islice(remaining, len(each.points)))) for each in job.samples)
    return Result(cpu_seconds=sum(each.cpu_seconds for each in costs), costs=costs)


def _costs(sample: StepSample, results: list[Result]) -> SampleCosts:
    traced = [(r.sizes.total, r.trajectory) for r in results if r.sizes and r.trajectory]
    least_bytes, trajectory = min(traced, key=lambda pair: pair[0], default=(0, b""))
    return SampleCosts(
        costs=tuple(
            r.sizes.share(sample.sharing) if r.sizes and r.decision_count else NO_COST
            for r in results
        ),
        failures={place: r.failure for place, r in enumerate(results) if r.failure},
        cpu_seconds=sum(r.cpu_seconds for r in results),
        least_bytes=least_bytes,
        trajectory=trajectory,
    )
