from types import SimpleNamespace

from es.jobs import Result
from es.runs.budget import Budget
from es.search.meter import Meter, forecast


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


def test_the_size_of_a_batch_follows_the_budget_and_not_the_pool():
    def batch(budget, slots, lto=True):
        meter = meter_for(budget)
        meter.project.is_lto, meter.project.runner.pool = lto, SimpleNamespace(slots=slots)
        return meter.batch_size

    for slots in (1, 256):
        assert [batch(Budget(max_builds=n), slots) for n in (20, 150, 1024, 8192)] == [
            2,
            4,
            32,
            256,
        ]
        assert [batch(Budget(max_builds=n), slots, lto=False) for n in (150, 1024)] == [1, 8]
    assert [batch(Budget(max_seconds=60), slots) for slots in (1, 2, 255)] == [2, 2, 256]


def test_the_last_batch_is_cut_to_what_is_left():
    meter = meter_for(Budget(max_builds=150))
    meter.project.is_lto, meter.project.builds = True, 147
    assert (meter.next_batch(), meter.next_batch(spare=1), meter.next_batch(spare=3)) == (3, 2, 0)


def test_the_forecast_spreads_a_build_over_the_slots():
    def said(budget, slots):
        meter = meter_for(budget)
        project, part = meter.project, SimpleNamespace(result=Result(cpu_seconds=2))
        project.is_lto, project.builds, project.runner.pool = True, 0, SimpleNamespace(slots=slots)
        project.baseline = SimpleNamespace(parts=[part] * 10)
        project.linker = SimpleNamespace(usual_seconds=40)
        return forecast(meter)

    cost = "One build takes 20.0 CPU seconds to compile and 40.0 to link. "
    assert said(Budget(max_seconds=600), 2) == cost + "The time limit allows about 19 of them."
    assert said(Budget(max_builds=20), 1).endswith(
        "the 20 that the limit allows take about 20 minutes."
    )
    # Batches of two keep only two slots linking.
    assert said(Budget(max_builds=20), 20).endswith(" take about 7 minutes.")
