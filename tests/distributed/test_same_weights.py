"""One seed gives one policy, wherever es_trainer compiles and whatever befalls its workers."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from es.compilers.clang.execute import execute
from es.compilers.clang.plugin.build import find_plugin
from es.distributed.remote.pool import RemotePool
from es.jobs import Output
from es.policy.file import read_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import COMPILER, Policy
from tests.distributed.support import Daemon, alive, comparable, local_cluster
from tests.support import command, wait_until

pytestmark = pytest.mark.slow

BINDINGS = [
    "WarmStart.rounds = 1",
    "BlackboxLearnerConfig.total_num_perturbations = 4",
    "BlackboxLearnerConfig.precision_parameter = 1.0",
    "ActorDistributionNetwork.fc_layer_params = (8,)",
    "BlackboxLearnerConfig.total_steps = 3",
]


class Trainer:
    def __init__(self, toolchain, corpus_path, directory):
        self.out, self.temporary = directory / "run", directory / "tmp"
        self.temporary.mkdir()
        self._arguments = ["--train_corpora", corpus_path, "--output_path", self.out, "--seed", 5]
        self._arguments += ["--clang_path", toolchain.clang, "--max_compiles", 99]
        self._arguments += [f"--gin_bindings={binding}" for binding in BINDINGS]
        self._environment = {**os.environ, "TMPDIR": str(self.temporary), "ES_INLINER_PLUGIN": "0"}

    @contextlib.contextmanager
    def running(self, *flags, prefix=(), expect=0):
        words = [*prefix, *command("es_trainer", *self._arguments, *flags)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, env=self._environment, **pipes) as self.process:
            try:
                yield
                self.said = self.process.communicate(timeout=900)[1]
            finally:
                self.process.kill()
        assert self.process.returncode == expect, self.said
        assert "Traceback" not in self.said
        assert not list(self.temporary.iterdir())

    def run(self, *flags):
        with self.running(*flags):
            pass
        return self.policy

    @property
    def policy(self):
        return (self.out / "last_policy.json").read_text()

    def await_first_step(self):
        metrics = self.out / "metrics.jsonl"
        wait_until(lambda: metrics.exists() and metrics.read_text(), 600)

    def freeze_in_mid_job(self, daemon):
        """Returns with the daemon stopped while it owes a result."""

        def caught():
            assert self.process.poll() is None, "the run ended before the fault"
            daemon.process.send_signal(signal.SIGSTOP)
            if compilers(daemon):
                return True
            daemon.process.send_signal(signal.SIGCONT)
            return False

        wait_until(caught, 600)


def compilers(daemon):
    found = []
    for process in daemon.descendants():
        with contextlib.suppress(Exception):
            found += [process] * ("-cc1" in process.cmdline())
    return found


def assert_tidy(*daemons):
    wait_until(lambda: not any(compilers(d) or d.temporary_files() for d in daemons))


def listed(*daemons):
    return ["--workers", ",".join(str(daemon.address) for daemon in daemons)]


@pytest.fixture(scope="module")
def expected(toolchain, corpus_path, tmp_path_factory):
    trainer = Trainer(toolchain, corpus_path, tmp_path_factory.mktemp("local"))
    policy = trainer.run("--num_workers", 1)
    assert any(read_policy(trainer.out / "last_policy.json").network.weights[-9:])
    assert (trainer.out / "metrics.jsonl").read_text().count("optimizer_step") == 3
    return policy


@pytest.fixture
def trainer(toolchain, corpus_path, tmp_path):
    return Trainer(toolchain, corpus_path, tmp_path)


@pytest.fixture
def start(toolchain, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name, *flags, **options: stack.enter_context(
            Daemon(tmp_path / name, toolchain.clang, "--slots=1", "--nice=0", *flags, **options)
        )


def test_on_two_workers(trainer, start, expected):
    daemons = start("a"), start("b")
    assert trainer.run(*listed(*daemons)) == expected
    for daemon in daemons:
        assert wait_until(lambda daemon=daemon: daemon.events("session_closed"))[0]["jobs"] > 0
    assert_tidy(*daemons)


def test_on_dask(trainer, expected, tmp_path):
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    with local_cluster(tmp_path / "dask") as cluster:
        assert trainer.run("--dask_scheduler", cluster.scheduler_address) == expected
        assert not list((tmp_path / "dask").rglob("es-*"))


def test_with_one_worker_frozen_and_the_other_killed_and_restarted(trainer, start, expected):
    frozen, killed = start("frozen"), start("killed", "--sandbox=off")
    with trainer.running(*listed(frozen, killed)):
        trainer.await_first_step()
        trainer.freeze_in_mid_job(frozen)
        trainer.freeze_in_mid_job(killed)
        orphans = killed.descendants()
        killed.kill()
        wait_until(lambda: not alive(orphans) and not killed.temporary_files())
        killed.start()
    assert trainer.policy == expected
    assert f"{killed.address} has joined" in trainer.said
    frozen.process.send_signal(signal.SIGCONT)
    assert_tidy(frozen, killed)


def test_with_all_workers_gone_it_exits_and_resumes_on_another_pool(trainer, start, expected):
    daemon = start("only")
    with trainer.running(*listed(daemon), "--worker_wait", 1, expect=1):
        trainer.await_first_step()
        trainer.freeze_in_mid_job(daemon)
        daemon.kill()
    assert "No worker took a job for 1 s" in trainer.said
    assert trainer.run("--num_workers", 2) == expected
    assert "Resuming" in trainer.said


@pytest.fixture
def namespaces():
    """Two hosts of the test's own, 10.0.0.1 and 10.0.0.2, each with the interface `wire`."""
    names = [f"es-test-{os.getpid()}-{side}" for side in ("near", "far")]

    def ip(*words):
        return subprocess.run(["ip", *" ".join(words).split()], capture_output=True).returncode

    with contextlib.ExitStack() as stack:
        for name in names:
            if sys.platform != "linux" or not shutil.which("ip") or ip("netns add", name):
                pytest.skip("network namespaces need iproute2 and root")
            stack.callback(ip, "netns delete", name)
        assert not ip("-n", names[0], "link add wire type veth peer name wire netns", names[1])
        for number, name in enumerate(names, 1):
            for words in (f"addr add 10.0.0.{number}/24 dev wire", "link set wire up"):
                assert not ip("-n", name, words)
            assert not ip("-n", name, "link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]


def test_with_a_workers_link_cut(namespaces, trainer, start, expected):
    near, far = namespaces
    safe = start("safe", prefix=near)
    cut = start("cut", "--insecure", listen="10.0.0.2:0", prefix=far)
    with trainer.running(*listed(safe, cut), prefix=near):
        trainer.await_first_step()
        trainer.freeze_in_mid_job(cut)
        subprocess.run([*far, "ip", "link", "set", "wire", "down"], check=True)
        cut.process.send_signal(signal.SIGCONT)
    assert trainer.policy == expected
    wait_until(lambda: cut.events("session_closed"))
    assert_tidy(safe, cut)


def test_a_worker_builds_its_own_plugin(toolchain, corpus, start):
    if find_plugin(toolchain) is None:
        pytest.skip("this clang cannot build the plugin")
    module = max(corpus.modules, key=lambda module: module.bitcode.size)
    sites = execute(module.job(COMPILER, Output.CALL_SITES), toolchain).call_sites
    pairs = {(FunctionKey(site.caller), FunctionKey(site.callee)): False for site in sites}
    job = module.job(Policy(decisions=Decisions(pairs=pairs)), ~Output.NONE)
    with RemotePool(toolchain, [start("plugin", plugin="1").address]) as pool:
        [result] = pool.run([job])
    assert result.sizes
    assert comparable(result) == comparable(execute(job, toolchain))
