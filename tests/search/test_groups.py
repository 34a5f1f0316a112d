from es.policy.names import FunctionKey
from es.search.options.groups import FunctionGroups

LARGE, CALLER, CALLEE, SMALL = map(FunctionKey, ["large", "caller", "callee", "small"])
PLAIN = {LARGE: 900, CALLER: 500, CALLEE: 300, SMALL: 100}


def test_groups_are_of_like_size_and_the_last_holds_the_other_bytes():
    assert FunctionGroups(PLAIN, 2000, count=2).part_bytes == (900, 900, 200)


def test_an_inlined_function_counts_with_the_caller_that_grew():
    after = {LARGE: 890, CALLER: 770, SMALL: 100}
    growths = FunctionGroups(PLAIN, 2000, count=4).growths(PLAIN, after, total_growth=-48)
    assert growths == (-10, -30, 0, 0, -8)


def test_a_link_without_symbols_has_one_part():
    groups = FunctionGroups({}, 2000, count=4)
    assert (groups.part_bytes, groups.growths({}, {}, 16)) == ((2000,), (16,))
