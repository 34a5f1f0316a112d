import dataclasses
import json
import math
import re
import subprocess
import sys
from array import array
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from es import jobs as model
from es.distributed import PROTOCOL_VERSION
from es.distributed.orders import JobDecoder, JobEncoder
from es.distributed.proto import worker_pb2 as pb
from es.distributed.wire import decode_result, encode_result
from es.errors import InputError
from es.jobs import Blob, CallSite, Failure, FailureKind, Job, Output, Result
from es.policy.file import read_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import OZ_RULE, Feature, Network, Policy, RecurrentCell, TrainedOn
from tests.support import FIXTURES

ROOT = Path(__file__).parents[2]
F, G = FunctionKey("f", "lib/a.c"), FunctionKey("g")
FEATURES = (Feature("cost_estimate", (0, 9), ((-1.0, 0.5, 2.0),), (1.0, 0.25)),)
NETWORK = Network(FEATURES, (1,), array("f", [0.1, -0.2, 3e-7]), OZ_RULE)
JOB = Job(
    module=Blob("a" * 64, 10, Path("a.bc")),
    flags=("-cc1", "", "-fdebug-compilation-dir=/caf\udce9"),
    policy=Policy(NETWORK, Decisions({F: True}, {(F, G): False}), TrainedOn("22", "x86_64", "Oz")),
    outputs=Output.OBJECT | Output.CALL_SITES,
    source="src/é.c",
    thinlto_index=Blob("b" * 64, 20, Path("b.bc")),
    replay=b"",
    cpu_seconds=1.5,
)
RESULT = Result(
    sizes=model.ObjectSizes(9, {"z": 1, "": 2}, {"\udcff": 3}),
    failure=Failure(FailureKind.OUT_OF_MEMORY, "é"),
    cpu_seconds=0.25,
    decision_count=2,
    trajectory=b"\1\0",
    observations=model.Observations(("a", "b"), bytes(32)),
    call_sites=(CallSite("f", "g", True, False, -5), CallSite("g", "h", False, True, None)),
    stack_frames={"f": 16},
    object=b"\x7fELF",
)


def encoded(*jobs, encoder=None):
    orders, encoder = pb.Orders(), encoder or JobEncoder()
    for number, job in enumerate(jobs):
        encoder.add(orders, number, job)
    return orders


def decoded(orders):
    decoder, jobs = JobDecoder(lambda digest, size: Path(digest)), []
    for order in pb.Orders.FromString(orders.SerializeToString()).orders:
        if order.HasField("part"):
            decoder.keep(order.part)
        else:
            jobs.append(decoder.job(order.job))
    return jobs


@pytest.mark.parametrize(
    "name",
    [
        "Job",
        "Result",
        "ObjectSizes",
        "Failure",
        "Observations",
        "CallSite",
        "SampleCosts",
        "StepWeights",
    ],
)
def test_the_protocol_has_every_field(name):
    """If this fails, add the field to worker.proto, to orders.py or wire.py, and to the samples."""
    fields = set(getattr(model, name).__annotations__) - {"spared_seconds"}  # The cache sets it.
    assert fields == set(getattr(pb, name).DESCRIPTOR.fields_by_name) - {"link", "rewards"}


def test_a_link_and_its_result_come_back_equal():
    files = (("caf\udce9.o", JOB.module),)
    link = model.LinkJob("LLD", ("--pie", "caf\udce9.o"), files, True, "^inline$", 2.5, series="s")
    (arrived,) = decoded(encoded(link))
    assert vars(arrived) == vars(link)
    # Only the client's scheduler needs to know how long a link usually takes.
    sent = {*pb.Link.DESCRIPTOR.fields_by_name, "cpu_seconds", "usual_seconds"}
    assert set(vars(link)) == sent
    result = Result(object=b"image", side_files={"es-image.lto.0.o": b"object"})
    assert decode_result(encode_result(result)) == result


def test_a_worker_cannot_name_a_file_outside_the_links_folder():
    with pytest.raises(ValueError, match="is a path"):
        decode_result(encode_result(Result(side_files={"../image": b""})))


TESTED_APART = ("compiler", "problem", "options", "file_options", "attributes", "scope")
TESTED_APART += ("side_files", "spared_seconds", "sampling_seed", "allocators", "growth_limit")
TESTED_APART += ("link_facts",)
TESTED_APART += ("costs", "memory", "order")  # An order is for the link, and no compile takes it.


@pytest.mark.parametrize("sample", [JOB, JOB.policy, NETWORK, RESULT, RESULT.sizes])
def test_the_samples_leave_no_field_at_its_default(sample):
    for field in dataclasses.fields(sample):
        default = field.default_factory() if callable(field.default_factory) else field.default
        assert getattr(sample, field.name) != default or field.name in TESTED_APART


def test_jobs_and_results_come_back_equal():
    jobs = [JOB, Job(JOB.module, ())]
    assert decoded(encoded(*jobs)) == jobs
    for result in (RESULT, Result(), Result(model.ObjectSizes(0))):
        assert decode_result(encode_result(result)) == result


def test_messages_of_this_version_keep_their_meaning():
    stored = FIXTURES / f"protocol_v{PROTOCOL_VERSION}"
    assert decoded(pb.Orders.FromString((stored / "orders.binpb").read_bytes())) == [JOB]
    assert decode_result(pb.Result.FromString((stored / "result.binpb").read_bytes())) == RESULT


def test_allocators_and_sampling_come_back_equal():
    policy = read_policy(FIXTURES / "policy_v1_allocators.json")
    job = Job(
        JOB.module, (), Policy(allocators=policy.allocators), problem="eviction", sampling_seed=0
    )
    assert decoded(encoded(job)) == [job]


