import shutil

import pytest

from es.errors import InputError
from es.ship.mlgo.recognise import network_of
from tests.support import FIXTURES

SAVED = FIXTURES / "mlgo"

pytestmark = pytest.mark.slow


@pytest.fixture
def decision_node(extra):
    from es.ship.mlgo.graph import decision_node

    return decision_node


def test_a_policy_that_samples_is_made_greedy(decision_node):
    sampling, greedy = SAVED / "saved_collect_policy", SAVED / "saved_policy"
    assert network_of(decision_node(sampling)) == network_of(decision_node(greedy))


@pytest.mark.parametrize(
    ("part", "damage", "message"),
    [
        ("saved_model.pb", lambda data: data[:5000], r"saved_model\.pb is damaged"),
        ("saved_model.pb", lambda data: b"version https://git-lfs", r"saved_model\.pb is damaged"),
        ("saved_model.pb", lambda data: data.replace(b"g_decision", b"g_priority"), "for inlining"),
        ("variables/variables.index", lambda data: b"", "weights in variables/"),
        ("variables/variables.data-00000-of-00001", lambda data: data[::-1], "weights in"),
    ],
)
def test_damage_is_named(decision_node, tmp_path, part, damage, message):
    copy = shutil.copytree(SAVED / "saved_policy", tmp_path / "copy")
    (copy / part).write_bytes(damage((copy / part).read_bytes()))
    with pytest.raises(InputError, match=message):
        decision_node(copy)


def test_the_folder_may_have_any_name(decision_node, tmp_path):
    copy = shutil.copytree(SAVED / "saved_policy", tmp_path / "run [1] é*")
    assert network_of(decision_node(copy)).layers == (6, 5, 2)
