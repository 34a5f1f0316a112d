"""Each way of training gives one policy for one seed, on every pool and after a kill."""

import subprocess

import pytest

from es.runs.directory import read_metrics
from tests.distributed.support import Daemon, local_cluster
from tests.support import C_SOURCES, command, make_corpus, run, wait_until

pytestmark = pytest.mark.slow

SMALL = """--gin_bindings=
ActorDistributionNetwork.fc_layer_params = (8,)
Training.steps_per_round = 40
Training.validate_every = 2
train_eval.num_iterations = 20
Training.parts = True
"""
PPO, CURIOUS, MEMORY = "--gin_files=ppo", "--gin_files=distillation", "--gin_files=recurrent"
FACTS = "--gin_bindings=Training.link_facts = True"
WHOLE = [
    "--gin_bindings=Training.parts = False\nWarmStart.rounds = 0",
    "--gin_bindings=BlackboxLearnerConfig.total_num_perturbations = 3",
]
# The flags of each, and the phases that it must reach.
KINDS = {
    "parts with memory": (
        [MEMORY, "--gin_bindings=WarmStart.rounds = 1"],
        {"warm_start", "optimizer"},
    ),
    "facts of the link": (
        [FACTS, "--gin_bindings=WarmStart.rounds = 1"],
        {"warm_start", "optimizer"},
    ),
    "whole modules with facts": ([FACTS, *WHOLE], {"optimizer"}),
    "ppo": ([CURIOUS], {"ppo"}),
    "ppo on trajectories": ([CURIOUS, MEMORY, "--gin_bindings=Training.parts = False"], {"ppo"}),
    "ppo for eviction": ([PPO, "--problem=eviction"], {"ppo", "choices"}),
    "eviction": (["--problem=eviction"], {"optimizer", "choices"}),
    "priority": (["--problem=priority"], {"optimizer", "choices"}),
}


@pytest.fixture(scope="module")
def pools(toolchain, tmp_path_factory):
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    folder = tmp_path_factory.mktemp("pools")
    with (
        Daemon(folder / "worker", toolchain.clang, "--slots=2", "--nice=0") as daemon,
        local_cluster(folder / "dask") as cluster,
    ):
        yield [f"--workers={daemon.address}", f"--dask_scheduler={cluster.scheduler_address}"]


@pytest.fixture(scope="module")
def worker_with_plugin(toolchain, plugin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin") / "worker"
    with Daemon(folder, toolchain.clang, "--slots=2", "--nice=0", plugin="1") as daemon:
        yield f"--workers={daemon.address}"


@pytest.fixture(scope="module")
def small_corpus(toolchain, tmp_path_factory):
    sources = [each for each in C_SOURCES if each.name in ("flash.c", "calendar.c")]
    return make_corpus(toolchain.clang, tmp_path_factory.mktemp("corpus"), sources)


def outcome(out):
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in read_metrics(out)]
    return [(out / name).read_text() for name in ("policy.json", "last_policy.json")], metrics


@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_gives_one_result(kind, pools, small_corpus, toolchain, tmp_path, request):
    flags, phases = KINDS[kind]
    if FACTS in flags:
        pools = [request.getfixturevalue("worker_with_plugin"), *pools[1:]]
    budget = 80 if "choices" in phases else 40

    def arguments(out):
        places = [f"--train_corpora={small_corpus}", f"--output_path={tmp_path / out}"]
        limits = [f"--max_compiles={budget}", "--nosaved_models", "--keep_step_policies"]
        return [*places, f"--clang_path={toolchain.clang}", *limits, SMALL, *flags]

    run("es_trainer", *arguments("local"), "--num_workers=1")
    expected = outcome(tmp_path / "local")
    assert {line["phase"] for line in expected[1]} == phases
    steps = sorted((tmp_path / "local/policies").iterdir())
    assert len(steps) == len(expected[1])
    assert steps[0].read_text() != steps[-1].read_text() == expected[0][1]

    for index, pool in enumerate(pools):
        run("es_trainer", *arguments(f"pool{index}"), pool)
        assert outcome(tmp_path / f"pool{index}") == expected

    # Once after the first step, and once with only the last step to go.
    for reached in (1, len(steps) - 1):
        words = command("es_trainer", *arguments("killed"), "--num_workers=1")
        with subprocess.Popen(
            words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            wait_until(lambda n=reached: len(read_metrics(tmp_path / "killed")) >= n)
            process.kill()
    assert "Resuming" in run("es_trainer", *arguments("killed"), "--num_workers=2").stderr
    assert outcome(tmp_path / "killed") == expected
