"""es_cc must be invisible, apart from the inlining."""

import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.ship.launcher.support import MEDIAN, TUNED, compiled, es_cc, saved, succeed
from tests.support import INLINE_ALL, INLINE_NONE, run, script, wait_until

CALLS = "static int f(int x) { return x + 1; }\nint g(int x) { return f(x) * f(x + 2); }\n"


def outcome(words, folder):
    """All that a command does, run in a fresh folder."""
    folder = Path(folder)
    folder.mkdir()
    (folder / "a.c").write_text(CALLS)
    (folder / "b.c").write_text("int main(void) { return 0; }\n")
    (folder / "a.s").write_text(".data\n.byte 1\n")
    (folder / "bad.c").write_text("int f(void) { return missing; }\n")
    (folder / "warns.c").write_text("int f(void) { int unused; return 0; }\n")
    done = subprocess.run(words, cwd=folder, input=CALLS.encode(), capture_output=True)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return done.returncode, done.stdout, done.stderr, files


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "-Oz -E a.c",
        "-Oz -M a.c",
        "--version",
        "",
        "-Oz -Werror -c a.s",
        "-Oz -c -x c - -o a.o",
        "-Oz -c a.c b.c",
        "-Oz -Werror -fuse-ld=lld a.c b.c -o program",
        "-Oz missing.o",
        "-Oz -Werror -fsyntax-only a.c",
        "-c a.c",
        "-Oz -O0 -c a.c",
        "-Oz -O3 -c a.c",
        "-Oz -c bad.c",
        "-Oz -c missing.c",
        "-Oz -c a.c -fno-such-flag",
        "-Oz -Wall -c warns.c",
        "-Oz -S b.c -o -",
    ],
)
def test_the_same_files_messages_and_exit_code(clang, arguments):
    policy = saved(INLINE_NONE, Path("policy.json").absolute())
    words = [clang, *shlex.split(arguments)]
    assert outcome(es_cc(policy, *words), "launched") == outcome(words, "plain")


def test_a_link_starts_without_the_heavy_imports(clang):
    words = [sys.executable, "-X", "importtime", *es_cc("unread.json", clang, "--version")]
    imported = {line.split()[-1] for line in succeed(*words).stderr.splitlines()}
    assert "es.cli.cc" in imported
    assert not imported & {"numpy", "absl", "json", "subprocess", "dataclasses"}


def test_decisions_by_callee_need_no_heavy_imports(clang):
    words = es_cc(saved(TUNED, "policy.json"), clang, "-Oz", "-c", MEDIAN)
    succeed(*words)  # The first use of a compiler probes it.
    imported = succeed(sys.executable, "-X", "importtime", *words).stderr
    assert "es.ship.launcher.routes" in imported
    # A site's own start-up hooks may import some of these before es_cc begins.
    at_start = succeed(sys.executable, "-X", "importtime", "-c", "pass").stderr
    heavy = [name for name in ("numpy", "es.jobs", "tempfile") if name not in at_start]
    assert not any(name in imported for name in heavy)


def test_a_terminal_keeps_its_colours(clang):
    Path("warns.c").write_text("int f(void) { int unused; return 0; }\n")
    shown = []
    for compiler in ([clang], es_cc(saved(TUNED, "policy.json"), clang)):
        screen, terminal = pty.openpty()
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
        words = [*compiler, "-Oz", "-Wall", "-c", "warns.c"]
        subprocess.run(words, stderr=terminal, env=environment, check=True)
        shown.append(os.read(screen, 4096))
        os.close(screen)
        os.close(terminal)
    assert b"\x1b[" in shown[0]
    assert shown[1] == shown[0]


def stalled_build(clang, temporary):
    """An es_cc whose real compiler waits for a header that never comes, and that compiler."""
    os.mkfifo("never.h")
    Path("stalls.c").write_text('#include "never.h"\n')
    words = es_cc(saved(INLINE_ALL, "policy.json"), clang, "-Oz", "-c", "stalls.c")
    temporary.mkdir()
    launcher = subprocess.Popen(words, env={**os.environ, "TMPDIR": str(temporary)})

    def compiler():
        for child in psutil.Process(launcher.pid).children(recursive=True):
            if "-enable-ml-inliner=release" in child.cmdline() and "stalls.c" in child.cmdline():
                return child
        return None

    return launcher, wait_until(compiler)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("victim", ["launcher", "compiler"])
def test_a_signal_ends_both_and_leaves_nothing(clang, tmp_path, number, victim):
    launcher, compiler = stalled_build(clang, tmp_path / "tmp")
    (launcher if victim == "launcher" else compiler).send_signal(number)
    assert launcher.wait() == -number
    wait_until(lambda: is_gone(compiler) and not list((tmp_path / "tmp").iterdir()))
    assert not Path("stalls.o").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "No compiler was named"),
        (["--policy"], "--policy needs a value"),
        (["--polcy=p.json", "clang"], "--polcy=p.json is not a flag"),
        (["--policy", "no.json", "clang", "-c", "a.c"], "no.json"),
        (["--policy", "compiler", "no-such-clang", "--version"], "Cannot run no-such-clang"),
        (["--policy", "policy.json", "./gcc", "-Os", "-c", "a.c"], "is not clang"),
        (["rustc", "-vV"], "rustc is not clang"),
        (["--record", "commands", "ccache", "rustc", "-Copt-level=z", "main.rs"], "is not clang"),
        (["./rustc-nightly", "--crate-name", "app", "src/main.rs"], "is not clang"),
    ],
)
def test_bad_input_gets_one_message(words, said):
    saved(TUNED, "policy.json")
    script(Path("gcc"), "echo gcc 12")
    (line,) = run("es_cc", *words, expect=2).stderr.splitlines()
    assert said in line


@pytest.mark.slow
def test_recording_compiles_plainly_and_makes_a_corpus(clang):
    recording = [Path(sys.executable).with_name("es_cc"), "--record", "commands", clang]
    assert compiled(recording) == compiled([clang])
    run("es_corpus", "--compile_commands", "commands", "--output_path", "corpus")
    assert [path.name for path in Path("corpus").rglob("*.bc")] == ["median.cpp.bc"]
