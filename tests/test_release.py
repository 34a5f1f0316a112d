"""The last release, installed from the repository's history, works together with this version."""

import io
import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from es.runs.directory import read_metrics
from tests.support import SIZE_FLAGS, SOURCES, command, run, wait_until

pytestmark = pytest.mark.slow

RELEASE = "d5fa0aa"
SMALL = """--gin_bindings=
BlackboxLearnerConfig.total_num_perturbations = 2
BlackboxLearnerConfig.precision_parameter = 1.0
ActorDistributionNetwork.fc_layer_params = (8,)
Training.validate_every = 2
WarmStart.rounds = 2
WarmStart.probes_per_round = 1
"""
WRITE_PAIR = """
import pathlib, sys
from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
pair = FunctionKey("_Z6medianii"), FunctionKey("_ZL4picki", "median.cpp")
write_policy(Policy(decisions=Decisions(pairs={pair: True})), pathlib.Path(sys.argv[1]))
"""


def steps(count):
    return f"--gin_bindings=BlackboxLearnerConfig.total_steps = {count}"


class Version:
    """The commands of one installation."""

    def __init__(self, programs, clang, folder, environment):
        self.programs, self._clang = programs, clang
        self.options = {"cwd": folder, "env": environment}

    def run(self, name, *arguments):
        return run(name, *arguments, executable=self.programs / name, **self.options)

    def result(self, name, *arguments):
        return json.loads(
            self.run(name, *arguments, f"--clang_path={self._clang}", "--json").stdout
        )


