from types import SimpleNamespace

from es.runs.budget import Budget
from es.tuning.meter import Meter


def meter_for(budget, compiles=10):
    """Of ten tunable modules, four add to the image. `meter.now` is its clock."""
    project = SimpleNamespace(
        tunable_modules=range(10),
        contributing_modules=range(4),
        is_lto=False,
        builds=1,
        runner=SimpleNamespace(compiles=compiles),
    )
    now = [0.0]
    meter = Meter(project, budget, clock=lambda: now[0])
    meter.now = now
    return meter


def test_a_trial_costs_less_than_a_whole_build_and_the_reserve_is_kept():
    meter = meter_for(Budget(max_compiles=30))
    assert meter.affordable_builds() == 3
    assert meter.allows(5) and not meter.allows(6)
    assert meter.allows(2, whole=True) and not meter.allows(3, whole=True)
    meter.reserved_builds = 1
    assert meter.allows(2) and not meter.allows(3)


def test_time_is_forecast_from_the_pace_so_far():
    meter = meter_for(Budget(max_seconds=15))
    meter.now[0] = 5
    assert meter.affordable_builds() == 3
    assert meter.allows(5) and not meter.allows(6)
    assert meter.has_room(1000)


def test_compiles_of_an_earlier_process_count_but_do_not_speed_up_the_pace():
    meter = meter_for(Budget(max_compiles=1030, max_seconds=15))
    meter.now[0] = 5
    meter.resume_at(1000)
    assert meter.has_room(7) and not meter.has_room(8)
    assert meter.allows(5) and not meter.allows(6)


def test_builds_are_counted_from_the_start_of_the_search_and_across_resumes():
    meter = meter_for(Budget(max_builds=20))
    meter.resume_at(10, builds=15)
    meter.project.builds += 2
    assert (meter.builds, meter.affordable_builds()) == (17, 20)
    assert meter.allows(3) and not meter.allows(4)


def test_under_lto_time_is_forecast_by_links():
    meter = meter_for(Budget(max_seconds=15))
    meter.project.is_lto, meter.now[0] = True, 5
    assert meter.allows(2) and not meter.allows(3)
