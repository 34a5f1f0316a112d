"""However a run is stopped, the same command ends with the weights of one left alone."""

import errno
import functools
import itertools
import os
import random
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from es.compilers.clang.corpus import Corpus
from es.config.load import configure
from es.errors import EsError, InputError
from es.runs.budget import Budget
from es.runs.directory import read_metrics
from es.runs.runner import JobRunner
from es.ship.policies import load_policy
from es.training.request import TrainingRequest
from es.training.run import Training
from tests.support import SOURCES, command, make_corpus, run, wait_until

STEPS = 5
TINY = f"""
BlackboxLearnerConfig.total_steps = {STEPS}
BlackboxLearnerConfig.total_num_perturbations = 4
BlackboxLearnerConfig.precision_parameter = 1.0
ActorDistributionNetwork.fc_layer_params = (8,)
Training.validate_every = 3
WarmStart.rounds = 0
"""
VARIANTS = {
    "MONTE_CARLO": ["BlackboxLearnerConfig.hyperparameters_update_method = %STATE_NORMALIZATION"],
    "SKLEARN_REGRESSION": [],
    "TRUST_REGION": [
        "BlackboxLearnerConfig.total_num_perturbations = 2",
        "WarmStart.rounds = 2",
        "WarmStart.probes_per_round = 1",
    ],
}
QUICK = "MONTE_CARLO"
every_optimizer = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == QUICK else [pytest.mark.slow]) for n in VARIANTS]
)


def bindings(name):
    return [TINY, *VARIANTS[name], f"BlackboxLearnerConfig.blackbox_optimizer = %{name}"]


def outcome(out):
    """The bytes of the last weights, and the metrics but for their times."""
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in read_metrics(out)]
    return (out / "last_policy.json").read_text(), metrics


def contents(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def training(corpus, toolchain, pool):
    def training(name, out, **changes):
        loaded = configure([], bindings(name))
        request = TrainingRequest(
            corpora=[corpus],
            settings=loaded.settings,
            seed=0,
            output_path=out,
            config_text=loaded.text,
        )
        return Training(replace(request, **changes), toolchain, JobRunner(pool))

    return training


@pytest.fixture(scope="module")
def left_alone(training, tmp_path_factory):
    @functools.cache
    def left_alone(name):
        out = tmp_path_factory.mktemp("alone")
        with training(name, out) as alone:
            steps = [line for line in alone.run(Budget()) if line["phase"] == "optimizer"]
        # Weights that never move would be equal after any resume.
        assert len(steps) == STEPS
        assert sum(line["step_norm"] > 0 for line in steps) >= 2
        return out

    return left_alone


@pytest.fixture
def trainer(corpus_path, toolchain, tmp_path):
    def arguments(name):
        return (
            "es_trainer",
            f"--train_corpora={corpus_path}",
            f"--output_path={tmp_path / 'out'}",
            f"--clang_path={toolchain.clang}",
            *(f"--gin_bindings={binding}" for binding in bindings(name)),
        )

    return arguments


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_sigkill_at_random_points(name, trainer, left_alone, tmp_path):
    out, expected, rng = tmp_path / "out", outcome(left_alone(name)), random.Random(name)
    for steps in (0, *sorted(rng.sample(range(1, STEPS - 1), 2))):
        workers = f"--num_workers={rng.randint(1, 2)}"
        with subprocess.Popen(command(*trainer(name), workers)) as process:
            wait_until(lambda n=steps: out.exists() and len(read_metrics(out)) >= n)
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
    run(*trainer(name))
    assert outcome(out) == expected
    assert (out / "policy.json").read_text() == (left_alone(name) / "policy.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_ctrl_c_after_step_2(name, trainer, training, left_alone, tmp_path):
    out = tmp_path / "out"
    options = {"start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*trainer(name), "--num_workers=1"), **options) as process:
        wait_until(lambda: len(read_metrics(out)) >= 2)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does: the compilers get it too.
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    load_policy(str(out / "policy.json"))
    assert load_policy(str(out / "last_policy.json")).network
    with training(name, out) as resumed:
        list(resumed.run(Budget()))
    assert outcome(out) == outcome(left_alone(name))


@pytest.mark.slow
@every_optimizer
def test_a_disk_that_keeps_filling_up(name, training, left_alone, tmp_path, monkeypatch):
    """A step makes up to five writes. Each of them fails in turn, half written."""
    expected, real_fsync = outcome(left_alone(name)), os.fsync

    def fsync(descriptor):
        if next(room) <= 0:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 9)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    for writes in range(5):
        room = itertools.count(writes, -1)
        with training(name, tmp_path) as resumed, monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            with pytest.raises(EsError, match="No space left"):
                list(resumed.run(Budget()))
    with training(name, tmp_path) as resumed:
        assert resumed.state.step > 0
        list(resumed.run(Budget()))
    assert outcome(tmp_path) == expected
    assert not list(tmp_path.glob(".*.tmp"))


@pytest.mark.slow
@every_optimizer
def test_a_larger_budget_extends_a_finished_run(name, training, left_alone, tmp_path):
    weights, metrics = outcome(left_alone(name))
    for budget in (max(metrics[-3]["compiles"] + 5, 50), None):
        with training(name, tmp_path) as extended:
            assert list(extended.run(Budget(budget)))
            if budget:
                assert extended.compiles <= budget
    # The shorter run also validated its last weights, which may be the best since.
    rewards = [[m.get("mean_reward") for m in each] for each in (metrics, outcome(tmp_path)[1])]
    assert rewards[0] == rewards[1]
    assert outcome(tmp_path)[0] == weights


def test_a_second_trainer_is_refused(training, left_alone):
    out = left_alone(QUICK)
    with training(QUICK, out):
        before = contents(out)
        with pytest.raises(InputError, match="Another run is using"), training(QUICK, out):
            pass
    assert contents(out) == before


def test_a_resume_with_other_inputs_is_refused(training, left_alone, toolchain, tmp_path):
    out = left_alone(QUICK)
    before, settings = contents(out), configure([], bindings(QUICK)).settings
    other = Corpus(make_corpus(toolchain.clang, tmp_path / "other", SOURCES[:1]), toolchain)
    for cause, change in {
        "corpus": {"corpora": [other]},
        "network": {"settings": replace(settings, hidden_layers=(9,))},
        "optimizer": {"settings": configure([], bindings("SKLEARN_REGRESSION")).settings},
        "seed": {"seed": 1},
    }.items():
        with pytest.raises(InputError, match=cause), training(QUICK, out, **change):
            pass
    assert contents(out) == before
