"""es_sweep with real training runs."""

import json
import re
import subprocess

import pytest

from es.config.load import configure
from es.runs.directory import read_metrics
from tests.support import command, run, wait_until

COMMON = """
BlackboxLearnerConfig.total_num_perturbations = 2
ActorDistributionNetwork.fc_layer_params = (8,)
WarmStart.rounds = 0
"""
SIGMAS = "--vary=BlackboxLearnerConfig.precision_parameter = [0.001, 0.5, 1.0]"


@pytest.fixture
def inputs(corpus_path, toolchain):
    return f"--train_corpora={corpus_path}", f"--clang_path={toolchain.clang}", "--json"


@pytest.mark.slow
def test_a_killed_sweep_ends_as_one_left_alone_and_its_winner_trains(inputs, tmp_path):
    sweep = ("es_sweep", *inputs, f"--gin_bindings={COMMON}", SIGMAS, "--seeds=3")
    sweep, out = (*sweep, "--max_compiles=50"), tmp_path / "out"
    alone = run(*sweep, f"--output_path={tmp_path / 'alone'}", "--parallel_runs=2")
    with subprocess.Popen(command(*sweep, f"--output_path={out}")) as process:
        wait_until(lambda: read_metrics(out / "trial_001/seed_3"))
        process.kill()
    summary = json.loads(run(*sweep, f"--output_path={out}").stdout)
    assert summary == json.loads(alone.stdout)
    assert summary["finished"]
    assert "3 trials with 1 seed: about 112 compiles." in alone.stderr
    assert "trial_002" in (out / "report.html").read_text()

    winner = summary["trials"][0]
    sigma = configure([str(out / "best.gin")]).settings.optimizer.sampling.sigma
    assert [str(sigma)] == list(winner["settings"].values())
    again = [f"--gin_files={out / 'best.gin'}", "--seed=3", f"--output_path={tmp_path / 'again'}"]
    run("es_trainer", *inputs, *again, "--max_compiles=50")
    swept, trained = (
        [line["step_norm"] for line in read_metrics(path)]
        for path in (out / winner["name"] / "seed_3", tmp_path / "again")
    )
    assert trained
    assert trained == swept[: len(trained)]  # es_trainer spends some compiles on thresholds.

    other = [argument.replace("0.5", "0.6") for argument in sweep]
    assert "another --vary" in run(*other, f"--output_path={out}", expect=2).stderr


@pytest.mark.slow
def test_trials_that_begin_alike_share_their_compiles(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ES_INLINER_CACHE_MB")
    flags = [SIGMAS, "--seeds=0", "--max_compiles=40", "--noearly_stopping"]
    summary = json.loads(run("es_sweep", *inputs, *flags, f"--output_path={tmp_path}").stdout)
    first, *later = (read_metrics(tmp_path / f"trial_00{n}/seed_0") for n in range(3))
    assert first and all(line["compile_seconds"] for line in first)
    for metrics in later:
        assert [line["best_bytes"] for line in metrics] == [line["best_bytes"] for line in first]
        assert not any(line["compile_seconds"] for line in metrics)
    assert summary["finished"] and "a tie at" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_each_setting_in_the_help_example_makes_a_difference(inputs, tmp_path):
    examples = re.findall(r"--vary '(.*)'", run("es_sweep", "--help").stdout.partition("Flags:")[0])
    flags = ["--seeds=0", "--max_compiles=50", "--noearly_stopping", f"--output_path={tmp_path}"]
    run("es_sweep", *inputs, *flags, *(f"--vary={each}" for each in examples))
    policies = [path.read_text() for path in tmp_path.glob("trial_*/seed_0/last_policy.json")]
    assert len(set(policies)) == len(policies) == 6


@pytest.mark.slow
def test_a_misspelt_name_is_refused_before_anything_is_written(inputs, tmp_path):
    out = tmp_path / "out"
    done = run("es_sweep", *inputs, f"--output_path={out}", "--vary=WarmStart.round=[1]", expect=2)
    assert "Did you mean WarmStart.rounds?" in done.stderr
    assert not out.exists()
