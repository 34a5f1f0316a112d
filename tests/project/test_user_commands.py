"""A user's command ends with ours, and a fault of the machine is never its verdict."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from es.errors import MachineError
from es.project.link import LinkPlan
from es.project.linker import LinkError, LinkRunner
from es.project.user_commands import UserCommand, run_to_end
from tests.support import wait_until

# `timeout` leaves its process group, and the innermost shell ignores SIGTERM.
HANGS = """timeout 60 sh -c 'trap "" TERM; echo $$ > "$0.new"; mv "$0.new" "$0"; sleep 60' {pid}"""
LINKS = """
import sys
from es.cli.command import command
from es.compilers.clang.toolchain import find_toolchain
from es.project.link import LinkPlan
from es.project.linker import LinkRunner

linker = LinkRunner(find_toolchain(sys.argv.pop()), sys.argv.pop())
command("", ())(lambda _: linker.linked_bytes(LinkPlan({"a": b""})))()
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full or timeout")


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_link_and_its_files_go_however_we_end(toolchain, tmp_path, number):
    (temporary := tmp_path / "temporary").mkdir()
    pid = tmp_path / "pid"
    own_file = """f=$(mktemp); trap 'rm "$f"; exit' TERM"""
    link = f": {{objects}} {{output}}; {own_file}; {HANGS.format(pid=pid)} & wait"
    with subprocess.Popen(
        [sys.executable, "-c", LINKS, link, toolchain.clang],
        env={**os.environ, "TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as ours:
        wait_until(pid.exists)
        assert len(list(temporary.iterdir())) == 2
        ours.send_signal(number)
    wait_until(lambda: has_ended(pid) and not list(temporary.iterdir()))


@linux_only
def test_a_child_in_the_background_ends_with_the_command(tmp_path):
    script = f"{HANGS.format(pid='pid')} & until [ -e pid ]; do sleep 0.01; done; echo done"
    assert run_to_end(["sh", "-c", script], tmp_path) == (0, "done\n", "")
    wait_until(lambda: has_ended(tmp_path / "pid"))


@pytest.mark.parametrize("script", ["yes", "exec sleep 60 >&- 2>&-"])
def test_a_command_that_never_ends_meets_its_deadline(script):
    done = run_to_end(["sh", "-c", script], seconds=0.2)
    assert done.exit_code is None
    assert len(done.printed) <= 4000


def test_the_end_of_a_long_output_is_kept():
    done = run_to_end(["sh", "-c", "seq 100000; seq 50000 >&2; exit 3"])
    assert (done.exit_code, done.stdout[-7:], done.stderr[-6:]) == (3, "100000\n", "50000\n")


@linux_only
def test_a_full_disk_is_no_failed_link_or_check_and_no_size(toolchain, tmp_path):
    fills = "seq 9 > /dev/full"
    with pytest.raises(MachineError, match="No space left"):
        LinkRunner(toolchain, f": {{objects}} {{output}}; {fills}").linked_bytes(LinkPlan({}))
    with pytest.raises(MachineError, match="No space left"):
        UserCommand("--check_command", f": {{output}}; {fills}").failure(tmp_path / "a")
    with pytest.raises(MachineError, match="No space left"):
        UserCommand("--size_command", f": {{output}}; {fills}; echo 1").printed_size(tmp_path / "a")


def test_a_killed_link_is_a_fault_and_a_failed_one_is_a_result(toolchain):
    for ending, error in (("kill -KILL $$", MachineError), ("exit 1", LinkError)):
        with pytest.raises(error):
            LinkRunner(toolchain, f": {{objects}} {{output}}; {ending}").linked_bytes(LinkPlan({}))


@pytest.mark.parametrize("script", ["kill -SEGV $$", "kill -XCPU $$", "exit 137"])
def test_a_tested_program_that_crashes_fails_its_check(tmp_path, script):
    check = UserCommand("--check_command", f": {{output}}; ulimit -c 0; {script}")
    assert "exited with" in check.failure(tmp_path / "a")
