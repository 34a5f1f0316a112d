"""Telling a fault of the machine from a tool's own failure, with the real tools."""

import resource
import shlex
import subprocess
import sys

import pytest

from es.errors import MachineError
from es.jobs import FailureKind
from es.processes.limited import LimitedProcess, raise_machine_fault, run_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these faults are made on Linux")

LINK = "$CLANG -fuse-ld=lld a.o -o"


@pytest.fixture
def shell(toolchain, tmp_path):
    (tmp_path / "a.c").write_text("int main(void) { return 0; }")
    subprocess.run([toolchain.clang, "-c", "a.c"], cwd=tmp_path, check=True)
    return lambda line: ["sh", "-c", f"CLANG={shlex.quote(str(toolchain.clang))}; {line}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("$CLANG -c a.c -o /dev/full", "No space left"),
        ("yes warning | head -c 50000; $CLANG -c a.c -o /dev/full", "No space left"),
        ("ulimit -f 0; exec $CLANG -c a.c 2>/dev/null", "ulimit -f"),
        (f"(ulimit -f 1; {LINK} app) 2>&1 | cat; exit 1", "ulimit -f"),
        ("ulimit -n 3; $CLANG -c a.c", "ulimit -n"),
        ("ulimit -n 4; $CLANG -c a.c", "ulimit -n"),
        ("ulimit -v 20000; $CLANG -c a.c", "ulimit -v"),
        ("kill -TERM $$", "ended sh with SIGTERM"),
        ("sh -c 'kill -KILL $$'; exit $?", "SIGKILL"),
        ("echo '#!/bin/sh\nkill -9 $$' > ld; chmod +x ld; $CLANG --ld-path=./ld a.o", "SIGKILL"),
    ],
)
def test_a_fault_of_the_machine_is_raised(shell, tmp_path, line, message):
    with (
        LimitedProcess(shell(line), tmp_path, 60) as process,
        pytest.raises(MachineError, match=message),
    ):
        process.wait()


@pytest.mark.parametrize(
    "source",
    [
        'int f(void) { return die("out of memory: No space left on device"); }',
        "#error No space left on device",
        '_Static_assert(0, "Cannot allocate memory");',
        "#pragma clang __debug crash",
    ],
)
def test_a_failed_compile_is_a_result_whatever_its_source_says(shell, tmp_path, source):
    (tmp_path / "a.c").write_text(source)
    command = shell("$CLANG -fno-crash-diagnostics -c a.c")
    with LimitedProcess(command, tmp_path, 60) as process:
        assert process.wait().failure.kind is FailureKind.COMPILE_ERROR


def test_a_tested_program_may_crash_or_run_out_of_memory(tmp_path):
    for code, said in ((135, "Bus error"), (137, "Killed"), (134, "std::bad_alloc")):
        raise_machine_fault("the check", code, said, tmp_path, runs_tests=True)
        with pytest.raises(MachineError):
            raise_machine_fault("the link", code, said, tmp_path)
    with pytest.raises(MachineError, match=f"{tmp_path}: Disk quota"):
        raise_machine_fault("the check", 1, "cp: Disk quota exceeded", tmp_path, runs_tests=True)


def test_a_tool_that_cannot_start_for_lack_of_descriptors(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(MachineError, match="Too many open files"):
            run_tool(["true"])
        with pytest.raises(MachineError, match="Too many open files"):
            LimitedProcess(["true"], tmp_path, 60)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("line", [f"{LINK} disk/app", "cp a.o disk 2>/dev/null"])
def test_a_tool_that_says_nothing_of_a_disk_that_is_really_full(shell, tmp_path, line):
    (tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=16k small disk"
    if subprocess.run(["sh", "-c", shlex.join([*private, mount])], cwd=tmp_path).returncode:
        pytest.skip("mounting is not allowed here")
    code = f"from es.processes.limited import run_tool; run_tool({shell(line)!r}, 'disk')"
    steps = f"{mount}; cat /dev/zero > disk/fill; {shlex.join([sys.executable, '-c', code])}"
    done = subprocess.run([*private, steps], cwd=tmp_path, capture_output=True, text=True)
    assert "MachineError: Cannot work in disk: No space left on device" in done.stderr
