"""es_trainer --problem program, and the commands that take its result."""

import contextlib
import json
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.policy.file import read_policy
from es.policy.program import bundled_program_policy, read_program_policy, write_program_policy
from es.runs.directory import read_metrics
from tests.distributed.support import Daemon, local_cluster
from tests.recording.support import shell
from tests.support import C_SOURCES, FIXTURES, command, run, wait_until

SMALL = ["--gin_bindings=BlackboxLearnerConfig.total_num_perturbations = 2"]


def words(programs, out, steps, *flags):
    limit = f"--gin_bindings=BlackboxLearnerConfig.total_steps = {steps}"
    given = ["--problem=program", f"--train_corpora={programs}", f"--output_path={out}"]
    return ["es_trainer", *given, *SMALL, limit, "--json", *flags]


def train(*arguments):
    return json.loads(run(*words(*arguments)).stdout)


def last_weights(out):
    return read_program_policy(out / "last_policy.json").weights


@pytest.fixture(scope="module")
def trained(corpus_path, tmp_path_factory):
    out = tmp_path_factory.mktemp("program") / "run"
    return out, train(corpus_path, out, 2)


def test_training_moves_the_weights_and_keeps_the_best(trained):
    out, verdict = trained
    assert last_weights(out) != bundled_program_policy("clang", trained=False).weights
    assert verdict["mean_gain"] >= verdict["starting_mean_gain"] > 0
    assert [each["step"] for each in read_metrics(out)] == [0, 1, 2]
    assert "smaller" in (out / "report.html").read_text()


def test_es_eval_gives_the_same_figure(trained, corpus_path):
    out, verdict = trained
    measured = json.loads(
        run("es_eval", "--policy", out, "--corpora", corpus_path, "--json").stdout
    )
    assert measured["policy_bytes"] == verdict["policy_bytes"] < measured["baseline_bytes"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--pretrained_policy_path=pretrained"], "not a policy for whole programs"),
        ([f"--pretrained_policy_path={FIXTURES}/program_policy_v1.json"], "is for gcc"),
        (["--base_policy=pretrained"], "does not work with --base_policy"),
    ],
)
def test_what_does_not_fit_is_refused(corpus_path, tmp_path, flags, said):
    assert said in run(*words(corpus_path, tmp_path, 1, *flags), expect=2).stderr


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(trained, corpus_path, tmp_path):
    with subprocess.Popen(
        command(*words(corpus_path, tmp_path, 2)), stdout=subprocess.PIPE
    ) as first:
        wait_until(lambda: len(read_metrics(tmp_path)) > 1)
        first.send_signal(signal.SIGKILL)
    assert train(corpus_path, tmp_path, 2)["compiles"] == trained[1]["compiles"]
    assert last_weights(tmp_path) == last_weights(trained[0])
    assert read_metrics(tmp_path) == read_metrics(trained[0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["workers", "dask"])
def test_every_pool_gives_the_same_weights(trained, corpus_path, toolchain, tmp_path, kind):
    with contextlib.ExitStack() as stack:
        if kind == "dask":
            pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
            flag = (
                f"--dask_scheduler={stack.enter_context(local_cluster(tmp_path)).scheduler_address}"
            )
        else:
            daemons = [Daemon(tmp_path / name, toolchain.clang, "--slots=1") for name in "ab"]
            flag = "--workers=" + ",".join(str(stack.enter_context(d).address) for d in daemons)
        train(corpus_path, tmp_path / "run", 2, flag)
    assert last_weights(tmp_path / "run") == last_weights(trained[0])


@pytest.mark.slow
def test_a_sweep_trains_with_each_optimizer(corpus_path, tmp_path):
    names = ["MONTE_CARLO", "SKLEARN_REGRESSION", "TRUST_REGION"]
    varied = f"--vary=BlackboxLearnerConfig.blackbox_optimizer = {names}"
    _, *flags = words(corpus_path, tmp_path, 2, varied, "--seeds=0", "--noearly_stopping")
    results = json.loads(run("es_sweep", *flags).stdout)
    moved = {tuple(last_weights(path.parent)) for path in tmp_path.rglob("last_policy.json")}
    assert len(results["trials"]) == len(moved) == 3
    assert "program" in (tmp_path / "best.gin").read_text()


@pytest.mark.slow
def test_a_team_trains_on_its_gcc_builds_and_ships_with_no_search(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(C_SOURCES[0].parent, tmp_path / "logger"))
    build = "gcc -Os -ffunction-sections -c *.c && gcc -Wl,--gc-sections *.o -o app"

    def shrink(out, *flags, expect=0):
        flags = ("--output_path", out, "--max_builds=0", "--json", *flags)
        return run("es_shrink", *flags, "--", "sh", "-c", build, expect=expect)

    shrink("recorded")
    assert train("recorded", "run", 1)["mean_gain"] > 0
    assert "--problem program" in run("es_eval", "--corpora=recorded", expect=2).stderr
    own = read_program_policy(Path("run/policy.json"))
    by_size = {"tree-reassoc=0": {"always": 5.0, "function size": -200.0}}
    write_program_policy(replace(own, options={**own.options, **by_size}), Path("own.json"))
    verdict, printed = json.loads(shrink("small", "--policy=own.json").stdout), shell("./app")
    assert "tree-reassoc=0" in set().union(
        *read_policy(Path("small/policy.json")).attributes.values()
    )
    shell(f'PATH="$PWD/small/ship/bin:$PATH"; {build}')
    size = image_bytes(Path("app").read_bytes(), with_data=True)
    assert size == verdict["policy_bytes"] < verdict["baseline_bytes"] and shell("./app") == printed
    assert "built again" in run(*words("recorded", "again", 1), expect=2).stderr
    shrink("recorded")
    Path("main.c").write_text(Path("main.c").read_text() + "int more;")
    assert "main.c has changed since" in run(*words("recorded", "again", 1), expect=2).stderr
