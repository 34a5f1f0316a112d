from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("protocol_version", "toolchain", "slots", "sandbox", "limits", "load", "draining", "release", "compilers", "linkers", "clients", "waiting_for")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAIN_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    COMPILERS_FIELD_NUMBER: _ClassVar[int]
    LINKERS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    toolchain: str
    slots: int
    sandbox: str
    limits: Limits
    load: Load
    draining: bool
    release: str
    compilers: _containers.RepeatedCompositeFieldContainer[Tool]
    linkers: _containers.RepeatedCompositeFieldContainer[Tool]
    clients: _containers.RepeatedCompositeFieldContainer[Client]
    waiting_for: str
    def __init__(self, protocol_version: _Optional[int] = ..., toolchain: _Optional[str] = ..., slots: _Optional[int] = ..., sandbox: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., load: _Optional[_Union[Load, _Mapping]] = ..., draining: bool = ..., release: _Optional[str] = ..., compilers: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., linkers: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., clients: _Optional[_Iterable[_Union[Client, _Mapping]]] = ..., waiting_for: _Optional[str] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "identity", "path")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    name: str
    identity: str
    path: str
    def __init__(self, name: _Optional[str] = ..., identity: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class Client(_message.Message):
    __slots__ = ("name", "release", "peer", "connected_seconds", "running", "queued", "uploading", "finished", "oldest_job_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    UPLOADING_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    OLDEST_JOB_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    release: str
    peer: str
    connected_seconds: float
    running: int
    queued: int
    uploading: int
    finished: int
    oldest_job_seconds: float
    def __init__(self, name: _Optional[str] = ..., release: _Optional[str] = ..., peer: _Optional[str] = ..., connected_seconds: _Optional[float] = ..., running: _Optional[int] = ..., queued: _Optional[int] = ..., uploading: _Optional[int] = ..., finished: _Optional[int] = ..., oldest_job_seconds: _Optional[float] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("cpu_seconds", "memory_bytes", "output_bytes", "store_bytes", "max_message_bytes")
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    cpu_seconds: float
    memory_bytes: int
    output_bytes: int
    store_bytes: int
    max_message_bytes: int
    def __init__(self, cpu_seconds: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., output_bytes: _Optional[int] = ..., store_bytes: _Optional[int] = ..., max_message_bytes: _Optional[int] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("running", "queued", "sessions", "stored_bytes", "finished")
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    running: int
    queued: int
    sessions: int
    stored_bytes: int
    finished: int
    def __init__(self, running: _Optional[int] = ..., queued: _Optional[int] = ..., sessions: _Optional[int] = ..., stored_bytes: _Optional[int] = ..., finished: _Optional[int] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("orders",)
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    orders: _containers.RepeatedCompositeFieldContainer[Order]
    def __init__(self, orders: _Optional[_Iterable[_Union[Order, _Mapping]]] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("id", "hello", "job", "cancel", "chunk", "part")
    ID_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    id: int
    hello: Hello
    job: Job
    cancel: Empty
    chunk: Chunk
    part: Part
    def __init__(self, id: _Optional[int] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., cancel: _Optional[_Union[Empty, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., part: _Optional[_Union[Part, _Mapping]] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol_version", "toolchain", "client_name", "release")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    TOOLCHAIN_FIELD_NUMBER: _ClassVar[int]
    CLIENT_NAME_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    toolchain: str
    client_name: str
    release: str
    def __init__(self, protocol_version: _Optional[int] = ..., toolchain: _Optional[str] = ..., client_name: _Optional[str] = ..., release: _Optional[str] = ...) -> None: ...

class Blob(_message.Message):
    __slots__ = ("digest", "size")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    digest: str
    size: int
    def __init__(self, digest: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("blob", "data", "last")
    BLOB_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    blob: Blob
    data: bytes
    last: bool
    def __init__(self, blob: _Optional[_Union[Blob, _Mapping]] = ..., data: _Optional[bytes] = ..., last: bool = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("index", "policy_file", "step_weights", "sharing")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    POLICY_FILE_FIELD_NUMBER: _ClassVar[int]
    STEP_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SHARING_FIELD_NUMBER: _ClassVar[int]
    index: int
    policy_file: bytes
    step_weights: StepWeights
    sharing: NamedSizes
    def __init__(self, index: _Optional[int] = ..., policy_file: _Optional[bytes] = ..., step_weights: _Optional[_Union[StepWeights, _Mapping]] = ..., sharing: _Optional[_Union[NamedSizes, _Mapping]] = ...) -> None: ...

class StepWeights(_message.Message):
    __slots__ = ("centres", "deviations", "noise_digest")
    CENTRES_FIELD_NUMBER: _ClassVar[int]
    DEVIATIONS_FIELD_NUMBER: _ClassVar[int]
    NOISE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    centres: _containers.RepeatedScalarFieldContainer[bytes]
    deviations: bytes
    noise_digest: str
    def __init__(self, centres: _Optional[_Iterable[bytes]] = ..., deviations: _Optional[bytes] = ..., noise_digest: _Optional[str] = ...) -> None: ...

class Policy(_message.Message):
    __slots__ = ("network_part", "weights", "decisions_part", "options")
    NETWORK_PART_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_PART_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    network_part: int
    weights: bytes
    decisions_part: int
    options: _containers.RepeatedCompositeFieldContainer[Option]
    def __init__(self, network_part: _Optional[int] = ..., weights: _Optional[bytes] = ..., decisions_part: _Optional[int] = ..., options: _Optional[_Iterable[_Union[Option, _Mapping]]] = ...) -> None: ...

class Option(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("module", "flags", "policy", "outputs", "source", "thinlto_index", "replay", "cpu_seconds", "problem", "link", "sampling_seed", "compiler", "rewards")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    THINLTO_INDEX_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_SEED_FIELD_NUMBER: _ClassVar[int]
    COMPILER_FIELD_NUMBER: _ClassVar[int]
    REWARDS_FIELD_NUMBER: _ClassVar[int]
    module: Blob
    flags: bytes
    policy: Policy
    outputs: int
    source: bytes
    thinlto_index: Blob
    replay: bytes
    cpu_seconds: float
    problem: str
    link: Link
    sampling_seed: int
    compiler: str
    rewards: Rewards
    def __init__(self, module: _Optional[_Union[Blob, _Mapping]] = ..., flags: _Optional[bytes] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., outputs: _Optional[int] = ..., source: _Optional[bytes] = ..., thinlto_index: _Optional[_Union[Blob, _Mapping]] = ..., replay: _Optional[bytes] = ..., cpu_seconds: _Optional[float] = ..., problem: _Optional[str] = ..., link: _Optional[_Union[Link, _Mapping]] = ..., sampling_seed: _Optional[int] = ..., compiler: _Optional[str] = ..., rewards: _Optional[_Union[Rewards, _Mapping]] = ...) -> None: ...

class Rewards(_message.Message):
    __slots__ = ("weights_part", "samples")
    WEIGHTS_PART_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    weights_part: int
    samples: _containers.RepeatedCompositeFieldContainer[Sample]
    def __init__(self, weights_part: _Optional[int] = ..., samples: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("job", "sharing_part", "centres", "signs", "seeds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SHARING_PART_FIELD_NUMBER: _ClassVar[int]
    CENTRES_FIELD_NUMBER: _ClassVar[int]
    SIGNS_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    job: Job
    sharing_part: int
    centres: _containers.RepeatedScalarFieldContainer[int]
    signs: _containers.RepeatedScalarFieldContainer[int]
    seeds: bytes
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., sharing_part: _Optional[int] = ..., centres: _Optional[_Iterable[int]] = ..., signs: _Optional[_Iterable[int]] = ..., seeds: _Optional[bytes] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("linker", "arguments", "files", "saves_objects", "remark_passes", "series")
    LINKER_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SAVES_OBJECTS_FIELD_NUMBER: _ClassVar[int]
    REMARK_PASSES_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    linker: str
    arguments: bytes
    files: _containers.RepeatedCompositeFieldContainer[LinkFile]
    saves_objects: bool
    remark_passes: str
    series: str
    def __init__(self, linker: _Optional[str] = ..., arguments: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[LinkFile, _Mapping]]] = ..., saves_objects: bool = ..., remark_passes: _Optional[str] = ..., series: _Optional[str] = ...) -> None: ...

class LinkFile(_message.Message):
    __slots__ = ("name", "blob")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    blob: Blob
    def __init__(self, name: _Optional[bytes] = ..., blob: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class Reports(_message.Message):
    __slots__ = ("reports",)
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    reports: _containers.RepeatedCompositeFieldContainer[Report]
    def __init__(self, reports: _Optional[_Iterable[_Union[Report, _Mapping]]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("id", "welcome", "result", "refused", "busy", "cancelled", "need", "draining")
    ID_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    NEED_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    id: int
    welcome: Description
    result: Result
    refused: str
    busy: str
    cancelled: Empty
    need: Blob
    draining: Empty
    def __init__(self, id: _Optional[int] = ..., welcome: _Optional[_Union[Description, _Mapping]] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., refused: _Optional[str] = ..., busy: _Optional[str] = ..., cancelled: _Optional[_Union[Empty, _Mapping]] = ..., need: _Optional[_Union[Blob, _Mapping]] = ..., draining: _Optional[_Union[Empty, _Mapping]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("sizes", "failure", "cpu_seconds", "decision_count", "trajectory", "observations", "call_sites", "stack_frames", "object", "side_files", "costs")
    SIZES_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DECISION_COUNT_FIELD_NUMBER: _ClassVar[int]
    TRAJECTORY_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    CALL_SITES_FIELD_NUMBER: _ClassVar[int]
    STACK_FRAMES_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    SIDE_FILES_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    sizes: ObjectSizes
    failure: Failure
    cpu_seconds: float
    decision_count: int
    trajectory: bytes
    observations: Observations
    call_sites: _containers.RepeatedCompositeFieldContainer[CallSite]
    stack_frames: NamedSizes
    object: bytes
    side_files: _containers.RepeatedCompositeFieldContainer[SideFile]
    costs: _containers.RepeatedCompositeFieldContainer[SampleCosts]
    def __init__(self, sizes: _Optional[_Union[ObjectSizes, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., cpu_seconds: _Optional[float] = ..., decision_count: _Optional[int] = ..., trajectory: _Optional[bytes] = ..., observations: _Optional[_Union[Observations, _Mapping]] = ..., call_sites: _Optional[_Iterable[_Union[CallSite, _Mapping]]] = ..., stack_frames: _Optional[_Union[NamedSizes, _Mapping]] = ..., object: _Optional[bytes] = ..., side_files: _Optional[_Iterable[_Union[SideFile, _Mapping]]] = ..., costs: _Optional[_Iterable[_Union[SampleCosts, _Mapping]]] = ...) -> None: ...

class SampleCosts(_message.Message):
    __slots__ = ("costs", "failures", "cpu_seconds", "least_bytes", "trajectory")
    class FailuresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Failure
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...
    COSTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LEAST_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRAJECTORY_FIELD_NUMBER: _ClassVar[int]
    costs: _containers.RepeatedScalarFieldContainer[float]
    failures: _containers.MessageMap[int, Failure]
    cpu_seconds: float
    least_bytes: int
    trajectory: bytes
    def __init__(self, costs: _Optional[_Iterable[float]] = ..., failures: _Optional[_Mapping[int, Failure]] = ..., cpu_seconds: _Optional[float] = ..., least_bytes: _Optional[int] = ..., trajectory: _Optional[bytes] = ...) -> None: ...

class SideFile(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class NamedSizes(_message.Message):
    __slots__ = ("names", "sizes")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    names: bytes
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, names: _Optional[bytes] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class ObjectSizes(_message.Message):
    __slots__ = ("total", "groups", "functions")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    total: int
    groups: NamedSizes
    functions: NamedSizes
    def __init__(self, total: _Optional[int] = ..., groups: _Optional[_Union[NamedSizes, _Mapping]] = ..., functions: _Optional[_Union[NamedSizes, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: bytes
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[bytes] = ...) -> None: ...

class Observations(_message.Message):
    __slots__ = ("feature_names", "data")
    FEATURE_NAMES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    feature_names: _containers.RepeatedScalarFieldContainer[str]
    data: bytes
    def __init__(self, feature_names: _Optional[_Iterable[str]] = ..., data: _Optional[bytes] = ...) -> None: ...

class CallSite(_message.Message):
    __slots__ = ("caller", "callee", "inlined", "optional", "cost")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    CALLEE_FIELD_NUMBER: _ClassVar[int]
    INLINED_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    caller: bytes
    callee: bytes
    inlined: bool
    optional: bool
    cost: int
    def __init__(self, caller: _Optional[bytes] = ..., callee: _Optional[bytes] = ..., inlined: bool = ..., optional: bool = ..., cost: _Optional[int] = ...) -> None: ...
