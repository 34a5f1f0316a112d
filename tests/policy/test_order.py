import json

import pytest

from es.errors import InputError
from es.policy.file import policy_from_json, policy_text, read_policy
from es.policy.order import TIED, OrderedSection
from tests.support import FIXTURES

STORED = FIXTURES / "policy_v1_order.json"


def test_a_stored_order_opens_and_is_written_as_it_was():
    policy = read_policy(STORED)
    assert policy.order[-1] == OrderedSection(".text.flash_write_end", "main.c", TIED)
    assert not policy.is_compiler and not policy.changes_code
    assert policy_text(policy) == STORED.read_text()


@pytest.mark.parametrize("line", [".text.a", ".text.a) INPUT(x -", ".text.a - loose", "a\n -", 7])
def test_a_line_that_is_no_plain_section_is_refused(line):
    document = json.loads(STORED.read_text()) | {"order": [line]}
    with pytest.raises(InputError, match="is not a section with its object"):
        policy_from_json(document, "policy.json")
