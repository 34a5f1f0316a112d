"""Data sets by name: in commands, in environments, and as programs that check a result."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest

import es
from es.corpus.datasets import DRIVERS, RUNNABLE, SPLITS
from es.corpus.running import WrongProgramError
from es.env import GccOptionsEnv, InliningEnv, PassesEnv, evaluate_agent, random_walk, validate
from tests.dataset_support import install_programs
from tests.support import run


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        install_programs(tmp_path_factory.mktemp("cache"), patch)
        yield


def test_the_splits_are_fixed_and_share_no_data_set():
    assert es.dataset_names("train") == ["leveldb", "re2", "ninja"]
    assert es.dataset_names("runnable-train") == ["yaml", "deflate", "lz4", "json-patch"]
    assert es.dataset_names("runnable-test") == ["gif", "bignum", "regex", "json-stream"]
    members = [name for split in SPLITS.values() for name in split]
    assert len(members) == len(set(members))
    assert set(members) <= set(es.dataset_names()) - set(SPLITS)
    assert len(es.dataset_names()) == len(set(es.dataset_names()))
    assert all((DRIVERS / program["driver"]).is_file() for program in RUNNABLE.values())


@pytest.mark.slow
def test_commands_take_a_data_set_or_a_split(tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    for project, file in {"leveldb": "db/a.cc", "re2": "re2/b.cc", "ninja": "src/c.cc"}.items():
        (source := tmp_path / "datasets/sources" / project / file).parent.mkdir(parents=True)
        source.write_text(f"inline int one() {{ return 1; }} int {project}() {{ return one(); }}")
    flags = ["--policy=compiler", "--thresholds=", "--num_workers=1", "--json"]
    said = json.loads(run("es_eval", "--corpora=dataset:train,dataset:re2", *flags).stdout)
    assert [each["name"] for each in said["corpora"]] == ["leveldb", "re2", "ninja"]
    described = run("es_corpus", "--describe=dataset:re2", "--num_workers=1", "--json")
    assert json.loads(described.stdout)["modules"] == 1
    assert "Making" not in described.stderr
    listed = run("es_shell", "--corpus=dataset:train", input="modules\n").stdout
    assert listed.split() == ["leveldb/a.cc", "re2/b.cc", "ninja/c.cc"]


def test_a_runnable_data_set_catches_a_wrong_object(programs, toolchain, tmp_path):
    def built(body):
        source = f"int square(int x) {{ {body} }}".encode()
        command = [toolchain.clang, "-xc", "-", "-c", "-o", tmp_path / "square.o"]
        subprocess.run(command, input=source, check=True)
        return tmp_path / "square.o"

    with PassesEnv("dataset:runnable-test") as env:
        assert [m.name for m in env.modules] == ["sums/square.c", "sums/sum.c", "powers/lone.c"]
        env.reset(options={"module": "sums/square.c"})
        assert env.program.seconds(env.module, built("return x * x;")) > 0
        for body, message in {
            "return x + x;": "sums prints '.{8}', and its plain build prints",
            "return -1000;": "sums fails its own check: wrong",
            "__builtin_trap();": "it ended with signal",
            "int absent(void); return absent();": "(?s)sums does not link.*absent",
        }.items():
            with pytest.raises(WrongProgramError, match=message):
                env.program.seconds(env.module, built(body))


@pytest.mark.slow
def test_a_pass_that_breaks_the_program_earns_nothing(programs, tmp_path):
    """Together these two passes delete every function, which a measure of size alone rewards."""
    with PassesEnv("dataset:powers", passes=["internalize", "globaldce", "sroa"]) as env:
        env.reset()
        env.step("sroa")
        assert validate(env, env.state) is None
        with pytest.warns(UserWarning, match="powers does not link"):
            standing = evaluate_agent(env, lambda env: env.step([0, 1]), tmp_path)
        assert env.total_reward > 0
        assert (standing.problems, standing.geometric_mean, standing.speedup) == (1, 1, None)


@pytest.mark.slow
def test_run_time_is_a_reward_that_needs_no_command(programs, corpus, tmp_path):
    with InliningEnv("dataset:sums", reward="runtime") as env:
        env.reset()
        assert 0 < env.baseline.cost < 5
        random_walk(env)
        assert not env.failure
        assert validate(env, replace(env.state, reward=99.0)) is None  # It is measured anew.
        standing = evaluate_agent(env, random_walk, tmp_path)
        assert (standing.modules, standing.problems) == (1, 0)
        assert standing.speedup > 0
    with pytest.raises(es.InputError, match="needs a runnable data set"):
        InliningEnv(corpus, reward="runtime")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_gcc_builds_and_runs_the_same_data_sets(programs, tmp_path):
    with GccOptionsEnv("dataset:runnable-test", max_steps=2) as env:
        standing = evaluate_agent(env, random_walk, tmp_path)
        assert {module.level for module in env.modules} == {"Os"}
    assert (standing.modules, standing.problems, standing.instructions) == (3, 0, None)
    assert standing.speedup > 0
    assert "| powers | 1 |" in (tmp_path / "report.md").read_text()
