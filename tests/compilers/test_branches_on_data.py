"""No option or attribute of the default class turns branch-free code into branches."""

import random

import pytest

from es.compilers.clang.options import TABLE
from es.policy.names import FunctionKey
from es.policy.options import in_compile
from es.policy.policy import Policy
from tests.compilers.branches import TARGETS, Idioms

_VALUES_PER_BUILD = 12


def default_sets(triple, lto):
    """Sets that hold each default value once. With LTO, those that only a link can take."""
    options = [o for o in TABLE.offered(triple, lto) if not (lto and in_compile(o, None))]
    random.Random(0).shuffle(options)
    values = [(option.name, value) for option in options for value in option.values]
    count = max(len(values) // _VALUES_PER_BUILD, *(len(option.values) for option in options))
    return [dict(values[start::count]) for start in range(count)]


def on_every_function(idioms, attribute):
    return Policy(attributes={FunctionKey(name): frozenset([attribute]) for name in idioms.allowed})


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("level", "lto"), [("Oz", None), ("Os", None), ("Oz", "full")])
def test_the_default_class_adds_no_branch(toolchain, tmp_path, target, level, lto):
    idioms = Idioms(toolchain, tmp_path, target, level, lto)
    assert len(idioms.allowed) >= 10
    for options in default_sets(idioms.triple, lto):
        assert not idioms.branching_under(Policy(options=options)), options
    for name in () if lto else TABLE.offered_attributes(idioms.triple):
        assert not idioms.branching_under(on_every_function(idioms, name)), name


def test_the_count_sees_a_split_condition_and_a_lost_select(toolchain, tmp_path):
    idioms = Idioms(toolchain, tmp_path, "x86-64", "Oz")
    assert "both" in idioms.branching_under(Policy(options={"x86-br-merging-base-cost": "-1"}))
    branching = idioms.branching_under(Policy(options={"x86-cmov-converter-force-all": "1"}))
    assert {"pick", "largest"} <= set(branching)
