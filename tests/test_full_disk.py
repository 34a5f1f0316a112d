"""Wherever the disk fills up, a command exits with 1, loses nothing, and resumes exactly."""

import errno
import json
import os
import random
import shutil
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from es.policy.file import read_policy, write_policy
from es.runs.directory import read_metrics
from tests.support import INLINE_NONE, command, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(sys.platform != "linux", reason="the disk is filled through LD_PRELOAD"),
]

PROGRAM = {
    "steps.h": """
int sink(int);
static int twice(int x) { return sink(x) + sink(x + 1); }
static int scaled(int x, int by) { return by ? sink(x) * by + sink(x - by) * sink(by) : x; }
static int chosen(int x, int k) { return k == 1 ? scaled(x, 0) : twice(x) * scaled(x, k); }
""",
    "a.c": '#include "steps.h"\nint a(int x) { return chosen(x, 1) + chosen(x + 2, 1); }\n',
    "b.c": '#include "steps.h"\nint b(int x) { return scaled(x, 0) + scaled(2, 0) + twice(x); }\n',
    "main.c": """
int a(int), b(int);
__attribute__((noinline)) int sink(int x) { return x & 3; }
int main(int count, char **words) { return a(count) + b(count) < 0; }
""",
}
GAINS_BY_INLINING = """
int sink(int);
static int pair(int *p) { return sink(p[0]) + sink(p[1]) + sink(p[0] * p[1]); }
int b(int x) { int one[2] = {x, 0}, two[2] = {0, 0}; return pair(one) + pair(two); }
"""
SOURCES = [name for name in PROGRAM if name.endswith(".c")]
FLAGS = "-Oz -ffunction-sections"
TRAINING = [
    "BlackboxLearnerConfig.total_steps = 3",
    "BlackboxLearnerConfig.total_num_perturbations = 2",
    "BlackboxLearnerConfig.precision_parameter = 1.0",
    "ActorDistributionNetwork.fc_layer_params = (4,)",
    "WarmStart.rounds = 1",
    "WarmStart.probes_per_round = 1",
]
STATE = struct.Struct("4q")
NO_LIMIT = 1 << 60


