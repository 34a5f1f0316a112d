"""A job and its result. Both are plain data, so that any pool can carry them."""

import enum
import hashlib
import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from es.policy.policy import CLANG, COMPILER, INLINING, Policy

DEFAULT_CPU_SECONDS = 30.0
MAX_SAMPLES, MAX_POINTS = 8, 256  # Of one `RewardJob`.
SEED_BYTES = 32
NO_COST = -1.0  # In place of the cost of a compile that failed, or that asked the network nothing.


@dataclass(frozen=True)
class Blob:
    """An input file, named by its content. `path` says where this machine keeps it."""

    digest: str
    size: int
    path: Path = field(compare=False)

    @classmethod
    def of(cls, path: Path) -> "Blob":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(digest, file.tell(), path.absolute())


class Output(enum.Flag):
    """What a job returns beside the object's size."""

    NONE = 0
    FUNCTION_SIZES = enum.auto()
    TRAJECTORY = enum.auto()
    OBSERVATIONS = enum.auto()
    CALL_SITES = enum.auto()
    STACK_FRAMES = enum.auto()
    OBJECT = enum.auto()


@dataclass(frozen=True)
class Job:
    """One compile of a module's code with its flags, under a policy.

    The whole policy applies: whoever makes the job asks `apply` what part of it the module takes.
    """

    module: Blob
    flags: tuple[str, ...]
    policy: Policy = COMPILER
    outputs: Output = Output.NONE
    source: str = ""  # The module's source path, which local functions' keys are matched to.
    thinlto_index: Blob | None = None
    replay: bytes | None = None  # Answers to give in order, in place of the policy's.
    cpu_seconds: float = DEFAULT_CPU_SECONDS
    problem: str = INLINING  # Whose questions the result counts and shows.
    sampling_seed: int | None = None  # If set, that problem's network draws its answers at random.
    compiler: str = CLANG  # The name of the compiler that can read `module` and `flags`.

    @property
    def inputs(self) -> list[Blob]:
        return [self.module, self.thinlto_index] if self.thinlto_index else [self.module]


@dataclass(frozen=True)
class LinkJob:
    """One run of ld.lld. Every path is relative to a folder that holds `files` and nothing else."""

    linker: str  # The identity of the ld.lld that must run it.
    arguments: tuple[str, ...]  # As `es.linkers.lld_arguments` spells them.
    files: tuple[tuple[str, Blob], ...]
    saves_objects: bool = False  # Whether the result holds the objects that LTO made.
    remark_passes: str = ""  # A pattern for the passes whose remarks the result holds.
    # These three change no result.
    cpu_seconds: float = field(default=DEFAULT_CPU_SECONDS, compare=False)
    usual_seconds: float = field(default=DEFAULT_CPU_SECONDS, compare=False)
    series: str = field(default="", compare=False)  # A secret of the links that may share work.

    @property
    def inputs(self) -> list[Blob]:
        return [blob for _, blob in self.files]


@dataclass(frozen=True)
class StepWeights:
    """The float32 weights that one step of training perturbs. A worker gets them only once."""

    centres: tuple["array[float]", ...]
    deviations: "array[float]"  # Of the noise on each weight.
    noise_digest: str  # That of the client, which every machine that draws noise must share.


class Point(NamedTuple):
    """The weights `centres[centre] + sign * deviations * noise(seed)` of a step."""

    centre: int
    sign: int = 0
    seed: bytes = bytes(SEED_BYTES)


@dataclass(frozen=True)
class StepSample:
    """One module's job, to be run once with the weights of each point in place of its own."""

    job: Job
    points: tuple[Point, ...]
    sharing: Mapping[str, int]  # As `ObjectSizes.share` takes it.


@dataclass(frozen=True)
class RewardJob:
    """Compiles of one step of training that run in turn in one slot, and return only costs."""

    weights: StepWeights
    samples: tuple[StepSample, ...]
    usual_seconds: float = field(default=DEFAULT_CPU_SECONDS, compare=False)

    @property
    def inputs(self) -> list[Blob]:
        return [blob for each in self.samples for blob in each.job.inputs]


AnyJob = Job | LinkJob | RewardJob


@dataclass(frozen=True)
class ObjectSizes:
    """Bytes of code and read-only data, as in the text column of `llvm-size`."""

    total: int
    groups: Mapping[str, int] = field(default_factory=dict)  # Each COMDAT group's share of total.
    functions: Mapping[str, int] = field(default_factory=dict)  # With tables and unwind entry.

    def share(self, sharing: Mapping[str, int]) -> float:
        """What the object adds to a link, if a group that `sharing` gives k modules counts 1/k."""
        shared = (size * (1 - 1 / sharing[n]) for n, size in self.groups.items() if n in sharing)
        return self.total - math.fsum(shared)  # Python's plain sum differs between its releases.


class CallSite(NamedTuple):
    """A call that the inliner considered, and what became of it."""

    caller: str
    callee: str
    inlined: bool
    optional: bool  # False where no policy has a say: always_inline, noinline and the like.
    cost: int | None = None


@dataclass(frozen=True)
class Observations:
    """One row of little-endian int64 features for each decision, or for each of its candidates."""

    feature_names: tuple[str, ...]
    data: bytes


class FailureKind(enum.Enum):
    """The reason why a job gave no object."""

    COMPILE_ERROR = "compile error"
    TIMEOUT = "time-out"
    OUT_OF_MEMORY = "out of memory"
    UNSUPPORTED = "unsupported"  # The compiler cannot apply this policy; no other job will work.


@dataclass(frozen=True)
class Failure:
    """A compile that failed, with what the compiler said."""

    kind: FailureKind
    message: str


@dataclass(frozen=True)
class SampleCosts:
    """What the compiles of one `StepSample` gave."""

    costs: tuple[float, ...]  # For each point, its object's share of the link, or NO_COST.
    failures: Mapping[int, Failure]  # By the place of the point.
    cpu_seconds: float
    # The size and trajectory of the first of the smallest objects, if the job asks for that output.
    least_bytes: int = 0
    trajectory: bytes = b""


@dataclass(frozen=True)
class Result:
    """What a job gave. `sizes` is set unless it failed, and the rest as its outputs ask."""

    sizes: ObjectSizes | None = None
    failure: Failure | None = None
    cpu_seconds: float = 0.0
    decision_count: int = 0  # Questions that a network or a replay answered.
    trajectory: bytes = b""  # One byte, 0 or 1, for each of them.
    observations: Observations | None = None
    call_sites: tuple[CallSite, ...] = ()  # In order; the optional ones match the trajectory.
    stack_frames: Mapping[str, int] = field(default_factory=dict)
    object: bytes = b""  # For a link, which sets no `sizes`, the image.
    side_files: Mapping[str, bytes] = field(default_factory=dict)  # A link's objects and remarks.
    spared_seconds: float = 0.0  # For a result from the cache, the CPU time that it once took.
    costs: tuple[SampleCosts, ...] = ()  # For a `RewardJob`, which sets no `sizes`.
