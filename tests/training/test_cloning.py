from dataclasses import replace

import pytest

from es.errors import InputError
from es.policy.policy import Policy
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.training.cloning import Curve
from es.training.settings import Cloning
from es.trajectories.file import TRAJECTORY_FILE, check_files
from es.trajectories.replay import Trajectory, record_build
from es.workflows.clone import CloningRequest, clone_corpora, replayed
from es.workflows.session import Session


def cloned(corpus, pool, folder, **changes):
    settings = Cloning(hidden_layers=(16,), updates=400, learning_rate=0.01)
    request = CloningRequest(
        corpora=[corpus], settings=settings, max_modules=100, seed=0, output_path=folder
    )
    return clone_corpora(replace(request, **changes), Session(corpus.toolchain, pool), Curve())


def test_a_clone_of_the_compiler_gives_the_compilers_sizes(corpus, pool, tmp_path):
    runner, clone = JobRunner(pool), cloned(corpus, pool, tmp_path).fit
    assert clone.agreement == 1
    built = runner.run([(m, m.job(Policy(clone.network))) for m in corpus.modules])
    plain = runner.run([(m, m.job()) for m in corpus.modules])
    assert [result.sizes.total for result in built] == [result.sizes.total for result in plain]


def test_stale_trajectories_are_not_learned_from(corpus, pool):
    runner, (fresh, stale) = JobRunner(pool), corpus.modules[:2]
    stored = {stale: Trajectory(1, b"\1")}
    with pytest.raises(InputError, match="No trajectory replays as recorded"):
        replayed(stored, runner)
    stored[fresh] = record_build([fresh], Policy(), runner)[fresh].trajectory
    results, skipped = replayed(stored, runner)
    assert (list(results), list(skipped)) == ([fresh], [stale.label])


@pytest.mark.slow
def test_bc_max_finds_smaller_trajectories_and_a_clone_that_links_smaller(corpus, pool, tmp_path):
    runner, result = JobRunner(pool), cloned(corpus, pool, tmp_path, rounds=2)
    project = Project(corpus.modules, runner, LinkRunner(corpus.toolchain))
    assert result.round_bytes[0] == result.baseline_bytes == project.baseline.linked_bytes
    assert (
        project.build(result.policy).linked_bytes == min(result.round_bytes) < result.baseline_bytes
    )
    stored = check_files([tmp_path / TRAJECTORY_FILE], corpus, runner)
    assert not stored.problems
    assert stored.object_bytes < sum(part.result.sizes.total for part in project.baseline.parts)
