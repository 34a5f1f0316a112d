from types import SimpleNamespace

import pytest

from es.search.options.pruning import Pruner
from es.search.schedule import PassSchedule

SIZE = 100_000


def turns(savings, rounds=30):
    """Which pass plays each round, if each always saves these bytes in four builds."""
    passes = [SimpleNamespace(name=name, promise=0.003) for name in savings]
    schedule, played = PassSchedule(), []
    for _ in range(rounds):
        chosen = schedule.choose(passes)
        schedule = schedule.after_round(chosen, savings[chosen.name], 4, SIZE)
        played.append(chosen.name)
    return played, schedule


@pytest.mark.parametrize("paying", ["first", "second"])
def test_most_rounds_go_to_the_pass_that_pays_and_some_to_the_other(paying):
    played, schedule = turns({"first": 0, "second": 0, paying: 400})
    assert 20 <= played.count(paying) < 30
    assert schedule.saved[paying] == 400 * played.count(paying)


def test_passes_that_save_nothing_take_turns():
    played, _ = turns({"first": 0, "second": 0})
    assert played.count("first") == played.count("second")


def test_pruning_keeps_just_what_earns_and_takes_fewer_builds_than_options():
    worth = {f"idle{i}": 0 for i in range(40)} | {"small": 2, "harmful": -6, "large": 90}
    pruner, builds = Pruner(list(worth)), 0
    while pruner.waiting:
        pruner.tell(sum(worth[name] for name in pruner.group))
        builds += 1
    assert pruner.savings.items() <= {"small": 2, "large": 90}.items()
    assert "large" in pruner.savings
    assert builds < len(worth) / 2


def test_a_figure_is_measured_again_after_another_option_goes():
    pruner = Pruner(["kept", "idle"])
    pruner.tell(5, ["kept"])
    pruner.tell(0, ["idle"])
    pruner.measure_again()
    assert (pruner.waiting, pruner.savings) == (["kept"], {"kept": 5})
    pruner.tell(0, ["kept"])
    assert not pruner.waiting and not pruner.savings