@pytest.fixture(scope="module")
def old(toolchain, tmp_path_factory):
    """The release in a virtual environment that borrows this one's dependencies."""
    git = ["git", "-C", Path(__file__).parents[1], "archive", "--format=zip", RELEASE]
    archive = shutil.which("git") and subprocess.run(git, capture_output=True).stdout
    if not archive:
        pytest.skip(f"this checkout has no git history that holds {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder / "source")
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--no-deps", folder / "source"], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    borrowed = [path for path in sys.path if path.endswith("-packages")]
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    where = subprocess.check_output([python, "-c", "import es; print(es.__file__)"], cwd=folder)
    assert Path(where.decode()).is_relative_to(packages)
    environment = {**os.environ, "ES_INLINER_CACHE": str(folder / "cache")}
    return Version(python.parent, toolchain.clang, folder, environment)


@pytest.fixture(scope="module")
def new(toolchain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("current")
    return Version(Path(sys.executable).parent, toolchain.clang, folder, None)


@pytest.fixture(scope="module")
def released_corpus(old, toolchain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released corpus")
    entries = [
        {
            "directory": str(folder),
            "file": str(source),
            "arguments": [str(toolchain.clang), *SIZE_FLAGS, "-c", str(source)],
        }
        for source in SOURCES
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    old.run("es_corpus", f"--compile_commands={folder}", f"--output_path={folder / 'corpus'}")
    return folder / "corpus"


@pytest.fixture(scope="module")
def train(released_corpus):
    def train(version, out, *flags):
        inputs = [f"--train_corpora={released_corpus}", f"--output_path={out}", SMALL]
        return version.result("es_trainer", *inputs, *flags)

    return train


@pytest.fixture(scope="module")
def tune(released_corpus):
    def tune(version, out, compiles, *flags):
        inputs = [f"--corpus={released_corpus}", f"--output_path={out}"]
        return version.result("es_tune", *inputs, f"--max_compiles={compiles}", *flags)

    return tune


@pytest.fixture(scope="module")
def trained(old, train, tmp_path_factory):
    """A run of the release that stopped after its first optimizer step."""
    out = tmp_path_factory.mktemp("trained")
    assert train(old, out, steps(1))["optimizer_steps"] == 1
    return out


@pytest.fixture(scope="module")
def tuned(old, tune, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    assert tune(old, out, 20)["decisions"]
    return out


def timeless(out):
    return [{k: v for k, v in line.items() if "seconds" not in k} for line in read_metrics(out)]


def weights(out):
    """The last policy, without the key that the release did not write."""
    return (out / "last_policy.json").read_text().replace(', "lto": "none"', "")


def test_its_training_resumes_to_the_weights_that_it_would_reach(
    old, new, train, trained, tmp_path
):
    theirs, ours = (shutil.copytree(trained, tmp_path / name) for name in ("theirs", "ours"))
    train(old, theirs, steps(4))
    assert train(new, ours, steps(4))["optimizer_steps"] == 4
    assert weights(ours) == weights(theirs) != weights(trained)
    for mine, released in zip(timeless(ours), timeless(theirs), strict=True):
        assert mine.items() >= released.items()


def test_its_training_resumes_in_the_warm_start(old, new, train, tmp_path):
    rounds = "--gin_bindings=WarmStart.rounds = 30\nWarmStart.patience = 30"
    begun = train(old, tmp_path, rounds, "--max_compiles=30")["steps"]
    before = timeless(tmp_path)
    assert train(new, tmp_path, rounds, "--max_compiles=45")["steps"] > begun
    after = timeless(tmp_path)
    assert after[:begun] == before
    assert after[begun]["examples"] >= before[-1]["examples"] > 0
    assert after[-1]["phase"] == "warm_start"


def test_its_run_with_the_defaults_resumes_with_them(old, new, released_corpus, tmp_path):
    flags = [f"--train_corpora={released_corpus}", f"--output_path={tmp_path}"]
    begun = old.result("es_trainer", *flags, "--max_compiles=50")["steps"]
    assert new.result("es_trainer", *flags, "--max_compiles=70")["steps"] > begun
    assert "Training.parts = False" in (tmp_path / "config.gin").read_text()


def test_its_run_of_ml_compiler_opts_recipe_keeps_its_settings(old, new, train, tmp_path):
    """The release gave that recipe other rewards and another beta1 than it has now."""
    recipe = ["--gin_files=ml_compiler_opt", "--gin_bindings=WarmStart.rounds = 0"]
    train(old, tmp_path / "ours", *recipe, steps(1))
    train(old, shutil.copytree(tmp_path / "ours", tmp_path / "theirs"), *recipe, steps(3))
    for count in (2, 3):
        train(new, tmp_path / "ours", *recipe, steps(count))
    assert weights(tmp_path / "ours") == weights(tmp_path / "theirs")
    train(new, tmp_path / "fresh", *recipe, steps(3))
    assert weights(tmp_path / "fresh") != weights(tmp_path / "theirs")


def test_its_tuning_resumes(new, tune, tuned, released_corpus, tmp_path):
    def measured(out):
        arguments = [f"--corpora={released_corpus}", f"--policy={out / 'policy.json'}"]
        return new.result("es_eval", *arguments, "--thresholds=")["policy_bytes"]

    out, begun = shutil.copytree(tuned, tmp_path / "out"), timeless(tuned)
    result = tune(new, out, 60)
    assert timeless(out)[: len(begun)] == begun != timeless(out)
    assert measured(out) == result["policy_bytes"] <= measured(tuned)


def test_its_killed_sweep_resumes_to_the_same_ranking(
    old, new, released_corpus, toolchain, tmp_path
):
    sweep = ["es_sweep", f"--train_corpora={released_corpus}", "--max_compiles=50", "--seeds=3"]
    sweep += [SMALL, "--gin_bindings=WarmStart.rounds = 0", f"--clang_path={toolchain.clang}"]
    sweep += ["--gin_files=ml_compiler_opt", "--vary=BlackboxLearnerConfig.step_size = [0.01, 0.5]"]
    out = tmp_path / "out"
    words = command(*sweep, f"--output_path={out}")
    with subprocess.Popen(words, executable=old.programs / "es_sweep", **old.options) as process:
        wait_until(lambda: read_metrics(out / "trial_001/seed_3"))
        process.kill()
    theirs = shutil.copytree(out, tmp_path / "theirs")
    expected = old.result(*sweep, f"--output_path={theirs}")
    resumed = new.result(*sweep, f"--output_path={out}")
    assert resumed["finished"]
    assert resumed["trials"] == expected["trials"]
    assert weights(out / "trial_001/seed_3") == weights(theirs / "trial_001/seed_3")


def assert_same_objects(old, new, clang, policy, folder):
    def objects(version, *words):
        for source in SOURCES:
            version.run("es_cc", *words, clang, *SIZE_FLAGS, "-c", source, "-o", folder / "out.o")
            yield (folder / "out.o").read_bytes()

    theirs = list(objects(old, f"--policy={policy}"))
    assert list(objects(new, f"--policy={policy}")) == theirs
    assert list(objects(new, "--policy=compiler")) != theirs


def test_its_policies_give_the_same_objects(old, new, trained, tuned, toolchain, tmp_path):
    for policy in (trained / "last_policy.json", tuned / "policy.json"):
        assert_same_objects(old, new, toolchain.clang, policy, tmp_path)


def test_its_decisions_by_caller_give_the_same_objects(old, new, plugin, toolchain, tmp_path):
    policy = tmp_path / "policy.json"
    subprocess.run([old.programs / "python", "-c", WRITE_PAIR, policy], check=True, **old.options)
    assert_same_objects(old, new, toolchain.clang, policy, tmp_path)
