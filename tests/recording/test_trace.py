import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from es.recording.trace import trace
from tests.support import wait_until


class Log:
    def __init__(self):
        self.events = []

    def started(self, process):
        self.events.append(("started", process.words[-1], process.directory))

    def ended(self, process, succeeded):
        self.events.append(("ended", process.words[-1], succeeded))


def test_programs_are_seen_in_order_with_their_folders_and_outcomes(tmp_path):
    log = Log()
    assert trace(["sh", "-c", f"cd {tmp_path}; /bin/true one; /bin/false two; exit 3"], log) == 3
    assert log.events[1:5] == [
        ("started", "one", str(tmp_path)),
        ("ended", "one", True),
        ("started", "two", str(tmp_path)),
        ("ended", "two", False),
    ]


def test_a_program_started_by_a_thread_is_seen():
    code = "import os, threading; threading.Thread(target=os.system, args=['/bin/true x']).start()"
    log = Log()
    trace([sys.executable, "-c", code], log)
    assert ("ended", "x", True) in log.events


def test_a_server_that_the_build_leaves_goes_on_running(tmp_path):
    go, done = tmp_path / "go", tmp_path / "done"
    trace(["sh", "-c", f"(until [ -e {go} ]; do sleep 0.02; done; touch {done}) &"], Log())
    go.touch()
    wait_until(done.exists)


def test_an_interrupt_ends_every_program_of_the_build(tmp_path):
    pid_file = tmp_path / "pid"

    def interrupt():
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        trace(["sh", "-c", f"sleep 600 & echo $! >{pid_file}; wait"], Log())
    pid = int(pid_file.read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_the_build_ends_if_we_are_killed(tmp_path):
    pid_file = tmp_path / "pid"
    build = ["sh", "-c", f"sleep 600 & echo $! >{pid_file}; wait"]
    code = f"from {__name__} import Log, trace; trace({build!r}, Log())"
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) as ours:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        ours.kill()
    pid = int(pid_file.read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_the_build_gets_our_input_variables_and_signals(tmp_path):
    code = "import sys; from unittest.mock import Mock; from es.recording.trace import trace\n"
    code += (
        "for words in (['cat'], ['printenv', 'CC_a-b'], ['grep', 'SigIgn', '/proc/self/status']):\n"
    )
    code += "    trace(words, Mock())"
    environment = {**os.environ, "CC_a-b": "clang"}
    done = subprocess.run(
        [sys.executable, "-c", code], input=b"yes\n", env=environment, capture_output=True
    )
    answer, variable, _, ignored = done.stderr.split()
    assert (answer, variable) == (b"yes", b"clang")
    assert not int(ignored, 16) >> (signal.SIGPIPE - 1) & 1


def test_a_subshell_does_not_hide_the_program_above_it():
    class Parents(Log):
        def started(self, process):
            self.events.append((process.words[0], process.parent and process.parent.words[0]))

    log = Parents()
    trace(["sh", "-c", "( (/bin/true && :) && :); :"], log)
    assert ("/bin/true", "sh") in log.events
