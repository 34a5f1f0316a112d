import json

import numpy as np
import pytest

from es.errors import InputError
from es.policy.allocation import UNIT, first_network, in_steps, priority_of
from es.policy.arithmetic import BoundNetwork
from es.policy.file import policy_from_json, policy_text, read_policy
from es.policy.policy import EVICTION, PRIORITY
from tests.allocation_support import BOTH, allocating, noisy_network
from tests.support import FIXTURES

STORED = FIXTURES / "policy_v1_allocators.json"


@pytest.mark.parametrize("problem", BOTH)
@pytest.mark.parametrize("layers", [(4,), (8, 3, 5)])
def test_hidden_layers_leave_the_first_rule_as_it_is(problem, layers):
    plain, deep = first_network(problem, (), 0), first_network(problem, layers, 1)
    names = plain.feature_names
    rows = np.random.default_rng(0).integers(0, 2, (50, len(names))) * UNIT // 7
    rows[:, [not name.startswith(("nr_", "use_", "li_", "wei")) for name in names]] %= 2
    expected = BoundNetwork(plain, names).scores(rows)
    assert expected.std() > 0.1
    assert BoundNetwork(deep, names).scores(rows) == pytest.approx(expected, abs=1e-4)


def test_odd_reals_become_whole_numbers_in_range():
    values = np.array([np.nan, np.inf, -1, 0.5, 1e-9], np.float32)
    assert in_steps(values).tolist() == [UNIT, UNIT << 19, 0, UNIT // 2, 0]


def test_a_priority_always_fits_an_unsigned_integer():
    scores = np.array([np.nan, -np.inf, -1e9, -1, 0, 1, 1e9, np.inf], np.float32)
    priorities = priority_of(scores).tolist()
    assert priorities == sorted(priorities)
    assert (priorities[0], priorities[-1], len(set(priorities))) == (0, 1 << 24, 5)


def test_choices_apply_by_the_longest_end_of_the_path():
    own = {"f": noisy_network(PRIORITY, 1).weights}
    policy = allocating(PRIORITY, choices={"a.c": {}, "lib/a.c": own})
    assert policy.allocators_for("/src/lib/a.c")[PRIORITY].choices == {"lib/a.c": own}
    assert policy.allocators_for("/src/a.c")[PRIORITY].choices == {"a.c": {}}
    assert policy.allocators_for("/src/b.c") == {}
    assert allocating(PRIORITY).allocators_for("/src/b.c")


def test_shared_weights_are_stored_once_and_come_back():
    weights = noisy_network(EVICTION, 1).weights
    policy = allocating(EVICTION, choices={"a.c": {"f": weights, "g": weights}, "b.c": {}})
    document = json.loads(policy_text(policy))
    assert document["needs"] == ["allocators"]
    assert len(document["allocators"][0]["variants"]) == 1
    assert policy_from_json(document, "p") == policy


def test_the_stored_form_keeps_its_meaning():
    policy = read_policy(STORED)
    assert policy_text(policy) == STORED.read_text()
    assert policy.allocators[EVICTION].choices is None
    assert {s: list(own) for s, own in policy.allocators[PRIORITY].choices.items()} == {
        "a.c": ["f"],
        "lib/b.c": [],
    }


@pytest.mark.parametrize(
    "damage",
    [
        {"problem": "scheduling"},
        {"variants": [[1.0]]},
        {"choices": {"a.c": {"f": 9}}},
        {"choices": {"a.c": {"f": -1}}},
        {"choices": ["a.c"]},
        {"layers": [], "weights": []},
    ],
)
def test_a_damaged_allocator_is_refused(damage):
    document = json.loads(STORED.read_text())
    document["allocators"][1] |= damage
    with pytest.raises(InputError, match=r"^p\.json (cannot be used|is damaged)"):
        policy_from_json(document, "p.json")
