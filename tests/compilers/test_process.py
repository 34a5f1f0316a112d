import sys
from dataclasses import replace

import psutil
import pytest

from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import Toolchain
from es.jobs import FailureKind
from es.processes.limited import LimitedProcess, ResourceLimits, compilers
from tests.distributed.support import alive
from tests.support import OZ_RULE, script, wait_until

linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


def ending(body, directory, cpu_seconds=60):
    with LimitedProcess(["sh", "-c", body], directory, cpu_seconds) as process:
        return process.wait()


def test_a_failure_carries_the_start_of_what_was_said(tmp_path):
    failure = ending("echo first >&2; head -c 100000 /dev/zero >&2; exit 3", tmp_path).failure
    assert failure.kind is FailureKind.COMPILE_ERROR
    assert failure.message.startswith("first")
    assert len(failure.message) <= 8 << 10


@pytest.mark.parametrize(
    ("body", "said"), [("exit 3", "exit code 3"), ("kill -SEGV $$", "signal 11")]
)
def test_a_silent_failure_says_how_it_ended(tmp_path, body, said):
    assert said in ending(body, tmp_path).failure.message


def test_the_limit_is_cpu_time(tmp_path):
    assert ending("sleep 0.6", tmp_path, cpu_seconds=0.4).failure is None
    spun = ending("while :; do :; done", tmp_path, cpu_seconds=0.1)
    assert spun.failure.kind is FailureKind.TIMEOUT
    assert "--request_deadline" in spun.failure.message
    assert spun.cpu_seconds >= 0.1


@pytest.mark.parametrize("last", ["wait", "read _ < gate"], ids=["past its limit", "it exits"])
def test_a_sleeping_child_goes_with_the_compiler(tmp_path, last):
    body = f"mkfifo gate; sleep 600 & echo $! > new; mv new child; {last}"
    with LimitedProcess(["sh", "-c", body], tmp_path, 0.2 if last == "wait" else 60) as process:
        wait_until((tmp_path / "child").exists)
        pid = int((tmp_path / "child").read_text())
        if last != "wait":
            (tmp_path / "gate").write_text("\n")
        failure = process.wait().failure
    assert (failure and failure.kind) == (FailureKind.TIMEOUT if last == "wait" else None)
    wait_until(lambda: not alive(p for p in psutil.process_iter() if p.pid == pid))


@linux
def test_the_limits_on_memory_and_output(tmp_path, monkeypatch):
    monkeypatch.setattr(compilers, "limits", ResourceLimits(memory_bytes=64 << 20, file_bytes=1000))
    # The limits are set just after the start, so the command waits until it sees them.
    wait = 'while [ "$(ulimit -t)" = unlimited ]; do :; done; '
    assert ending(wait + "ulimit -d > seen", tmp_path).failure is None
    assert int((tmp_path / "seen").read_text()) == 64 << 10
    failure = ending(wait + "exec head -c 2000 /dev/zero > out", tmp_path).failure
    assert "limit of 1000 bytes" in failure.message


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("exit 1", FailureKind.COMPILE_ERROR),
        ("exit 0", FailureKind.COMPILE_ERROR),
        ("exec sleep 600", FailureKind.TIMEOUT),
        (
            """echo '{"features": [{"name": "cost_estimate", "type": "int64_t", "shape": [1]}]}
{"observation":0}' > channel.out; printf abc > channel.out; exec sleep 600""",
            FailureKind.TIMEOUT,
        ),
    ],
    ids=["fails", "writes nothing", "never opens the pipes", "stalls in mid-record"],
)
def test_a_compiler_that_does_not_ask_causes_no_hang(corpus, tmp_path, body, kind):
    fake = Toolchain(script(tmp_path / "clang", body), "22.1.0", "fake", "")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    job = replace(corpus.modules[0].job(OZ_RULE), cpu_seconds=0.1)
    assert execute(job, fake, scratch).failure.kind is kind
    assert not list(scratch.iterdir())