@dataclass
class Disk:
    """A disk under `folder` that tests/full_disk.c fills after a number of writes."""

    library: Path
    folder: Path
    environment: dict

    def run(self, arguments, room=NO_LIMIT, error=errno.ENOSPC, no_inodes=False):
        """The finished command, and how many times it wanted room."""
        state = self.library.with_name("state")
        state.write_bytes(STATE.pack(0, room, error, no_inodes))
        injection = {
            "LD_PRELOAD": str(self.library),
            "FULL_DISK_FOLDER": str(self.folder),
            "FULL_DISK_STATE": str(state),
        }
        environment = {**self.environment, **injection}
        done = subprocess.run(command(*arguments), env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done, STATE.unpack(state.read_bytes())[0]


@pytest.fixture(scope="module")
def library(toolchain, tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "full_disk.so"
    source = Path(__file__).with_name("full_disk.c")
    subprocess.run([toolchain.clang, "-shared", "-fPIC", source, "-ldl", "-o", library], check=True)
    return library


@pytest.fixture
def disks(library, tmp_path):
    """The disks of the folder for temporary files and of the output."""
    (tmp_path / "temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "temporary")}
    return [Disk(library, tmp_path / name, environment) for name in ("temporary", "out")]


@pytest.fixture
def project(toolchain, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for name, text in PROGRAM.items():
        (folder / name).write_text(text)
    # An entry for gcc adds the compiles that try its flags.
    compilers = [toolchain.clang, toolchain.clang, "/absent/gcc -fconserve-stack"]
    entries = [
        {"directory": str(folder), "file": name, "command": f"{compiler} {FLAGS} -c {name}"}
        for name, compiler in zip(SOURCES, compilers, strict=True)
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture
def small_corpus(project, tmp_path):
    run("es_corpus", f"--compile_commands={project}", f"--output_path={tmp_path / 'corpus'}")
    return tmp_path / "corpus"


def stop_at_many_points(disks, arguments, outcome, points, reset=None, check_stopped=None):
    """Fills a disk at seeded points of a run and of its resumes, and compares each end."""
    temporary, out = (disk.folder for disk in disks)
    arguments = [arguments[0], f"--output_path={out}", "--num_workers=1", *arguments[1:]]
    reset = reset or (lambda: shutil.rmtree(out, ignore_errors=True))
    rng, lengths, outcomes = random.Random(arguments[0]), [], []
    for disk in disks:
        reset()
        done, uses = disk.run(arguments)
        assert done.returncode == 0, done.stderr
        lengths.append(uses)
        outcomes.append(outcome(out))
    expected = outcomes[0]
    assert outcomes[1] == expected
    reset()
    stops = 0
    while stops < points:
        disk, length = disks[stops % 2], lengths[stops % 2]
        room, error = rng.randrange(length), rng.choice([errno.ENOSPC, errno.EDQUOT])
        done, uses = disk.run(arguments, room, error, no_inodes=rng.random() < 0.4)
        if uses <= room:
            assert done.returncode == 0, done.stderr
            assert outcome(out) == expected
            reset()
            continue
        stops += 1
        where = f"after {room} of {length} writes to {disk.folder.name}:\n{done.stderr}"
        assert done.returncode == 1, where
        assert str(disk.folder) in done.stderr.splitlines()[-1], where
        assert os.strerror(error) in done.stderr, where
        assert not list(temporary.iterdir()), where
        (check_stopped or check_stopped_run)(out)
    run(*arguments, env=disks[0].environment)
    assert outcome(out) == expected


def check_stopped_run(out):
    assert not list(out.rglob("failures"))
    for policy in out.rglob("*policy.json"):
        read_policy(policy)


def run_outcome(out):
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in read_metrics(out)]
    assert metrics
    return metrics, {file.name: file.read_text() for file in out.glob("*policy.json")}


def test_es_corpus(disks, project, small_corpus):
    def files(corpus):
        return {file.name: file.read_bytes() for file in corpus.glob("[!.]*")}

    def reset():
        shutil.rmtree(disks[1].folder, ignore_errors=True)
        shutil.copytree(small_corpus, disks[1].folder)

    def check_stopped(out):
        assert files(out) == files(small_corpus)

    for name in SOURCES:
        (project / name).write_text(f"{PROGRAM[name]}int edited_{name[0]};\n")
    arguments = ["es_corpus", f"--compile_commands={project}"]
    stop_at_many_points(disks, arguments, files, 16, reset, check_stopped)
    assert len(files(disks[1].folder)) == 2 * len(SOURCES) + 2
    assert files(disks[1].folder) != files(small_corpus)


def test_es_trainer(disks, small_corpus, toolchain):
    arguments = ["es_trainer", f"--train_corpora={small_corpus}", f"--clang_path={toolchain.clang}"]
    arguments += [f"--gin_bindings={binding}" for binding in TRAINING]
    stop_at_many_points(disks, arguments, run_outcome, 10)
    assert any(line.get("step_norm") for line in read_metrics(disks[1].folder))


def test_es_tune(disks, project, small_corpus, toolchain):
    (project / "b.c").write_text(GAINS_BY_INLINING)
    run("es_corpus", f"--compile_commands={project}", f"--output_path={small_corpus}")
    link = f"{toolchain.clang} -fuse-ld=lld -Wl,--gc-sections {{objects}} -o {{output}}"
    arguments = ["es_tune", f"--corpus={small_corpus}", f"--clang_path={toolchain.clang}"]
    arguments += ["--max_compiles=14", f"--link_command={link}"]
    # The first command fails on a full disk, and the second only prints a smaller number.
    arguments += ["--check_command=tee {output}.log < {output} > /dev/null && {output}"]
    code = "objcopy -O binary -j .text {output} /dev/stdout"
    arguments += [f"--size_command={code} | cat > {{output}}.text; wc -c < {{output}}.text"]
    stop_at_many_points(disks, arguments, run_outcome, 10)
    assert read_policy(disks[1].folder / "policy.json").decisions


def test_es_shrink(disks, project, toolchain):
    """The build is incremental, so a stopped run must not leave objects that it did not record."""
    objects = " ".join(name.replace(".c", ".o") for name in SOURCES)
    (project / "Makefile").write_text(
        f"CC = {toolchain.clang}\nCFLAGS = {FLAGS}\n"
        f"app: {objects}; $(CC) -fuse-ld=lld -Wl,--gc-sections $^ -o $@\n"
    )

    def reset():
        shutil.rmtree(disks[1].folder, ignore_errors=True)
        for built in [*project.glob("*.o"), *project.glob("app")]:
            built.unlink()

    def outcome(out):
        handed_over = [out / "app", *(out / "ship").rglob("*")]
        return run_outcome(out), {f.name: f.read_bytes() for f in handed_over if f.is_file()}

    arguments = ["es_shrink", "--max_builds=6", "--", "make", "-s", "-C", project]
    stop_at_many_points(disks, arguments, outcome, 10, reset)
    assert not read_policy(disks[1].folder / "policy.json").is_compiler


def test_es_cc_names_the_folder_and_gives_no_other_object(disks, project, toolchain):
    disk, made = disks[0], project / "a.o"
    write_policy(INLINE_NONE, policy := project / "policy.json")
    arguments = ["es_cc", f"--policy={policy}", toolchain.clang, "-Oz", "-c", project / "a.c"]
    _, length = disk.run([*arguments, "-o", made], no_inodes=True)
    made.unlink()
    assert length
    for room in sorted({*range(min(length, 6)), length - 1}):
        done, _ = disk.run([*arguments, "-o", made], room, no_inodes=True)
        assert (done.returncode, made.exists()) == (1, False), (room, done.stderr)
        assert str(disk.folder) in done.stderr, room
        assert not list(disk.folder.iterdir())


def test_a_full_cache_is_not_taken_for_a_compiler_without_the_plugin(
    library, plugin, small_corpus, tmp_path
):
    cache = tmp_path / "cache"
    disk = Disk(library, cache, {**os.environ, "ES_INLINER_CACHE": str(cache)})
    arguments = ["es_trainer", f"--train_corpora={small_corpus}"]
    arguments += [f"--clang_path={plugin.toolchain.clang}"]
    done, _ = disk.run([*arguments, f"--output_path={tmp_path / 'out'}"], room=0, no_inodes=True)
    assert done.returncode == 1
    assert str(cache) in done.stderr.splitlines()[-1]
    assert not list(cache.rglob("failure.txt"))
