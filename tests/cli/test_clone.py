import json
from dataclasses import replace

import pytest

from es.policy.file import read_policy
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy, Prior
from es.runs.runner import JobRunner
from es.trajectories.file import TRAJECTORY_FILE, Key, read_repository, store_build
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
