"""A network's growth limit holds on every route, and its trajectories still replay."""

import os
import subprocess
from dataclasses import replace

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.errors import InputError
from es.jobs import Output
from es.policy.file import policy_from_json, policy_to_json, write_policy
from es.policy.policy import RAISED_GROWTH_LIMIT, Policy
from es.runs.runner import JobRunner
from es.ship.plugin_export import export_plugin
from es.trajectories.replay import record_build, replay_stored
from tests.support import INLINE_ALL, SIZE_FLAGS, make_corpus, run

CALLS = 12
RAISED = Policy(replace(INLINE_ALL.network, growth_limit=RAISED_GROWTH_LIMIT))
# Inlining every call makes the IR about three times as large.
GROWING = "extern volatile int port;\nvoid put(int x) { " + "port = x;" * 8 + " }\n"
GROWING += "".join(f"void use{i}(int x) {{ port = {i}; put(x); }}\n" for i in range(CALLS))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "growing.c").write_text(GROWING)
    return tmp_path / "growing.c"


@pytest.fixture
def module(source, toolchain, tmp_path):
    return Corpus(make_corpus(toolchain.clang, tmp_path / "corpus", [source]), toolchain).modules[0]


def test_llvm_asks_on_under_a_raised_limit(module, toolchain, monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    usual, raised = (execute(module.job(p), toolchain).decision_count for p in (INLINE_ALL, RAISED))
    assert usual < raised == CALLS


def test_its_trajectory_replays_from_a_file(module, pool):
    runner = JobRunner(pool)
    for policy in (INLINE_ALL, RAISED):
        recorded = record_build([module], policy, runner)[module]
        assert recorded.gap == 0
        (replayed,) = replay_stored([(module, recorded.trajectory.answers)], runner)
        assert replayed.sizes.total == recorded.build_bytes


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
def test_the_launcher_and_the_exported_plugin_keep_it(source, module, toolchain, tmp_path):
    def built(policy):
        write_policy(policy, tmp_path / "policy.json")
        words, output = [toolchain.clang, *SIZE_FLAGS, "-c", source, "-o"], tmp_path / "a.o"
        environment = {**os.environ, "ES_INLINER_PLUGIN": "0"}
        run("es_cc", f"--policy={tmp_path}/policy.json", *words, output, env=environment)
        export_plugin(policy, toolchain, tmp_path / "out")
        plugin = f"-fpass-plugin={tmp_path}/out/plugin.so"
        assert subprocess.check_output([*words, "-", plugin]) == output.read_bytes()
        assert execute(module.job(policy, Output.OBJECT), toolchain).object == output.read_bytes()
        return output.read_bytes()

    assert built(RAISED) != built(INLINE_ALL)


def test_the_file_holds_it_only_if_it_is_set():
    assert "growth_limit" not in policy_to_json(INLINE_ALL)
    assert policy_from_json(policy_to_json(RAISED), "p") == RAISED
    with pytest.raises(InputError, match="growth_limit is below 1"):
        policy_from_json(policy_to_json(RAISED) | {"growth_limit": 0}, "p")
