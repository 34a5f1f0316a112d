"""A compiler that crashes or hangs ends its episode, and no process outlives its environment."""

import gc
import os
import signal
import subprocess
import sys

import psutil
import pytest

from es.env import InliningEnv
from tests.support import NEEDS_INLINING, make_corpus, wait_until

MEDIAN = {"module": "median.cpp"}


def descendants(pid=None):
    return set(psutil.Process(pid).children(recursive=True))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start(env):
    """Resets, and returns the compiler's process."""
    before = descendants()
    env.reset(options=MEDIAN)
    (compiler,) = (each for each in descendants() - before if "-cc1" in each.cmdline())
    return compiler


@pytest.mark.parametrize(
    ("number", "message"),
    [
        (signal.SIGSEGV, "Stack dump|signal 11"),
        (signal.SIGKILL, "SIGKILL"),
        pytest.param(signal.SIGSTOP, "hung", marks=pytest.mark.slow),
    ],
)
def test_a_broken_compiler_ends_the_episode_with_a_message(make, number, message):
    env = make("Inlining", cpu_seconds=0.3 if number == signal.SIGSTOP else 30)
    compiler = start(env)
    compiler.send_signal(number)
    _, reward, terminated, _, info = env.step([0] * 100)
    assert (reward, terminated, info["bytes"]) == (0, True, info["baseline_bytes"])
    assert any(words in info["error"] for words in message.split("|"))
    assert is_gone(compiler)
    env.reset(options=MEDIAN)
    assert "error" not in env.step([0] * 100)[4]


def test_a_compile_error_that_the_agent_causes_is_reported(make, toolchain, tmp_path):
    (tmp_path / "port.cpp").write_text(NEEDS_INLINING)
    env = make("Inlining", corpus=make_corpus(toolchain.clang, tmp_path, [tmp_path / "port.cpp"]))
    env.reset()
    *_, terminated, _, info = env.step(["keep"] * 10)
    assert terminated
    assert "constraint 'i'" in info["error"]


def test_a_failing_pass_or_reward_ends_the_episode(make):
    env = make("Passes", passes=["sroa", "no-such-pass"])
    env.reset(options=MEDIAN)
    *_, terminated, truncated, info = env.step(["sroa", "no-such-pass", "sroa"])
    assert (terminated, truncated, len(env.unwrapped.actions)) == (True, False, 2)
    assert "no-such-pass" in info["error"]
    costs = iter([5, None])
    env = make("Inlining", modules=["median.cpp"], reward=lambda file: next(costs))
    env.reset()
    assert "reported a failure" in env.step([1] * 100)[4]["error"]


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_no_process_outlives_the_environment(corpus, ending):
    before = descendants()
    env = InliningEnv(corpus)
    folder = os.path.dirname(start(env).cwd())
    if ending == "close":
        env.close()
    else:
        del env
        gc.collect()
    assert descendants() <= before
    assert not os.path.exists(folder)


def test_no_process_outlives_a_killed_python(corpus_path):
    code = "import es.env, sys; e = es.env.InliningEnv(sys.argv[1]); e.reset(); print(); input()"
    words = [sys.executable, "-u", "-c", code, corpus_path]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        left = descendants(python.pid)
        (folder,) = (each.cwd() for each in left if "-cc1" in each.cmdline())
        python.kill()
    wait_until(lambda: all(map(is_gone, left)) and not os.path.exists(folder))
