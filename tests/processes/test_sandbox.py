"""The Landlock sandbox, against files and sockets of the test's own."""

import os
import socket
import sys
from pathlib import Path

import pytest

from es.processes.limited import run_tool
from es.processes.sandbox import Sandbox, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "kept").write_text("as it was")
    os.utime(tmp_path / "kept", (5, 5))
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def confined(script, scratch, **paths):
    return run_tool(["sh", "-ec", script], cwd=scratch, sandbox=Sandbox([scratch], **paths))


@pytest.mark.parametrize(
    "script",
    [
        "echo more >> ../kept",
        "echo new > ../new",
        "rm -f ../kept",
        "mv ../kept here",
        "mkdir ../folder",
        "touch ../kept",
        "ln -s ../kept link; echo other > link",
        "ln ../kept link; echo other > link",
    ],
)
def test_nothing_outside_changes(scratch, script):
    confined(script, scratch)
    kept = scratch.parent / "kept"
    assert sorted(os.listdir(scratch.parent)) == ["kept", "scratch"]
    assert (kept.read_text(), kept.stat().st_mtime) == ("as it was", 5)


def test_work_inside_succeeds_and_the_caller_stays_free(scratch):
    done = confined("mkdir a; cp -p ../kept a/b; cat a/b >/dev/null; cat a/b >/dev/stdout", scratch)
    assert (done.returncode, done.stdout) == (0, b"as it was")
    assert (scratch / "a/b").stat().st_mtime == 5
    assert run_tool(["touch", scratch.parent / "new"]).returncode == 0


def test_only_what_is_readable_is_read(scratch):
    system = [Path(name) for name in ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")]
    assert b"Permission denied" in confined("cat ../kept", scratch, readable=system).stderr
    shown = [*system, scratch.parent / "kept"]
    assert confined("cat ../kept", scratch, readable=shown).stdout == b"as it was"


@pytest.mark.parametrize(
    ("family", "kind"),
    [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_STREAM")],
)
def test_no_server_is_reached(scratch, monkeypatch, family, kind):
    monkeypatch.chdir(scratch)
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as server:
        server.bind("socket" if family == "AF_UNIX" else ("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            server.listen()
        code = f"from _socket import *; socket({family}, {kind}).connect({server.getsockname()!r})"
        client = [sys.executable, "-S", "-c", code]
        assert run_tool(client).returncode == 0
        assert b"PermissionError" in run_tool(client, sandbox=Sandbox([scratch])).stderr
