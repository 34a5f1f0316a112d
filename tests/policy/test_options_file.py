"""Options, attributes and the scope in a policy file."""

import json
import random

import pytest

from es.errors import InputError
from es.policy.file import policy_from_json, policy_text, policy_to_json, read_policy
from es.policy.names import FunctionKey
from es.policy.policy import COMPILER
from es.policy.scope import scope_of
from tests.support import FIXTURES

SAVED = FIXTURES / "policy_v1_options.json"
KEYS = ["options", "file_options", "attributes", "scope"]


def test_a_saved_file_opens_whole():
    policy = read_policy(SAVED)
    assert policy.options_for("/project/src/main.c") == {"disable-lsr": "1", "linker-O": "2"}
    assert policy.options_for("/project/src/util.c") == {"level": "Os", "linker-O": "2"}
    assert policy.attributes == {FunctionKey("step", "util.c"): {"no-jump-tables"}}
    assert policy.attributes_for("/project/src/main.c") == {}
    assert policy.scope.source_key("/project/src/util.c") == "src/util.c"
    assert policy.scope.source_key("/project/tools/util.c") is None
    assert policy_text(policy) == SAVED.read_text()


def test_a_key_is_named_in_needs_or_left_out():
    assert policy_to_json(read_policy(SAVED))["needs"] == KEYS
    assert not policy_to_json(COMPILER).keys() & KEYS


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"options": {"exec-on-ir-change": "sh"}}, "not an option"),
        ({"options": {"inline-threshold": "1 -load=x"}}, "not a whole number"),
        ({"options": {"level": None}}, "not Os or Oz"),
        ({"options": ["level"]}, "must map"),
        ({"file_options": {"a.c": {"load": None}}}, "not an option"),
        ({"file_options": {"a.c": ["level"]}}, "must map"),
        ({"attributes": [{"function": "f", "attributes": ["naked"]}]}, "not an attribute"),
        ({"attributes": [{"function": "f\ng", "attributes": []}]}, "not a function's name"),
        ({"scope": {"sources": ["a.c"]}}, "'artifact' is missing"),
        ({"scope": {"artifact": "app", "sources": "a.c"}}, "not a list"),
    ],
)
def test_only_what_the_table_has_can_be_named(change, said):
    with pytest.raises(InputError, match=said):
        policy_from_json({**json.loads(SAVED.read_text()), **change}, "policy.json")


@pytest.mark.parametrize("seed", range(30))
def test_a_scope_tells_namesakes_apart_in_any_checkout(seed):
    chance = random.Random(seed)
    paths = sorted(
        {"/".join([*chance.choices("ab", k=chance.randrange(4)), "x.c"]) for _ in range(6)}
    )
    own = chance.sample(paths, chance.randint(1, len(paths)))
    scope = scope_of(
        [f"/home/first/{path}" for path in own],
        "/home/first/app",
        [f"/home/first/{path}" for path in paths if path not in own],
        ["/home/first/tests/app"],
    )
    assert "first" not in repr(scope)
    assert {path for path in paths if scope.source_key(f"/second/{path}")} == set(own)
    assert scope.holds_output("/second/app")
    assert not scope.holds_output("/second/tests/app")


@pytest.mark.parametrize("key", ["options", "attributes", "scope"])
def test_a_misspelt_key_is_refused(key):
    document = json.loads(SAVED.read_text())
    document[key[:-1]] = document.pop(key)
    with pytest.raises(InputError, match=f'needs "{key}"'):
        policy_from_json(document, "policy.json")
