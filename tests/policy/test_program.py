import json

import numpy as np
import pytest

from es.errors import InputError
from es.policy.file import read_policy
from es.policy.program import bundled_program_policy, read_program_policy, write_program_policy
from tests.support import FIXTURES

STORED = FIXTURES / "program_policy_v1.json"


def test_version_1_opens_whole(tmp_path):
    policy = read_program_policy(STORED)
    assert (policy.compiler, policy.callees["copy, constant arguments"]) == ("gcc", -3.4)
    write_program_policy(policy, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(STORED.read_text())


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_the_bundled_policy_was_trained_from_the_bundled_start(compiler):
    start, trained = (bundled_program_policy(compiler, each) for each in (False, True))
    assert trained.trained_on and not start.trained_on
    assert start.with_weights(trained.weights).options == trained.options


def test_each_flattened_weight_sets_one_named_weight():
    policy = read_program_policy(STORED)
    assert policy.with_weights(policy.weights) == policy
    for step in np.eye(len(policy.weights)):
        moved = policy.with_weights(policy.weights + step)
        assert np.allclose(np.subtract(moved.weights, policy.weights), step)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"compiler": "icc"}, "not a compiler"),
        ({"callees": {}}, "lacks 'copy'"),
        ({"margins": {"program": "1", "file": 1, "function": 1}}, "not a number"),
        ({"margins": {"program": float("nan"), "file": 1, "function": 1}}, "not a number"),
        ({"margins": {"program": -(10**400), "file": 1, "function": 1}}, "not a number"),
        ({"options": {"plugin=evil.so": {}}}, "not an option"),
        ({"options": {"tree-sra=0": {"moon": 1}}}, "not one of always"),
        ({"options": []}, "damaged"),
    ],
)
def test_a_damaged_file_gets_one_message(tmp_path, change, said):
    (path := tmp_path / "policy.json").write_text(
        json.dumps(json.loads(STORED.read_text()) | change)
    )
    with pytest.raises(InputError, match=said):
        read_program_policy(path)


def test_a_command_that_follows_one_compile_says_where_it_goes():
    with pytest.raises(InputError, match="es_shrink --policy"):
        read_policy(STORED)
