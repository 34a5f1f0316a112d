import json
import shutil
import struct
from dataclasses import replace

import pytest
from tensorboardX.proto.event_pb2 import Event

from es.compilers.clang.corpus import Corpus
from es.policy.file import write_policy
from es.runs.directory import RunDirectory, read_metrics, stored_identity
from es.ship.policies import load_policy
from es.training.state import from_checkpoint, to_checkpoint
from tests.support import FIXTURES, INLINE_NONE, SIZE_FLAGS, SOURCES, make_corpus, run, script

SHORT = """
WarmStart.rounds = 2
BlackboxLearnerConfig.total_steps = 1
BlackboxLearnerConfig.total_num_perturbations = 2
"""


@pytest.fixture(scope="module")
def train(toolchain, corpus_path):
    def train(out, *flags, corpus=corpus_path, clang=toolchain.clang, gin=SHORT, **options):
        places = ["--train_corpora", corpus, "--output_path", out, "--clang_path", clang]
        return run("es_trainer", *places, "--gin_bindings", gin, *flags, **options)

    return train


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return out, train(out, "--max_compiles", 60, "--num_workers", 2).stdout


def test_it_ends_with_a_verdict_and_the_next_command(trained):
    out, said = trained
    assert "The policy saves" in said
    assert "5 modules, trained on, no LTO" in said
    assert "-inline-threshold=" in said
    assert "Validation used training modules" in said
    assert "no decisions, which are not sampled: 1" in said
    assert f"es_cc --policy {out}/policy.json" in said


@pytest.mark.slow
def test_the_best_trajectories_replay(trained, corpus_path, toolchain):
    out, _ = trained
    flags = [f"--corpus={corpus_path}", f"--trajectories={out}", f"--clang_path={toolchain.clang}"]
    check = json.loads(run("es_replay", *flags, "--json").stdout)
    assert check["confirmed"] == check["trajectories"] == 4


@pytest.mark.slow
def test_the_best_trajectories_can_be_left_out(train, tmp_path):
    gin = "train_eval.dump_best_trajectory = False\nWarmStart.rounds = 1\nTraining.parts = False"
    train(tmp_path, "--max_compiles", 20, "--num_workers", 1, gin=gin)
    assert read_metrics(tmp_path)
    assert not (tmp_path / "best_trajectory_repo.json").exists()


def test_each_step_is_recorded(trained):
    out, _ = trained
    metrics = read_metrics(out)
    assert [line["phase"] for line in metrics] == ["warm_start", "warm_start", "optimizer"]
    data, steps = next((out / "tensorboard").iterdir()).read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        steps += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "compiles"]
    assert steps == [(line["step"], line["compiles"]) for line in metrics]
    assert all({"reward_p50", "win_rate", "regression_rate"} <= line.keys() for line in metrics)
    assert "total_steps = 1" in (out / "config.gin").read_text()
    assert "The policy saves" in (out / "report.html").read_text()


@pytest.mark.slow
def test_the_saved_policy_gives_the_recorded_bytes(trained, train, corpus_path, toolchain):
    out, _ = trained
    recorded = json.loads(train(out, "--max_compiles", 60, "--json").stdout)
    flags = ["--corpora", corpus_path, "--clang_path", toolchain.clang, "--thresholds=", "--json"]
    measured = json.loads(run("es_eval", "--policy", out / "policy.json", *flags).stdout)
    assert measured["policy_bytes"] == recorded["policy_bytes"] < recorded["baseline_bytes"]
    assert measured["baseline_bytes"] == recorded["baseline_bytes"]
    assert measured["corpora"][0]["trained_on"] is True
    assert recorded["compiles"] <= 60


