import json

import numpy as np
import pytest

from es.errors import InputError
from es.policy.arithmetic import BoundNetwork
from es.policy.file import policy_text, read_policy, write_policy
from es.policy.names import Decisions, FunctionKey, shortest_unique_suffixes, stable_name
from es.policy.policy import COMPILER, Policy, TrainedOn
from tests.support import FIXTURES, randomised

RELEASED = FIXTURES / "policy_v1.json"


def test_format_1_opens_whole():
    policy = read_policy(RELEASED)
    assert policy.trained_on == TrainedOn("22.1.8", "x86_64-pc-linux-gnu", "Oz", ("0123456789ab",))
    assert policy.decisions == Decisions(
        {FunctionKey("_Z1fv"): True, FunctionKey("step", "util.c"): False},
        {(FunctionKey("main"), FunctionKey("_Z1gv")): True},
    )
    bound = BoundNetwork(policy.network, ["cost_estimate", "callee_users"])
    assert bound.scores(np.array([[4, 1], [5, 5]])).tolist() == [7, 0]
    assert policy_text(policy) == RELEASED.read_text()


def test_weights_come_back_bit_for_bit(network, tmp_path):
    for policy in (randomised(network), COMPILER):
        write_policy(policy, tmp_path / "policy.json")
        assert read_policy(tmp_path / "policy.json") == policy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_as_an_editor_saves_it(tmp_path, encoding):
    saved = tmp_path / "policy.json"
    saved.write_bytes(RELEASED.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_policy(saved) == read_policy(RELEASED)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"weights": [1.0]}, "1 weights where its layers need 7"),
        ({"weights": [float("nan")] * 7}, "not finite"),
        ({"weights": [None] * 7}, "weights is not a list of numbers"),
        ({"layers": [1.5]}, "1.5 is not a whole number"),
        ({"features": [{"name": ""}]}, "a feature has no name"),
        ({"format_version": 2}, "Upgrade"),
        ({"format_version": "1"}, "format_version is not a number"),
        ({"problem": "regalloc"}, "regalloc"),
        ({"needs": ["profile"]}, "profile"),
        ({"decisions": [{"callee": "f\nmain", "inline": True}]}, "not a function's name"),
        ({"decisions": [{"callee": "f", "inline": x} for x in (True, False)]}, "contradict"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(tmp_path, change, said):
    damaged = tmp_path / "damaged.json"
    damaged.write_text(json.dumps({**json.loads(RELEASED.read_text()), **change}))
    with pytest.raises(InputError, match=f"damaged.json.*{said}"):
        read_policy(damaged)


def test_whole_numbers_may_have_a_point(tmp_path):
    saved = tmp_path / "policy.json"
    saved.write_text(json.dumps(json.loads(RELEASED.read_text(), parse_int=float)))
    assert read_policy(saved) == read_policy(RELEASED)


def test_keys_outlive_lto_and_library_updates():
    assert stable_name("helper.llvm.12345") == "helper"
    assert stable_name("_ZNSt3__14moveB8ne190107Ev") == stable_name("_ZNSt3__14moveB9nqe220100Ev")
    suffixes = shortest_unique_suffixes(["/p/a/util.c", "/p/b/util.c", "/p/main.c"])
    assert list(suffixes.values()) == ["a/util.c", "b/util.c", "main.c"]


def test_a_mismatch_names_both_sides():
    policy = Policy(trained_on=TrainedOn("22", "x86_64-pc-linux-gnu", "Oz"))
    assert policy.mismatch("x86_64-conda-linux-gnu", "Oz") is None
    assert "x86_64 at -Oz and is used for thumbv7em at -O2" in policy.mismatch("thumbv7em-x", "O2")
