"""Under LTO one seed gives one tuned policy, wherever es_tune links, and if workers fail."""

import contextlib
import os
import signal
import subprocess

import pytest

from es.policy.file import read_policy
from tests.distributed.support import Daemon, local_cluster
from tests.distributed.test_same_weights import listed
from tests.lto_support import driver
from tests.support import C_SOURCES, command, make_corpus, wait_until

pytestmark = pytest.mark.slow

HERE = "Links run on this machine"


class Tuner:
    def __init__(self, toolchain, folder):
        self._folder = folder
        corpus = make_corpus(toolchain.clang, folder / "corpus", C_SOURCES, ["-Oz"])
        for file in corpus.glob("*.cmd"):
            file.write_bytes(file.read_bytes().replace(b"-emit-obj", b"-emit-llvm-bc\0-flto=full"))
        self.link = " ".join([*driver(toolchain), "{objects} -o {output}"])
        self._arguments = ["--corpus", corpus, "--clang_path", toolchain.clang, "--seed", 3]
        self._arguments += ["--levers=options,inlining", "--max_builds", 16]

    @contextlib.contextmanager
    def running(self, name, *flags, **variables):
        self.out = self._folder / name
        flags = ["--output_path", self.out, "--link_command", self.link, *flags]
        environment = {**os.environ, "ES_INLINER_PLUGIN": "0", **variables}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        words = command("es_tune", *self._arguments, *flags)
        with subprocess.Popen(words, env=environment, **pipes) as self.process:
            try:
                yield
                self.said = self.process.communicate(timeout=900)[1]
            finally:
                self.process.kill()
        assert self.process.returncode == 0, self.said

    def run(self, name, *flags, **variables):
        with self.running(name, *flags, **variables):
            pass
        return self.policy

    @property
    def policy(self):
        return (self.out / "policy.json").read_text()


def is_linking(daemon):
    with contextlib.suppress(Exception):
        return any("lld" in process.name() for process in daemon.descendants())


@pytest.fixture(scope="module")
def tuner(toolchain, tmp_path_factory):
    return Tuner(toolchain, tmp_path_factory.mktemp("tuner"))


@pytest.fixture(scope="module")
def expected(tuner):
    policy = tuner.run("local", "--num_workers=1")
    assert read_policy(tuner.out / "policy.json").options
    return policy


def test_with_one_worker_frozen_and_another_killed(tuner, expected, toolchain, tmp_path):
    with contextlib.ExitStack() as stack:
        daemons = [
            stack.enter_context(Daemon(tmp_path / name, toolchain.clang, "--slots=1", "--nice=0"))
            for name in "abc"
        ]
        with tuner.running("workers", *listed(*daemons)):
            wait_until(lambda: (tuner.out / "policy.json").exists())
            for fault in (signal.SIGSTOP, signal.SIGKILL):
                linking = wait_until(lambda left=daemons: next(filter(is_linking, left), None))
                linking.process.send_signal(fault)
                daemons = [each for each in daemons if each is not linking]
                assert tuner.process.poll() is None, "the run ended before the fault"
    assert tuner.policy == expected
    assert HERE not in tuner.said


def test_on_dask(tuner, expected, tmp_path):
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    with local_cluster(tmp_path / "dask") as cluster:
        assert tuner.run("dask", "--dask_scheduler", cluster.scheduler_address) == expected
    assert HERE not in tuner.said


def test_a_second_run_finds_every_job_in_the_cache(tuner, expected, toolchain, tmp_path):
    cache = {"ES_INLINER_CACHE": str(tmp_path / "cache"), "ES_INLINER_CACHE_MB": "100"}
    assert tuner.run("first", "--num_workers=2", **cache) == expected
    with Daemon(tmp_path / "worker", toolchain.clang) as daemon:
        assert tuner.run("second", *listed(daemon), **cache) == expected
        assert wait_until(lambda: daemon.events("session_closed"))[0]["jobs"] == 0