@pytest.mark.slow
def test_weights_follow_from_the_seed_alone(trained, train, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    train(tmp_path, "--max_compiles", 60, "--num_workers", 1)
    assert load_policy(tmp_path / "last_policy.json") == load_policy(
        trained[0] / "last_policy.json"
    )


@pytest.mark.slow
def test_a_loss_on_held_out_modules_is_told_and_not_shipped(train, toolchain, tmp_path):
    held_out = make_corpus(toolchain.clang, tmp_path / "other", SOURCES[1:2])
    write_policy(INLINE_NONE, tmp_path / "bad.json")
    flags = ["--eval_corpora", held_out, "--pretrained_policy_path", tmp_path / "bad.json"]
    long_rounds = "WarmStart.probes_per_round = 10"
    said = train(tmp_path / "out", *flags, "--max_compiles", 20, gin=long_rounds).stdout
    assert "worse than the default" in said
    assert "no room for one step" in said
    assert "other/median.cpp" in said
    assert "not trained on" in said
    assert load_policy(tmp_path / "out").is_compiler


@pytest.mark.slow
def test_a_run_from_an_earlier_pretrained_policy_resumes_by_the_same_word(train, tmp_path):
    start = ["--max_compiles", 20, "--pretrained_policy_path"]
    policy = load_policy("pretrained")
    earlier = replace(policy, trained_on=replace(policy.trained_on, library_only=False))
    write_policy(earlier, tmp_path / "earlier.json")
    train(tmp_path / "run", *start, tmp_path / "earlier.json")
    with RunDirectory(tmp_path / "run", {}) as directory:
        checkpoint = directory.resume()
    identity = stored_identity(tmp_path / "run")
    del identity["base policy"], identity["size command"]  # As the first release wrote it.
    with RunDirectory(tmp_path / "run", identity) as directory:
        directory.save(checkpoint)
    assert "Resuming" in train(tmp_path / "run", *start, "pretrained").stderr


@pytest.mark.slow
def test_when_every_compile_fails_it_stops_with_the_compilers_words(train, tmp_path):
    gin = "train.additional_compilation_flags = ('-fno-such-flag',)"
    done = train(tmp_path, gin=gin, expect=1)
    assert "unknown argument: '-fno-such-flag'" in done.stderr
    assert not (tmp_path / "policy.json").exists()


@pytest.mark.slow
def test_training_goes_on_past_a_module_that_crashes_clang(train, corpus, toolchain, tmp_path):
    victim = corpus.modules[1]
    body = (
        f'cmp -s module.bc "{victim.bitcode.path}" && kill -SEGV $$\nexec "{toolchain.clang}" "$@"'
    )
    clang = script(tmp_path / "clang", body)
    (tmp_path / "ld.lld").symlink_to(toolchain.tool("ld.lld"))
    said = train(tmp_path / "out", "--max_compiles", 50, clang=clang).stdout
    assert "Failed compiles: " in said
    assert "The policy saves" in said
    (reproducer,) = (tmp_path / "out" / "failures").iterdir()
    assert (reproducer / "module.bc").read_bytes() == victim.bitcode.path.read_bytes()
    assert "signal 11" in (reproducer / "message.txt").read_text()


@pytest.mark.slow
def test_a_corpus_at_o0_is_refused(train, toolchain, tmp_path):
    unoptimised = make_corpus(toolchain.clang, tmp_path / "O0", SOURCES[1:2], ["-O0"])
    done = train(tmp_path / "out", corpus=unoptimised, expect=2)
    assert "no inlining decision" in done.stderr
    assert "-O0" in done.stderr


@pytest.mark.slow
def test_a_run_that_outgrows_its_first_samples_says_so(train, tmp_path):
    gin = "WarmStart.rounds = 0\nBlackboxLearnerConfig.total_steps = 1"
    gin += "\nBlackboxLearnerConfig.total_num_perturbations = 1"
    train(tmp_path, "--max_compiles", 20, gin=gin)
    assert "samples at 2 modules" in train(tmp_path, "--max_compiles", 50, gin=gin).stderr


@pytest.mark.slow
def test_a_time_limit_ends_a_run_with_no_other_limit(train, tmp_path):
    result = json.loads(train(tmp_path, "--max_minutes", 0.001, "--json", gin="").stdout)
    assert result["finished"]
    assert load_policy(tmp_path / "last_policy.json").network


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["thin", "full"])
def test_an_lto_corpus_is_judged_by_its_lto_link(train, toolchain, tmp_path, mode):
    command = [str(toolchain.clang), *SIZE_FLAGS, f"-flto={mode}", "-c"]
    entries = [{"directory": "/", "file": str(s), "arguments": [*command, str(s)]} for s in SOURCES]
    (tmp_path / "db.json").write_text(json.dumps(entries))
    run("es_corpus", "--compile_commands", tmp_path / "db.json", "--output_path", tmp_path / "c")
    assert Corpus(tmp_path / "c", toolchain).modules[0].lto == mode
    done = train(tmp_path / "out", "--max_compiles", 120, "--json", corpus=tmp_path / "c")
    result = json.loads(done.stdout)
    assert result["corpora"][0]["lto"] == mode
    assert read_metrics(tmp_path / "out")[0]["examples"] > 0


@pytest.mark.parametrize("phase", ["warm_start", "optimizer"])
def test_a_checkpoint_of_format_1_opens_whole(tmp_path, phase):
    shutil.copy(FIXTURES / f"training_v1_{phase}.npz", tmp_path / "checkpoint.npz")
    with RunDirectory(tmp_path, {"kind of run": "training", "seed": 0}) as directory:
        stored = directory.resume()
    state = from_checkpoint(stored)
    assert (state.learner is None) == (phase == "warm_start") == (state.memory is not None)
    again = to_checkpoint(state)
    assert all((again.arrays[name] == array).all() for name, array in stored.arrays.items())
    for name in ("step", "compiles", "cursor", "network"):
        assert json.loads(json.dumps(again.values[name])) == stored.values[name]
    assert state.best.linked_bytes == sum(b["linked_bytes"] for b in stored.values["best"])
