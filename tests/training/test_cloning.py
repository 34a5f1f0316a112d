import pytest

from es.errors import InputError
from es.policy.policy import Policy
from es.runs.runner import JobRunner
from es.training import cloning
from es.trajectories.replay import Trajectory, record_build


def test_a_clone_of_the_compiler_gives_the_compilers_sizes(corpus, pool):
    runner = JobRunner(pool)
    clone = cloning.clone(cloning.compiler_traces(corpus.modules, runner), (8,), seed=0)
    assert clone.agreement == 1
    cloned = runner.run([(m, m.job(Policy(clone.network))) for m in corpus.modules])
    plain = runner.run([(m, m.job()) for m in corpus.modules])
    assert [result.sizes.total for result in cloned] == [result.sizes.total for result in plain]


def test_stale_trajectories_are_not_learned_from(corpus, pool):
    runner, (fresh, stale) = JobRunner(pool), corpus.modules[:2]
    stored = {stale: Trajectory(1, b"\1")}
    with pytest.raises(InputError, match="No trajectory replays as recorded"):
        cloning.stored_traces(stored, runner)
    stored[fresh] = record_build([fresh], Policy(), runner)[fresh].trajectory
    traces = cloning.stored_traces(stored, runner)
    assert (list(traces.results), list(traces.skipped)) == ([fresh], [stale])
