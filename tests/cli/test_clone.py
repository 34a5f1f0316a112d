import json
from dataclasses import replace

import pytest
from tensorboardX.proto.event_pb2 import Event

from es.policy.file import read_policy
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy, Prior, RecurrentCell
from es.runs.runner import JobRunner
from es.trajectories.file import TRAJECTORY_FILE, Key, read_repository, store_build
from tests.config.test_cloning import RECURRENT_CLONING
from tests.support import run


@pytest.fixture
def clone(corpus_path, toolchain, tmp_path):
    common = ["--train_corpora", corpus_path, "--clang_path", toolchain.clang, "--num_workers", 1]
    common += ["--output_path", tmp_path / "cloned"]
    return lambda *flags, expect=0: run("es_clone", *common, *flags, expect=expect)


@pytest.mark.slow
def test_the_clone_builds_what_the_trajectories_built(clone, corpus, pool, tmp_path):
    runner, teacher = JobRunner(pool), replace(RULE_ONLY, prior=Prior("cost_estimate", 60, 1.0))
    store_build(tmp_path / TRAJECTORY_FILE, corpus.modules, Policy(teacher), runner)
    result = json.loads(clone("--trajectories", tmp_path, "--hidden_layers=16", "--json").stdout)
    assert result["rule_agreement"] < 0.95
    assert result["agreement"] == 1

    policy = read_policy(tmp_path / "cloned" / "policy.json")
    assert (policy.network.layers, policy.trained_on.corpora) == ((16, 1), (corpus.signature,))
    stored = read_repository(tmp_path / TRAJECTORY_FILE)
    built = runner.run([(module, module.job(policy)) for module in corpus.modules])
    assert [r.sizes.total for r in built] == [stored[Key(m.name)].size for m in corpus.modules]


@pytest.mark.slow
def test_a_gin_file_sets_the_network_and_the_fit_and_tensorboard_gets_a_curve(
    clone, corpus, pool, tmp_path
):
    teacher = replace(RULE_ONLY, prior=Prior("cost_estimate", 60, 1.0))
    store_build(tmp_path / TRAJECTORY_FILE, corpus.modules, Policy(teacher), JobRunner(pool))
    (tmp_path / "its.gin").write_text(RECURRENT_CLONING)
    short = ["num_iterations = 120", "evaluation_interval = 40", "batch_size = 32"]
    bindings = [f"--gin_bindings=train_eval.{each}" for each in short]
    clone("--trajectories", tmp_path, "--gin_files", tmp_path / "its.gin", *bindings)
    network = read_policy(tmp_path / "cloned" / "policy.json").network
    assert (network.layers, network.memory) == ((20, 10, 1), RecurrentCell(units=10, depth=2))

    data, points = next((tmp_path / "cloned" / "tensorboard").iterdir()).read_bytes(), {}
    while data:  # A record is its length, a checksum, an event and a checksum.
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        points[event.step] = {value.tag: value.simple_value for value in event.summary.value}
    assert list(points) == [0, 40, 80, 120]
    assert points[120]["loss"] < points[40]["loss"]
    assert points[120]["agreement"] > 0.5


@pytest.mark.slow
def test_an_existing_policy_is_not_overwritten(clone, tmp_path):
    (tmp_path / "cloned").mkdir()
    (tmp_path / "cloned" / "policy.json").write_text("tuned")
    assert "exists" in clone(expect=2).stderr
    assert (tmp_path / "cloned" / "policy.json").read_text() == "tuned"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "message"),
    [("--hidden_layers=64,x", "as in 64,64"), ("--trajectories=a,b", "one file for each corpus")],
)
def test_bad_flags_get_one_message(clone, flag, message):
    assert message in clone(flag, expect=2).stderr
