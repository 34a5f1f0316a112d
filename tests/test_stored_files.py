"""What each release stored opens and resumes. tests/fixtures/releases/make.py made the files."""

import json
import os
import shutil
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.config.load import configure
from es.policy.file import read_policy
from es.runs.directory import read_metrics
from es.training.migration import migrated_identity
from tests.support import FIXTURES, run

STORED = FIXTURES / "releases"
RELEASES = ["d5fa0aa", "ec4ab7b"]
MADE_IN, MADE_WITH = b"/tmp/es-release", "19.1.7"
TRAINING_RUNS = [
    (path.parent.name, path.name.removesuffix("_continued.json"))
    for path in sorted(STORED.glob("*/*_continued.json"))
    if path.name != "sweep_continued.json"
]


@pytest.fixture(scope="module")
def their_clang():
    """A run resumes only with the compiler that it began with."""
    found = shutil.which("clang-19") and find_toolchain("clang-19")
    if not found or (found.version, found.target) != (MADE_WITH, "x86_64-pc-linux-gnu"):
        pytest.skip(f"the stored runs need clang-19 at version {MADE_WITH}, for x86-64 Linux")
    return found.clang


@pytest.fixture
def folder(release, tmp_path):
    return shutil.copytree(STORED / release, tmp_path / release)


@pytest.fixture
def recorded(release):
    """The command of each stored run, and what the release measured."""
    return json.loads((STORED / release / "COMMANDS.json").read_text())


@pytest.fixture
def result(folder, their_clang):
    def result(*words, expect=0):
        flags = [f"--clang_path={their_clang}", "--num_workers=1", "--json"]
        done = run(*words, *flags, cwd=folder, expect=expect)
        return done.stderr if expect else json.loads(done.stdout)

    return result


def assert_same_weights(ours, theirs):
    weights, expected = (list(read_policy(path).network.weights) for path in (ours, theirs))
    assert weights == pytest.approx(expected, abs=1e-4)


def assert_went_on(out, stored):
    before, after = read_metrics(stored), read_metrics(out)
    assert after[: len(before)] == before != after


@pytest.mark.parametrize("release", RELEASES)
def test_its_corpus_compiles_under_its_policies(release, toolchain, pool):
    modules = Corpus(STORED / release / "corpus", toolchain).modules
    plain = pool.run([module.job() for module in modules])
    for name in ("tuning/policy.json", "optimizer/last_policy.json"):
        policy = read_policy(STORED / release / name)
        results = pool.run([module.job(policy) for module in modules])
        assert [each.failure for each in results] == [None] * 5
        assert [each.sizes.total for each in results] != [each.sizes.total for each in plain]


@pytest.mark.parametrize(("release", "name"), TRAINING_RUNS)
def test_its_gin_files_keep_every_setting(release, name):
    path = STORED / release / name / "config.gin"
    settings = {line for line in path.read_text().splitlines() if not line.startswith("#")}
    assert settings <= set(configure([str(path)]).text.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), TRAINING_RUNS)
def test_its_training_resumes_to_the_weights_that_it_reached(
    release, name, folder, recorded, result
):
    result(*recorded[name]["words"])
    assert_went_on(folder / name, STORED / release / name)
    if (release, name) != ("d5fa0aa", "warm_start"):  # That release's rounds fitted differently.
        assert_same_weights(folder / name / "last_policy.json", folder / f"{name}_continued.json")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_its_tuning_resumes_from_the_size_that_it_measured(release, folder, recorded, result):
    evaluation = ["es_eval", "--corpora=corpus", "--thresholds="]
    for name, policy in {"tuning": "policy.json", "optimizer": "last_policy.json"}.items():
        measured = result(*evaluation, f"--policy={name}/{policy}")
        assert measured["policy_bytes"] == recorded[name]["policy_bytes"]
    resumed = result(*recorded["tuning"]["words"])
    assert_went_on(folder / "tuning", STORED / release / "tuning")
    assert resumed["policy_bytes"] <= recorded["tuning"]["policy_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_its_killed_sweep_resumes_to_the_same_ranking(folder, recorded, result):
    resumed = result(*recorded["sweep"]["words"])
    assert resumed["finished"]
    assert resumed["trials"] == recorded["sweep"]["trials"]
    last = folder / "sweep/trial_001/seed_3/last_policy.json"
    assert_same_weights(last, folder / "sweep_continued.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name", "flag", "said"),
    [
        ("d5fa0aa", "warm_start", "--gin_bindings=Training.parts = True", "setting parts"),
        ("d5fa0aa", "optimizer", "--size_command=wc -c <{output}", "size command"),
        ("ec4ab7b", "sweep", "--gin_bindings=Training.hidden_scale = 0.7", "setting hidden_scale"),
    ],
)
def test_its_runs_do_not_resume_with_other_settings(name, flag, said, recorded, result):
    assert f"another {said}" in result(*recorded[name]["words"], flag, expect=2)


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        ({"kind of run": "PPO training for eviction"}, {"kind of run": "training"}),
        ({"starting policy": "386901212554"}, {"starting policy": "2f021be7e14c"}),
        (
            {"starting policy": "None under --base_policy b"},
            {"starting policy": None, "base policy": "b"},
        ),
        (
            {"link command": "--size_command wc, after ld"},
            {"link command": "ld", "size command": "wc"},
        ),
        (
            {"link command": "--size_command wc, after the default link"},
            {"link command": None, "size command": "wc"},
        ),
    ],
)
def test_inputs_that_shared_a_key_each_get_their_own(stored, today):
    plain = {"kind of run": "training", "starting policy": None, "link command": None}
    assert migrated_identity(plain | stored, plain | today).items() >= today.items()


@pytest.fixture
def project(folder, their_clang):
    """The stored project, as if it had been built where it lies."""
    for path in (folder / "project/shrunk").rglob("*"):
        if path.is_file() and MADE_IN in (content := path.read_bytes()):
            path.write_bytes(content.replace(MADE_IN, os.fsencode(folder)))
    for pattern in ("*.o", "program"):  # So that make finds them up to date.
        for path in (folder / "project").glob(pattern):
            path.touch()
    return folder / "project"


@pytest.mark.slow
@pytest.mark.parametrize("release", ["ec4ab7b"])
def test_its_shrinking_resumes_from_its_recording(release, project, recorded):
    words = [*recorded["shrunk"]["words"], "--json", "--max_builds=12", "--", "make"]
    built = (project / "program").stat().st_mtime_ns
    resumed = json.loads(run(*words, cwd=project).stdout)
    assert (project / "program").stat().st_mtime_ns == built
    assert_went_on(project / "shrunk", STORED / release / "project/shrunk")
    # Two of the stored options now need consent. They saved 13 bytes, and nothing else is lost.
    assert resumed["policy_bytes"] <= recorded["shrunk"]["policy_bytes"] + 13


@pytest.mark.slow
@pytest.mark.parametrize("release", ["ec4ab7b"])
def test_its_ship_folder_builds_the_program_that_it_measured(project):
    plain, shrunk = (
        image_bytes((project / name).read_bytes()) for name in ("program", "shrunk/program")
    )
    make = ["make", "-B", "-f", "Makefile", "-f", "shrunk/ship/ship.mk"]
    subprocess.run(make, cwd=project, check=True, capture_output=True)
    assert image_bytes((project / "program").read_bytes()) == shrunk < plain
