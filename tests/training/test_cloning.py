import pytest

from es.errors import InputError
from es.policy.policy import Policy
from es.runs.runner import JobRunner
from es.trajectories.replay import Trajectory, record_build
from es.workflows.clone import clone_corpora, replayed
from es.workflows.session import Session


def test_a_clone_of_the_compiler_gives_the_compilers_sizes(corpus, pool):
    runner = JobRunner(pool)
    clone = clone_corpora([corpus], None, (8,), 100, 0, Session(corpus.toolchain, pool)).fit
    assert clone.agreement == 1
    cloned = runner.run([(m, m.job(Policy(clone.network))) for m in corpus.modules])
    plain = runner.run([(m, m.job()) for m in corpus.modules])
    assert [result.sizes.total for result in cloned] == [result.sizes.total for result in plain]


def test_stale_trajectories_are_not_learned_from(corpus, pool):
    runner, (fresh, stale) = JobRunner(pool), corpus.modules[:2]
    stored = {stale: Trajectory(1, b"\1")}
    with pytest.raises(InputError, match="No trajectory replays as recorded"):
        replayed(stored, runner)
    stored[fresh] = record_build([fresh], Policy(), runner)[fresh].trajectory
    results, skipped = replayed(stored, runner)
    assert (list(results), list(skipped)) == ([fresh], [stale.label])