def test_networks_that_differ_only_in_their_growth_limit_stay_apart():
    networks = (NETWORK, dataclasses.replace(NETWORK, growth_limit=4))
    jobs = [Job(JOB.module, (), Policy(network)) for network in networks]
    assert decoded(encoded(*jobs)) == jobs


def test_a_network_with_memory_comes_back_equal():
    network = dataclasses.replace(NETWORK, memory=RecurrentCell(2))
    job = Job(JOB.module, (), Policy(network.with_weights(range(network.weight_count))))
    assert decoded(encoded(JOB, job)) == [JOB, job]


def test_a_job_carries_the_options_of_its_own_file_and_the_attributes():
    options = {"inline-threshold": "30", "level": "Os"}
    policy = dataclasses.replace(
        JOB.policy, options=options, attributes={F: frozenset({"no-minsize"})}
    )
    by_file = dataclasses.replace(
        policy,
        options={"inline-threshold": "30", "lto": "full"},
        file_options={JOB.source: {"level": "Os", "lto": None}, "other.c": {"level": None}},
    )
    jobs = [dataclasses.replace(JOB, policy=each) for each in (policy, by_file)]
    assert decoded(encoded(*jobs)) == [jobs[0]] * 2


@pytest.mark.parametrize(
    "more", [{"options": {"level": "Os"}}, {"file_options": {"a.c": {"level": "Os"}}}]
)
def test_options_cannot_come_in_a_shared_part(more):
    orders = encoded(dataclasses.replace(JOB, policy=Policy(decisions=JOB.policy.decisions)))
    part = orders.orders[0].part
    part.policy_file = json.dumps({**json.loads(part.policy_file), **more}).encode()
    with pytest.raises(InputError, match="more than one compile takes"):
        decoded(orders)


def test_a_perturbation_sends_only_its_weights():
    policies = [Policy(NETWORK.with_weights([n, n, n])) for n in range(50)]
    jobs = [dataclasses.replace(JOB, policy=policy) for policy in policies]
    orders = encoded(*jobs)
    assert sum(order.HasField("part") for order in orders.orders) == 1
    assert decoded(orders) == jobs


def test_parts_that_were_dropped_are_sent_again():
    policies = [Policy(NETWORK, Decisions({FunctionKey(f"f{n}"): True})) for n in range(40)]
    jobs = [dataclasses.replace(JOB, policy=policy) for policy in policies * 2]
    orders = encoded(*jobs)
    assert sum(order.HasField("part") for order in orders.orders) == 1 + 80
    assert decoded(orders) == jobs


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda job: setattr(job.module, "digest", "../" + "a" * 61), "not a SHA-256 digest"),
        (lambda job: setattr(job.thinlto_index, "digest", "a" * 64 + "\n"), "not a SHA-256"),
        (lambda job: setattr(job, "compiler", "other"), "does not run 'other' jobs"),
        (lambda job: job.link.SetInParent(), "no input files"),
        (lambda job: setattr(job, "problem", "regalloc"), "regalloc"),
        (lambda job: setattr(job, "outputs", 1 << 20), "an output that this worker lacks"),
        (lambda job: job.policy.options.add(name="other", value="1"), "options cannot be used"),
        (lambda job: job.policy.options.add(name="level", value="x"), "options cannot be used"),
        (lambda job: setattr(job.policy, "weights", b"123"), "need 3 weights"),
        (
            lambda job: setattr(job.policy, "weights", array("f", [math.nan] * 3).tobytes()),
            "finite",
        ),
        (lambda job: setattr(job.policy, "decisions_part", 9), "was not sent"),
    ],
)
def test_a_bad_job_is_refused_by_cause(spoil, said):
    orders = encoded(JOB)
    spoil(orders.orders[-1].job)
    with pytest.raises(InputError, match=said):
        decoded(orders)


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b"[" * 100_000], ids=len)
def test_a_bad_part_fails_the_job_that_uses_it(text):
    orders = encoded(JOB)
    orders.orders[0].part.policy_file = text
    with pytest.raises(InputError, match="policy cannot be read"):
        decoded(orders)


def test_the_floors_match_the_generator():
    setup = (ROOT / "setup.cfg").read_text()
    tools = re.search(r"GRPCIO_TOOLS=(\d+\.\d+)", (ROOT / "protos/generate.sh").read_text())
    written_by = re.search(r"Python Version: (\d+\.\d+)", Path(pb.__file__).read_text())
    assert f" grpcio>={tools[1]}\n" in setup
    assert f" protobuf>={written_by[1]}\n" in setup


@pytest.mark.slow
def test_the_generated_code_is_current(tmp_path):
    """If this fails, run protos/generate.sh."""
    pytest.importorskip("grpc_tools", reason="grpcio-tools is not installed")
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Ies/distributed/proto=protos"]
    command += [f"--descriptor_set_out={tmp_path}/set", "protos/worker.proto"]
    subprocess.run(command, cwd=ROOT, check=True)
    [source] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in source.message_type:
        for field in (f for each in (message, *message.nested_type) for f in each.field):
            field.ClearField("json_name")
    assert source == descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    stubs = Path(pb.__file__).with_name("worker_pb2_grpc.py").read_text()
    assert all(f"/{method.name}'" in stubs for method in source.service[0].method)


def test_the_attributes_of_gcc_arrive():
    policy = Policy(attributes={G: frozenset(["tree-pre=0"])}, compiler="gcc")
    (arrived,) = decoded(encoded(dataclasses.replace(JOB, policy=policy, compiler="gcc")))
    assert arrived.policy == policy
