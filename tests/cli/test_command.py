"""What every command shares: signals, closed pipes and flag files."""

import configparser
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from absl import flags

import es
from es.cli.command import with_flag_files
from es.errors import InputError
from tests.support import command, run, wait_until

# A command that holds a temporary folder, and takes a moment to give it up.
HOLDER = """
import pathlib, sys, tempfile, time
from es.cli.command import command

def hold(values):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        try:
            pathlib.Path("started").touch()
            while not pathlib.Path("go on").exists():
                time.sleep(0.01)
        finally:
            pathlib.Path("unwinding").touch()
            time.sleep(0.3)
            pathlib.Path("unwound").touch()

command("", ())(hold)()
"""


def start_holder(folder, *prefix):
    words = [*prefix, sys.executable, "-c", HOLDER]
    process = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    wait_until((folder / "started").exists)
    return process


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unwinds_as_ctrl_c_does_even_if_it_comes_twice(tmp_path, number):
    with start_holder(tmp_path) as process:
        process.send_signal(number)
        wait_until((tmp_path / "unwinding").exists)
        process.send_signal(number)
        assert process.communicate()[1] == b"-c: interrupted.\n"
    assert process.returncode == 130
    assert {path.name for path in tmp_path.iterdir()} == {"started", "unwinding", "unwound"}


def test_under_nohup_a_hangup_is_ignored(tmp_path):
    with start_holder(tmp_path, "nohup") as process:
        process.send_signal(signal.SIGHUP)
        (tmp_path / "go on").touch()
        process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["es_trainer", "es_tune", "es_corpus"])
def test_ctrl_c_while_the_libraries_load_gives_no_traceback(tmp_path, name):
    (tmp_path / "absl.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = run(name, "--help", env={**os.environ, "PYTHONPATH": path}, expect=130)
    assert done.stderr == f"{name}: interrupted.\n"


@pytest.mark.slow
@pytest.mark.parametrize("buffering", ["", "1"])
def test_a_reader_that_has_left_ends_the_command_quietly(buffering):
    reader, writer = os.pipe()
    os.close(reader)
    environment = {**os.environ, "PYTHONUNBUFFERED": buffering}
    words = command("es_toolchain", "--help")
    done = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_output_that_cannot_be_written_is_one_message_and_a_failure():
    with open("/dev/full", "w") as full:
        words = command("es_toolchain", "--help")
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and "No space left" in message


def expanded(*words):
    return list(with_flag_files(flags.FlagValues(), list(map(str, words))))


@pytest.mark.parametrize("first_line", ["", "# note", "--flagfile=/dev/null"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_flag_file_saved_on_windows(tmp_path, encoding, first_line):
    outer, inner = tmp_path / "outer", tmp_path / "inner"
    text = f"{first_line}\r\n--a=café au lait \r\n\r\n// note\r\n--flagfile={inner}\r\n--c"
    outer.write_bytes(text.encode(encoding))
    inner.write_text(f"--b=1\n--flagfile={outer}\n", encoding)
    words = expanded("--flagfile", outer, "--d", "--", "--flagfile=x")
    assert words == ["--a=café au lait", "--b=1", "--c", "--d", "--", "--flagfile=x"]


@pytest.mark.parametrize(
    ("encoding", "said"), [("utf-16-le", "flags is not UTF-8"), ("utf-8-sig", "includes itself")]
)
def test_a_flag_file_that_cannot_be_read_gets_one_message(tmp_path, encoding, said):
    (tmp_path / "flags").write_text(f"--flagfile={tmp_path / 'flags'}\n", encoding)
    with pytest.raises(InputError, match=said):
        expanded("--flagfile", tmp_path / "flags")


def test_an_empty_flag_file_is_pointed_out(tmp_path, capsys):
    (tmp_path / "flags").touch()
    assert not expanded("--flagfile", tmp_path / "flags")
    assert "is empty" in capsys.readouterr().err


@pytest.mark.slow
def test_a_command_takes_its_flags_from_such_a_file(tmp_path, toolchain):
    (tmp_path / "flags").write_text(f"--json\r\n--clang_path={toolchain.clang}\r\n", "utf-8-sig")
    assert toolchain.version in run("es_toolchain", "--flagfile", tmp_path / "flags").stdout
    assert "missing" in run("es_toolchain", "--flagfile", tmp_path / "missing", expect=2).stderr


def commands():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    names = setup["options.entry_points"]["console_scripts"].split()[::3]
    return [n if n == "es_cc" else pytest.param(n, marks=pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", commands())
def test_every_command_prints_the_release(name):
    assert run(name, "--version").stdout.split()[-1] == es.__version__
